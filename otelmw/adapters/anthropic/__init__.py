"""The `anthropic` clients: Anthropic itself, and the clouds that serve its models.

`stainless` describes a call. The client starts a span of its own inside `request`.
"""

from otelmw.adapters import stainless
from otelmw.adapters.base import Twins

_BASES = "anthropic._base_client:SyncAPIClient", "anthropic._base_client:AsyncAPIClient"

ENTRY_POINTS = stainless.entry_points(*_BASES, copy_on="subclasses")
PRIVATE_NAMES = {
    "_base_client": "the clouds' clients share no public base",
    "_utils": "turns a request's objects into the data that is sent",
    "_set_open_telemetry": "its own span would double each call and its tokens",
}
TWIN_SPANS = [
    Twins(f"com.anthropic.sdk.python{each}", lambda name, ctx: bool(ctx and ctx.layer == "model"))
    for each in ("", ".aws", ".bedrock", ".foundry", ".google_cloud", ".vertex")
]
