"""What the demo's runs add up to, read from the Prometheus metrics."""

from collections import defaultdict


def summary() -> str:
    rows = {
        "Runs": _counts("otelmw_agent_runs_total", "outcome"),
        "Model calls": _counts("otelmw_model_calls_total", "outcome"),
        "Tool calls": _counts("otelmw_tool_calls_total", "outcome"),
        "Refusals": _counts("otelmw_policy_refusals_total", "reason"),
        "Tokens": _counts("otelmw_tokens_total", "type"),
        "Cost": ", ".join(
            f"${usd:.4f} {tenant}" for tenant, usd in _totals("otelmw_cost_usd_total", "tenant")
        ),
    }
    lines = (f"  {title:<12} {text}" for title, text in rows.items())
    return "\n".join(["Summary, from the Prometheus metrics", *lines])


def _counts(metric: str, label: str) -> str:
    return ", ".join(f"{total:,.0f} {value}" for value, total in _totals(metric, label))


def _totals(metric: str, label: str) -> list[tuple[str, float]]:
    """The metric's sum for each value of `label`, largest first."""
    from otelmw.telemetry.scrape import scrape_registry

    totals: defaultdict[str, float] = defaultdict(float)
    for family in scrape_registry().collect():
        for sample in family.samples:
            if sample.name == metric and sample.value:
                totals[sample.labels[label]] += sample.value
    return sorted(totals.items(), key=lambda item: (-item[1], item[0]))
