"""Pydantic AI: agents, and the same guard as a capability.

Every way to run an agent resolves its capabilities first, and the guard goes around them there. It
opens the run, unless the hook on `run` has done so from outside, where middleware can also repeat
or interrupt it. It puts a toolset under all others, so no hook runs after a tool's policies. Model
calls are hooked on each model that sends one, so each model of a fallback chain has its own record.
"""

from otelmw.adapters.base import EntryPoint, Twins

ENTRY_POINTS = (
    EntryPoint("pydantic_ai:Agent.run", ".runs:run", "agent"),
    EntryPoint("pydantic_ai:Agent.run_stream", ".runs:run_stream"),
    EntryPoint("pydantic_ai:Agent._resolve_run_capabilities", ".capability:resolve", "agent"),
    EntryPoint("pydantic_ai.models:Model.request", ".models:request", "model"),
    EntryPoint("pydantic_ai.models:Model.request_stream", ".models:request_stream", "model"),
    EntryPoint("pydantic_ai.models:Model.compact_messages", ".models:compact"),
)
PRIVATE_NAMES = {
    "_resolve_run_capabilities": "the one step of every run that comes after `override`",
    "_event_iterator _enforce_request_deadline": "put the pipeline under the host's own stream",
    "_model_name": "sends a call to the model that middleware has chosen",
    "_utils": "strips code fences as the host does",
}
# The last two are the names in its older formats.
TWIN_SPANS = [
    Twins("pydantic-ai", ("invoke_agent ", "chat ", "execute_tool ", "agent run", "running "))
]
