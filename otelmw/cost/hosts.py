"""Which provider an API host belongs to."""

from fnmatch import fnmatchcase

_PROVIDERS = {
    "api.openai.com": "openai",
    "*.api.openai.com": "openai",
    "*.openai.azure.com": "azure.ai.openai",
    "*.openai.azure.us": "azure.ai.openai",
    "*.cognitiveservices.azure.com": "azure.ai.openai",
    "*.api.cognitive.microsoft.com": "azure.ai.openai",
    "*.services.ai.azure.com": "azure.ai.inference",
    "*.models.ai.azure.com": "azure.ai.inference",
    "api.anthropic.com": "anthropic",
    "bedrock-*.amazonaws.com": "aws.bedrock",
    "bedrock-*.api.aws": "aws.bedrock",
    "generativelanguage.googleapis.com": "gcp.gemini",
    "*aiplatform.googleapis.com": "gcp.vertex_ai",
    "aiplatform.*.googleapis.com": "gcp.vertex_ai",
    "api.cerebras.ai": "cerebras",
    "api.cohere.ai": "cohere",
    "api.cohere.com": "cohere",
    "api.deepseek.com": "deepseek",
    "api.fireworks.ai": "fireworks",
    "api.groq.com": "groq",
    "api.mistral.ai": "mistral",
    "api.moonshot.ai": "moonshot_ai",
    "api.moonshot.cn": "moonshot_ai",
    "api.perplexity.ai": "perplexity",
    "api.together.ai": "together",
    "api.together.xyz": "together",
    "api.x.ai": "x_ai",
    "*.ml.cloud.ibm.com": "ibm.watsonx.ai",
    "ollama.com": "ollama",
    "openrouter.ai": "openrouter",
}


def provider_for_host(hostname: str) -> str | None:
    """Return the `gen_ai.provider.name` of a well-known API host."""
    host = hostname.lower().rstrip(".")
    return next((name for glob, name in _PROVIDERS.items() if fnmatchcase(host, glob)), None)
