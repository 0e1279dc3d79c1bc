"""The Prometheus metrics, with a bound on how many series callers can create."""

from __future__ import annotations

import os
from typing import Any
from weakref import WeakKeyDictionary

from prometheus_client import REGISTRY, CollectorRegistry

from otelmw.core.context import Context
from otelmw.core.locks import shared_lock
from otelmw.core.signals import LAYERS, OUTCOMES, Layer, Refusal
from otelmw.core.text import UNKNOWN, exportable
from otelmw.telemetry.series import Family, SharedFamily

OVERFLOW = "__overflow__"
MAX_NAMES = 250
_MAX_LABEL_LENGTH = 128
_TENANT_SERIES_PER_NAME = 4

_RUN_BOUNDS = (0.1, 0.25, 0.5, 1, 2.5, 5, 10, 20, 30, 60, 120, 300, 450, 600, 900, 1800, 3600)
_MODEL_BOUNDS = (0.05, 0.1, 0.25, 0.5, 1, 2, 4, 8, 15, 30, 60, 120, 300, 600)
_TOOL_BOUNDS = (0.005, 0.025, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 300, 900)
_TOKEN_TYPES = ("input", "cache_read", "cache_write", "output", "reasoning")


class Site:
    """The series of one agent, model or tool, found once so that a call only adds to them."""

    def __init__(self, metrics: Metrics, layer: Layer, agent: str, provider: str, name: str):
        self.agent, self.provider, self.name = agent, provider, name
        self._metrics = metrics
        by_layer = {"agent": (agent,), "model": (agent, provider, name), "tool": (agent, name)}
        self._labels = labels = by_layer[layer]
        self._calls = {each: metrics.calls[layer].get(*labels, each) for each in OUTCOMES}
        is_timed = layer != "tool" or metrics.admits("timed", labels, metrics.detailed_tools)
        self._duration = metrics.durations[layer].get(*labels if is_timed else (OVERFLOW,) * 2)
        in_flight = metrics.in_flight.get(layer)
        self.enter, self._leave = in_flight.inc, in_flight.dec
        self._costs: dict[str, Any] = {}
        kinds = _TOKEN_TYPES if layer == "model" else ()
        self._tokens = [metrics.tokens.get(*labels, kind) for kind in kinds]

    def end(self, ctx: Any) -> None:
        self._leave()
        with shared_lock:
            self._calls[ctx.outcome].value += 1
            if ctx.executed:
                self._duration.observe(ctx._engine.duration, ctx._engine.span)
            if self._tokens:
                self._end_model(ctx)
            if ctx.cost is not None and not ctx._engine.is_run:
                tenant = ctx._engine.request.tenant_label
                (self._costs.get(tenant) or self._cost_series(ctx, tenant)).value += ctx.cost
            if ctx.policy is not None or ctx._engine.unenforced:
                self._count_refusals(ctx)

    def _end_model(self, ctx: Context) -> None:
        if (usage := ctx.usage) is not None:
            plain, read, write, output, reasoning = self._tokens
            uncached, visible = usage.input_tokens, usage.output_tokens
            if usage.cache_read_tokens or usage.cache_write_tokens or usage.reasoning_tokens:
                read.value += usage.cache_read_tokens
                write.value += usage.cache_write_tokens
                reasoning.value += usage.reasoning_tokens
                uncached -= usage.cache_read_tokens + usage.cache_write_tokens
                visible -= usage.reasoning_tokens
            plain.value += uncached
            output.value += visible
        if ctx.unpriced:
            series = self._metrics.unpriced.get(self.provider, self.name, ctx.unpriced)
            series.value += ctx._engine.unpriced or 1
        if ctx._engine.first_chunk is not None:
            self._metrics.first_chunk.get(*self._labels).observe(
                ctx._engine.first_chunk, ctx._engine.span
            )

    def _cost_series(self, ctx: Context, tenant: str) -> Any:
        tenant = self._metrics.tenant("cost", tenant, self)
        self._costs[tenant] = self._metrics.cost.get(
            self.agent, _label(tenant), ctx.layer, self.name
        )
        return self._costs[tenant]

    def _count_refusals(self, ctx: Context) -> None:
        metrics = self._metrics
        refusals = [(policy, reason, "false") for policy, reason in ctx._engine.unenforced]
        if ctx.policy is not None and isinstance(ctx._engine.latched, Refusal):
            refusals.append((ctx.policy, ctx._engine.latched.reason, "true"))
        for policy, reason, enforced in refusals:
            if not metrics.admits("reasons", (self, policy, reason), 2 * metrics.max_names):
                policy = reason = OVERFLOW
            tenant = metrics.tenant(
                "refusals", ctx._engine.request.tenant_label, (self, policy, reason)
            )
            labels = _label(tenant), ctx.layer, self.name, _label(policy), _label(reason), enforced
            metrics.refusals.get(self.agent, *labels).value += 1


