"""The PromQL that panels and rules share."""

RUNS = "otelmw_agent_runs_total"
MODEL_CALLS = "otelmw_model_calls_total"
TOOL_CALLS = "otelmw_tool_calls_total"
TOKENS = "otelmw_tokens_total"
COST = "otelmw_cost_usd_total"
UNPRICED = "otelmw_unpriced_calls_total"
REFUSALS = "otelmw_policy_refusals_total"
IN_FLIGHT = "otelmw_calls_in_flight"
INTERNAL_ERRORS = "otelmw_internal_errors_total"
RUN_SECONDS = "otelmw_agent_run_duration_seconds"
MODEL_SECONDS = "otelmw_model_call_duration_seconds"
TOOL_SECONDS = "otelmw_tool_call_duration_seconds"
FIRST_CHUNK_SECONDS = "otelmw_model_first_chunk_seconds"

# Grafana's names for the dashboard's time range and for one bar of a graph.
RANGE = "$__range"
STEP = "$__interval"


def count(series: str, window: str, by: str = "") -> str:
    """How much the counters grew in the window, summed.

    `increase()` reads a series that is born at 1 as 0, and extrapolates. So each series takes
    the first of these that applies:

    1. It was reset: `increase()`.
    2. Another series of its process was reset, so the process is new: its whole value.
    3. Its last value less the one before the window. If the target was not being scraped then,
       the value before that gap stands in, so that a gap does not look like a birth.
    4. It is new: its whole value.
    """
    grouping = f" by ({by}) " if by else ""
    return f"""sum{grouping}(
  (increase({series}[{window}]) and resets({series}[{window}]) > 0)
  or ({series} and on (job, instance) resets({series}[{window}]) > 0)
  or last_over_time({series}[{window}]) - (
    {series} offset {window}
    or last_over_time({series}[1h] offset {window})
      unless on (job, instance) up offset {window} == 1
  ) >= 0
  or last_over_time({series}[{window}])
)"""


def select(metric: str, *matchers: str) -> str:
    """The metric, for the services chosen on the dashboard."""
    return metric + "{" + ", ".join(['job=~"$service"', *matchers]) + "}"


def of_agents(metric: str, *matchers: str) -> str:
    return select(metric, 'agent=~"$agent"', *matchers)


def ratio(part: str, whole: str, window: str, by: str = "") -> str:
    return f"{count(part, window, by)}\n/ ({count(whole, window, by)} > 0)"


def quantile(share: float, buckets: str, window: str, by: str = "") -> str:
    counts = count(buckets, window, f"le, {by}" if by else "le")
    return f"histogram_quantile({share}, {counts}) >= 0"  # the comparison drops NaN


def or_zero(query: str, by: str = "") -> str:
    """0 in place of no data, and a name for the series that lack the label `by`."""
    query = f"{query}\nor on () vector(0)"
    return f'label_replace({query}, "{by}", "(none)", "{by}", "")' if by else query
