"""Refuses a model call that offers a tool which nothing guards.

The application, or a framework with no adapter, would run such a tool past every policy.
"""

from __future__ import annotations

import warnings
import weakref
from collections.abc import Iterable, Iterator, Mapping
from typing import TYPE_CHECKING, Any

from otelmw.core.locks import shared_lock
from otelmw.core.middleware import Middleware
from otelmw.core.patterns import PolicyWarning
from otelmw.core.scope import in_force
from otelmw.core.signals import Denied

if TYPE_CHECKING:
    from otelmw.core.context import ModelContext
    from otelmw.core.plan import Plan

#: How the types of the tools that a provider defines, and the caller runs, begin.
CALLER_RUN = ("apply_patch", "bash", "browser", "computer", "local_shell", "memory", "text_editor")

_MAX_TOOLS = 100_000
_MAX_SHOWN = 10
# Where the providers' forms keep one tool's fields, or a list of tools.
_HOLDERS = ("function", "custom", "toolSpec")
_GROUPS = ("function_declarations", "tools")

#: By a tool's name, the executors, decorators and clients that run it: the plan of each, by its ID.
_runners: dict[str, dict[int, Plan | None]] = {}


def note_guarded(runner: object, plan: Plan | None, names: Iterable[str]) -> None:
    """Note tools that come under `plan`, and while `runner` lives, under whatever is in force."""
    with shared_lock:
        for name in names:
            if id(runner) not in (runners := _runners.get(name, {})):
                weakref.finalize(runner, _forget, id(runner), name).atexit = False
            runners[id(runner)], _runners[name] = plan, runners
            for part in plan.parts if plan else ():
                if len(part.tools) < _MAX_TOOLS:
                    part.tools.add(name)


def _forget(runner: int, name: str) -> None:
    with shared_lock:
        (runners := _runners.get(name, {})).pop(runner, None)
        if not runners:
            _runners.pop(name, None)


def tool_names(tools: object) -> Iterator[str]:
    """The tools in a request that its caller would run, in any provider's or host's form."""
    for tool in tools if isinstance(tools, list | tuple) else ():
        field = tool.get if isinstance(tool, Mapping) else lambda key, of=tool: getattr(of, key, 0)
        kind, name = field("type"), field("name") or field("__name__")
        if group := next(filter(None, map(field, _GROUPS)), None):
            yield from tool_names(group)
        elif isinstance(held := next(filter(None, map(field, _HOLDERS)), None), Mapping):
            yield from tool_names([{"name": held.get("name")}])
        elif isinstance(kind, str) and kind.startswith(CALLER_RUN):
            yield name if isinstance(name, str) else kind
        elif isinstance(name, str) and (not kind or kind in ("function", "custom")):
            yield name


def refuse_unguarded(ctx: ModelContext, tools: object) -> None:
    """Latch a refusal if a policy is there to judge one of `tools`, and would never see it."""
    engine = ctx._engine
    if engine.tools_are_guarded or engine.latched is not None:
        return
    judges = [one for one in (*engine.plan.middleware, *engine.request.middleware) if _judges(one)]
    names = list(tool_names(tools)) if judges else []
    unseen = {
        name: policy
        for name in names
        for policy in reversed(judges)
        if not _will_see(policy, name, ctx) and _is_there_for(policy, name)
        if not engine.plan.accepts("tool", name)
    }
    if not unseen:
        return
    shown = [name[:64] for name in unseen][:_MAX_SHOWN]
    policy = next(iter(unseen.values())).policy_name
    advice = (
        f"{policy} cannot judge {', '.join(map(repr, shown))}: the model is offered it, and nothing"
        " guards it. Run it with pipeline.executor(...), decorate it with @pipeline.tool or wrap"
        f" its MCP client. To accept the gap, pass unguarded={[f'tool:{n}' for n in shown]!r}."
    )
    if sole_forced_tool(ctx.options):
        warnings.warn(advice, PolicyWarning, stacklevel=1)
    else:
        engine.latched, ctx.policy = Denied("unguarded", advice), policy


def sole_forced_tool(options: Mapping[str, Any]) -> str | None:
    """The only tool on offer, if the model must call it. Libraries ask for data in that way."""
    if not _forces_a_tool(options):
        return None
    names = list(tool_names(options.get("tools") or options.get("functions")))
    return names[0] if len(names) == 1 else None


def _judges(policy: Middleware) -> bool:
    return "tool" in policy.layers and bool(policy.needs_at("tool"))


def _is_there_for(policy: Middleware, tool: str) -> bool:
    serves_models = "model" in policy.layers
    return policy.applies_to("tool", tool) and (not serves_models or policy.names(tool))


def _will_see(policy: Middleware, tool: str, ctx: ModelContext) -> bool:
    if any(tool in part.tools and policy in part.own for part in ctx._engine.plan.parts):
        return True
    above = ctx.parent and ctx.parent._engine
    if above and above.is_run and above.adapter and above.plan.knows("tool", tool):
        return True  # the host itself offers its agent's tools, as when it compacts a history
    around = in_force()
    everywhere = [*(around.middleware if around else ()), *ctx._engine.request.middleware]
    with shared_lock:
        plans = list(_runners.get(tool, {}).values())
    return any(policy in everywhere or (plan and policy in plan.middleware) for plan in plans)


def _forces_a_tool(options: Mapping[str, Any]) -> bool:
    choice = options.get("tool_choice") or options.get("function_call")
    if isinstance(choice, Mapping):
        choice = choice.get("allowed_tools") or choice
        choice = choice.get("mode") or choice.get("type") or next(iter(choice), None)
    return bool(choice) and choice not in ("auto", "none")
