"""What the policies on personal data share: where a prompt is, and the refusal of their masks."""

import re
from collections.abc import Callable
from typing import Any

from otelmw.core.context import ToolContext
from otelmw.core.signals import Denied, Refusal
from otelmw.core.text import RedactionError
from otelmw.policies.base import Guard

# Other options are settings, such as an API key or a tool's schema, which a mask would break.
_PROMPT_OPTION = re.compile(
    r"(?:\w+_)?(?:system|instructions?|prompts?|messages?|history|input|question|query|contents?"
    r"|prediction|suffix|documents|args)"
).fullmatch
# These name a prompt if they hold text, and otherwise a host's settings or its own objects.
_TEXT_OPTION = re.compile(
    r"(?:\w+_)?(?:text|task|context|request|body|conversation|notes?)"
).fullmatch


def rewrite_prompts(ctx: Any, rewrite: Callable[[Any], Any]) -> None:
    """Pass the messages of a run or a model call through `rewrite`, and the options like them."""
    ctx.messages = rewrite(ctx.messages)
    prompts = {
        name: value
        for name, value in ctx.options.items()
        if _PROMPT_OPTION(name) or (isinstance(value, str) and _TEXT_OPTION(name))
    }
    if prompts and (rewritten := rewrite(prompts)) is not prompts:
        ctx.options = {**ctx.options, **rewritten}


def readably(work: Callable[[Any], Any], value: Any, refusal: type[Refusal] = Denied) -> Any:
    """`work(value)`. A value that cannot be read is refused, with the reason."""
    try:
        return work(value)
    except RedactionError as error:
        raise refusal("unredactable", f"{error}.") from None


class NoMasks(Guard):
    """Denies a tool call whose arguments hold a stand-in for a value. `find` gives the first."""

    layers = frozenset({"tool"})
    judges_arguments = True

    def __init__(self, policy_name: str, find: Callable[[Any], str | None], advice: str) -> None:
        super().__init__()
        self._name, self._find, self._advice = policy_name, find, advice

    @property
    def policy_name(self) -> str:
        return self._name

    async def examine(self, ctx: ToolContext) -> None:
        if (mask := self._find(ctx.arguments)) is not None:
            raise Denied("sensitive_data", f"The arguments hold {mask}, {self._advice}")
