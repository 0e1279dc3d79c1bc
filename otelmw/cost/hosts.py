"""Which provider serves a call, by its API's address or by a host's name for it."""

import functools
from fnmatch import fnmatchcase
from urllib.parse import urlsplit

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
# Hosts' names for providers, where they differ from the conventions'.
_ALIASES = {
    "amazon_bedrock": "aws.bedrock",
    "azure": "azure.ai.openai",
    "bedrock": "aws.bedrock",
    "gemini": "gcp.gemini",
    "google_genai": "gcp.gemini",
    "google_vertexai": "gcp.vertex_ai",
    "sagemaker": "aws.sagemaker",
    "vertex_ai": "gcp.vertex_ai",
    "xai": "x_ai",
}
_DEFAULT_PORTS = {"http": 80, "https": 443}


def provider_for_host(hostname: str) -> str | None:
    """Return the `gen_ai.provider.name` of a well-known API host."""
    host = hostname.lower().rstrip(".")
    return next((name for glob, name in _PROVIDERS.items() if fnmatchcase(host, glob)), None)


@functools.lru_cache(maxsize=256)
def locate(url: str, named: str | None) -> tuple[str, tuple[str, int | None] | None]:
    """(provider, (host, port)). A well-known address decides, as one client class serves many."""
    parts, provider = urlsplit(url), _ALIASES.get(named or "", named or "unknown")
    if not parts.hostname:
        return provider, None
    port = parts.port or _DEFAULT_PORTS.get(parts.scheme)
    return provider_for_host(parts.hostname) or provider, (parts.hostname, port)


def split_provider(name: str) -> tuple[str | None, str]:
    """(provider, model), from the `provider/model` of a class that serves many providers."""
    provider, slash, model = name.partition("/")
    return (provider, model) if slash else (None, name)
