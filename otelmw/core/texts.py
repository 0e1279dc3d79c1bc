"""Shows policies the text of a client's request that is no model call, such as a token count."""

from typing import Any

from otelmw.core import onion
from otelmw.core.context import ModelContext
from otelmw.core.plan import Plan
from otelmw.core.request import REQUEST
from otelmw.core.signals import Denied, Refusal

_SETTINGS = ("mcp_servers", "model", "tools")
_UPLOAD = (
    "{} cannot read the files of an upload. To send them as they are, pass"
    " unguarded=['model:files']."
)


def are_read(plan: Plan) -> bool:
    return any(one.cleans_text for one in (*plan.middleware, *REQUEST.get().middleware))


def cleaned(plan: Plan, name: str, body: dict[str, Any], *, is_kept: bool, has_files: bool) -> Any:
    """The body to send, or a refusal that is recorded.

    A mask would spoil what the provider keeps, so that is refused where other text is masked.
    """
    text = {key: value for key, value in body.items() if key not in _SETTINGS}
    ctx = ModelContext(plan, str(body.get("model") or name), "unknown", text)
    every = (*plan.middleware, *ctx._engine.request.middleware)
    for policy in (one for one in every if one.cleans_text and one.applies_to("model", ctx.name)):
        try:
            if has_files and not plan.accepts("model", "files"):
                raise Denied("unguarded", _UPLOAD.format(policy.policy_name))
            if not plan.accepts("model", name):
                (policy.for_library_call(ctx.name) if is_kept else policy).clean_text(ctx)  # type: ignore[union-attr]
        except Refusal as refusal:
            ctx._engine.latched, ctx.policy = refusal, policy.policy_name
            onion.record_refusal(ctx)
    return body if ctx.messages is text else body | ctx.messages
