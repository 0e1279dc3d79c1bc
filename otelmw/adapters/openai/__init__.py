"""The `openai` clients: OpenAI itself, Azure and compatible endpoints.

`stainless` describes a call. A WebSocket never passes `request`, but first asks `_prepare_options`
for its address, or on Azure another method, and is refused there if a policy would miss it.
"""

from otelmw.adapters import stainless
from otelmw.adapters.base import EntryPoint

ENTRY_POINTS = (
    *stainless.entry_points("openai:OpenAI", "openai:AsyncOpenAI", copy_on="both"),
    EntryPoint("openai:AzureOpenAI._configure_realtime", ".wrapping:connect"),
    EntryPoint("openai:AsyncAzureOpenAI._configure_realtime", ".wrapping:connect"),
)
PRIVATE_NAMES = {"_configure_realtime": "the only step before Azure's WebSocket"}
TWIN_SPANS = ()
