"""The Prometheus metrics, with a bound on how many series callers can create."""

from __future__ import annotations

import os
from typing import Any
from weakref import WeakKeyDictionary

from prometheus_client import REGISTRY, CollectorRegistry

from otelmw.core.context import Context
from otelmw.core.signals import LAYERS, OUTCOMES, Layer, Refusal
from otelmw.core.totals import tally
from otelmw.telemetry.series import Family, SharedFamily
from otelmw.telemetry.text import exportable

OVERFLOW = "__overflow__"
UNKNOWN = "__unknown__"
MAX_NAMES = 250
_MAX_LABEL_LENGTH = 128
_TENANT_SERIES_PER_NAME = 4

_RUN_BOUNDS = (0.1, 0.25, 0.5, 1, 2.5, 5, 10, 20, 30, 60, 120, 300, 450, 600, 900, 1800, 3600)
_MODEL_BOUNDS = (0.05, 0.1, 0.25, 0.5, 1, 2, 4, 8, 15, 30, 60, 120, 300, 600)
_TOOL_BOUNDS = (0.005, 0.025, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 300, 900)
_TOKEN_TYPES = ("input", "cache_read", "cache_write", "output", "reasoning")


class _Site:
    """The series of one agent, model or tool, found once so that a call only adds to them."""

    def __init__(self, metrics: Metrics, layer: Layer, agent: str, provider: str, name: str):
        self.agent, self.provider, self.name = agent, provider, name
        by_layer = {"agent": (agent,), "model": (agent, provider, name), "tool": (agent, name)}
        self.labels = labels = by_layer[layer]
        self.calls = {each: metrics.calls[layer].get(*labels, each) for each in OUTCOMES}
        self.duration = metrics.durations[layer].get(*labels)
        self.in_flight = metrics.in_flight.get(layer)
        self.costs: dict[str, Any] = {}
        if layer == "model":
            self.tokens = [metrics.tokens.get(*labels, kind) for kind in _TOKEN_TYPES]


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
        self._sites: dict[tuple[Layer, str, str, str], _Site] = {}
        self._admitted: dict[str, set[object]] = {}

    def start(self, ctx: Context) -> None:
        key = ctx.layer, ctx.agent, ctx.provider, ctx.name if ctx.known else UNKNOWN
        with tally:
            site = ctx.site = self._sites.get(key) or self._new_site(*key)
            site.in_flight.inc(1)

    def end(self, ctx: Context) -> None:
        site: _Site = ctx.site
        with tally:
            site.in_flight.inc(-1)
            site.calls[ctx.outcome or "failed"].inc(1)
            if ctx.executed:
                site.duration.observe(ctx.duration, ctx.sampled_trace)
            if ctx.layer == "model":
                self._end_model(ctx, site)
            if ctx.cost is not None and ctx.layer != "agent":
                tenant = ctx.request.identity.tenant or ""
                (site.costs.get(tenant) or self._cost_series(ctx, site, tenant)).inc(ctx.cost)
            if ctx.policy is not None and isinstance(ctx.latched, Refusal):
                self._count_refusal(ctx, site, ctx.policy, ctx.latched.reason, "true")
            for policy, reason in ctx.unenforced:
                self._count_refusal(ctx, site, policy, reason, "false")

    def declare(self, agent: str, tool: str) -> None:
        with tally:
            if self._admits("declared", (agent, tool), self.max_names):
                for outcome in OUTCOMES:
                    self.calls["tool"].get(_label(agent), _label(tool), outcome)

    def fault(self, component: str) -> None:
        with tally:
            self.errors.get(component).inc(1)

    def _end_model(self, ctx: Context, site: _Site) -> None:
        if (usage := ctx.usage) is not None:
            plain, read, write, output, reasoning = site.tokens
            plain.inc(usage.input_tokens - usage.cache_read_tokens - usage.cache_write_tokens)
            output.inc(usage.output_tokens - usage.reasoning_tokens)
            if usage.cache_read_tokens or usage.cache_write_tokens or usage.reasoning_tokens:
                read.inc(usage.cache_read_tokens)
                write.inc(usage.cache_write_tokens)
                reasoning.inc(usage.reasoning_tokens)
        if ctx.unpriced:
            self.unpriced.get(site.provider, site.name, ctx.unpriced).inc(1)
        if ctx.first_chunk is not None:
            self.first_chunk.get(*site.labels).observe(ctx.first_chunk, ctx.sampled_trace)

    def _new_site(self, layer: Layer, agent: str, provider: str, name: str) -> _Site:
        # Agents and models have more series each than tools, and there are fewer of them.
        few = max(self.max_names // 5, 1)
        limit = self.max_names if layer == "tool" else few
        if not self._admits(layer, (agent, provider, name), limit):
            # What is over the limit keeps its agent if it can, so that alerts still name one.
            if layer == "agent" or not self._admits("overflowing agents", agent, few):
                agent = OVERFLOW
            provider, name = provider and OVERFLOW, OVERFLOW
        key = layer, agent, provider, name
        if key not in self._sites:
            self._sites[key] = _Site(self, layer, _label(agent), _label(provider), _label(name))
        return self._sites[key]

    def _cost_series(self, ctx: Context, site: _Site, tenant: str) -> Any:
        tenant = self._tenant("cost", tenant, site)
        site.costs[tenant] = self.cost.get(site.agent, _label(tenant), ctx.layer, site.name)
        return site.costs[tenant]

    def _count_refusal(
        self, ctx: Context, site: _Site, policy: str, reason: str, enforced: str
    ) -> None:
        if not self._admits("reasons", (site, policy, reason), 2 * self.max_names):
            policy = reason = OVERFLOW
        tenant = self._tenant("refusals", ctx.identity.tenant or "", (site, policy, reason))
        labels = _label(tenant), ctx.layer, site.name, _label(policy), _label(reason), enforced
        self.refusals.get(site.agent, *labels).inc(1)

    def _tenant(self, family: str, tenant: str, series: object) -> str:
        limit = _TENANT_SERIES_PER_NAME * self.max_names
        return tenant if self._admits(family, (tenant, series), limit) else OVERFLOW

    def _admits(self, group: str, member: object, limit: int) -> bool:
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
    with tally:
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
