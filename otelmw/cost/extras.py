"""What a reply bills beside its own tokens: sub-requests, hosted tools, or a gateway's own sum."""

from typing import Any

from otelmw.core.reply import Reply
from otelmw.core.usage import Usage
from otelmw.cost.counts import Fields, all_fields, fields, read_usage

#: The keys of a usage block that `read_extras` has a use for.
EXTRAS = frozenset({"cost", "cost_in_usd_ticks", "estimated_cost", "iterations"})

_TICKS_PER_USD = 1e10
_DEFAULT_IMAGE_MODEL = "gpt-image-1"


def read_extras(reply: Reply, counts: Fields, body: Fields) -> None:
    """Add a stated cost, and Anthropic's compaction, advisor and fallback requests."""
    reply.cost = _stated_cost(counts, reply.model or "")
    steps = counts.get("iterations")
    if reply.usage is None or type(steps) is not list or not steps:
        return
    whole, parts = reply.usage, []
    if len(steps) == 1 and fields(steps[0]).get("type") == "message":
        return
    shared: Any = {name: counts.get(name) for name in ("service_tier", "speed", "inference_geo")}
    for step in map(all_fields, steps):
        if (usage := read_usage({**step, **shared}, body)) is None:
            reply.has_unknown_fee = True
            return
        parts.append((step.get("model"), usage))
    # The block's own figures leave some steps out, but they alone have these.
    if searches := whole.units.get("web_searches"):
        parts.append((None, Usage(web_searches=searches, **shared)))
    reply.parts = tuple(parts)
    reply.usage = total = sum((usage for _, usage in parts[1:]), parts[0][1])
    total.reasoning_tokens = min(whole.reasoning_tokens, total.output_tokens)


def _stated_cost(counts: Fields, model: str) -> float | None:
    """As OpenRouter, LiteLLM, Perplexity, DeepInfra and xAI state it."""
    cost = counts.get("cost", counts.get("estimated_cost"))
    stated = _amount(fields(cost).get("total_cost", cost))
    if counts.get("is_byok") is True:  # the maker bills the tokens, and the gateway only its fee
        upstream = _amount(fields(counts.get("cost_details")).get("upstream_inference_cost"))
        return upstream + (stated or 0) if upstream else None
    if ticks := _amount(counts.get("cost_in_usd_ticks")):
        return ticks / _TICKS_PER_USD
    # A gateway also says zero of a model whose price it does not know.
    return stated if stated or model.endswith(":free") else None


def _amount(value: Any) -> float | None:
    return float(value) if type(value) in (int, float) and 0 <= value < 2**63 else None


def read_hosted_tools(reply: Reply, body: Fields) -> None:
    """Add what the tools in a response's output have used, beyond the searches in its usage."""
    kinds = {_billed_kind(item) for item in map(fields, body["output"])}
    reply.has_unknown_fee |= "container" in kinds
    if "image_generation_call" not in kinds or reply.usage is None:
        return
    drawn = read_usage(fields(body.get("tool_usage")).get("image_gen"), {"data": ()})
    if drawn is None:
        reply.has_unknown_fee = True
        return
    tools = (fields(tool) for tool in body.get("tools") or ())
    models = (tool.get("model") for tool in tools if tool.get("type") == "image_generation")
    reply.parts = (None, reply.usage), (next(models, None) or _DEFAULT_IMAGE_MODEL, drawn)
    reply.usage += drawn


def _billed_kind(item: Fields) -> object:
    kind = item.get("type")
    is_hosted_shell = kind == "shell_call" and fields(item.get("environment")).get("container_id")
    return "container" if kind == "code_interpreter_call" or is_hosted_shell else str(kind)