class Metrics:
    def __init__(self, family: type[Family]) -> None:
        self.max_names = 0
        self.families: list[Family] = []

        def new(*definition: Any) -> Family:
            self.families.append(family(*definition))
            return self.families[-1]

        model = "agent provider model"
        self.calls, self.durations = {}, {}
        for layer, noun, labels, bounds in (
            ("agent", "agent_run", "agent", _RUN_BOUNDS),
            ("model", "model_call", model, _MODEL_BOUNDS),
            ("tool", "tool_call", "agent tool", _TOOL_BOUNDS),
        ):
            what = noun.replace("_", " ") + "s"
            self.calls[layer] = new("counter", f"{noun}s", f"Ended {what}.", f"{labels} outcome")
            self.durations[layer] = new(
                "histogram", f"{noun}_duration_seconds", f"Time of executed {what}.", labels, bounds
            )
        self.first_chunk = new(
            "histogram", "model_first_chunk_seconds", "Time to first output.", model, _MODEL_BOUNDS
        )
        self.tokens = new("counter", "tokens", "Tokens, by disjoint type.", f"{model} type")
        self.cost = new("counter", "cost_usd", "Known cost in USD.", "agent tenant layer name")
        self.unpriced = new(
            "counter", "unpriced_calls", "Model calls of unknown cost.", "provider model cause"
        )
        self.refusals = new(
            "counter",
            "policy_refusals",
            "Calls that a policy refused, or would have.",
            "agent tenant layer name policy reason enforced",
        )
        self.in_flight = new("gauge", "calls_in_flight", "Calls that have not ended.", "layer")
        self.errors = new("counter", "internal_errors", "Contained telemetry faults.", "component")
        for each in LAYERS:
            self.in_flight.get(each)
        self._sites: dict[tuple[Layer, str, str, str], Site] = {}
        self._admitted: dict[str, set[object]] = {}

    @property
    def detailed_tools(self) -> int:
        """How many tools get early zeros, and a histogram. Those are most of a scrape."""
        return max(self.max_names * 2 // 5, 1)

    def site(self, ctx: Context) -> Site:
        layer, agent, provider = ctx.layer, ctx.agent, ctx.provider
        name = ctx.name if ctx._engine.known else UNKNOWN
        # Agents and models have more series each than tools, and there are fewer of them.
        few = max(self.max_names // 5, 1)
        with shared_lock:
            if not self.admits(
                layer, (agent, provider, name), self.max_names if layer == "tool" else few
            ):
                # What is over the limit keeps its agent if it can, so that alerts still name one.
                if layer == "agent" or not self.admits("overflowing agents", agent, few):
                    agent = OVERFLOW
                provider, name = provider and OVERFLOW, OVERFLOW
            key = layer, _label(agent), _label(provider), _label(name)
            return self._sites.get(key) or self._sites.setdefault(key, Site(self, *key))

    def declare(self, agent: str, tool: str) -> None:
        with shared_lock:
            if self.admits("declared", (agent, tool), self.detailed_tools):
                for outcome in OUTCOMES:
                    self.calls["tool"].get(_label(agent), _label(tool), outcome)

    def fault(self, component: str) -> None:
        with shared_lock:
            self.errors.get(component).value += 1

    def tenant(self, family: str, tenant: str, series: object) -> str:
        limit = _TENANT_SERIES_PER_NAME * self.max_names
        return tenant if self.admits(family, (tenant, series), limit) else OVERFLOW

    def admits(self, group: str, member: object, limit: int) -> bool:
        members = self._admitted.setdefault(group, set())
        if len(members) < limit:
            members.add(member)
        return member in members


def _label(value: str) -> str:
    return exportable(value, _MAX_LABEL_LENGTH)


_by_registry: WeakKeyDictionary[CollectorRegistry, Metrics] = WeakKeyDictionary()


def metrics_for(registry: CollectorRegistry | None, max_names: int = 1) -> Metrics:
    """The metrics of a registry, shared by all its pipelines under the largest of their limits."""
    registry = REGISTRY if registry is None else registry
    with shared_lock:
        metrics = _by_registry.get(registry)
        if metrics is None:
            if "PROMETHEUS_MULTIPROC_DIR" in os.environ:
                # A worker has one file per metric, so it can have only one writer.
                metrics = next(iter(_by_registry.values()), None) or Metrics(SharedFamily)
            else:
                metrics = Metrics(Family)
            for family in metrics.families:
                registry.register(family)
            _by_registry[registry] = metrics
        metrics.max_names = max(metrics.max_names, max_names)
        return metrics
