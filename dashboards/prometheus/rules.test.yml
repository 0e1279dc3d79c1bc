# promtool test rules dashboards/prometheus/rules.test.yml
#
# Samples are a minute apart. "0x9" is ten zeros, "1+2x9" ten values that step by 2, and "_x10" ten
# missed samples. Each alert is shown silent a minute before it fires, then firing, then resolved.
rule_files: [rules.yml]
evaluation_interval: 1m

tests:
  - name: the first denial of a new tool, whose names need escaping
    interval: 1m
    input_series:
      - series: otelmw_tool_calls_total{job="shop/eu", agent="R&D bot", tool="a\"b#c", outcome="denied"}
        values: _x10 1x20
    alert_rule_test:
      - {alertname: OtelmwToolCallDenied, eval_time: 9m, exp_alerts: []}
      - alertname: OtelmwToolCallDenied
        eval_time: 10m
        exp_alerts:
          - exp_labels: {severity: warning, job: shop/eu, agent: R&D bot, tool: 'a"b#c'}
            exp_annotations:
              summary: A policy denied a call of tool "a\"b#c" by agent "R&D bot".
              runbook_url: http://localhost:3000/d/otelmw-tools?viewPanel=200#otelmwtoolcalldenied
              dashboard_url: http://localhost:3000/d/otelmw-tools?var-service=shop%2Feu&var-agent=R%26D+bot&var-tool=a%22b%23c
      - {alertname: OtelmwToolCallFailed, eval_time: 10m, exp_alerts: []}
      - {alertname: OtelmwToolCallDenied, eval_time: 15m, exp_alerts: []}

  - name: the first failure of a known tool, outside any agent
    interval: 1m
    input_series:
      - series: otelmw_tool_calls_total{job="shop", tool="refund", outcome="failed"}
        values: 0x9 1x20
    alert_rule_test:
      - {alertname: OtelmwToolCallFailed, eval_time: 9m, exp_alerts: []}
      - alertname: OtelmwToolCallFailed
        eval_time: 10m
        exp_alerts:
          - exp_labels: {severity: warning, job: shop, tool: refund}
            exp_annotations:
              summary: A call of tool "refund" by agent "" failed.
              runbook_url: http://localhost:3000/d/otelmw-tools?viewPanel=201#otelmwtoolcallfailed
              dashboard_url: http://localhost:3000/d/otelmw-tools?var-service=shop&var-tool=refund
      - {alertname: OtelmwToolCallFailed, eval_time: 15m, exp_alerts: []}

  - name: half of a tool's calls are denied, and 4% of another's
    interval: 1m
    input_series:
      - series: otelmw_tool_calls_total{job="shop", agent="clerk", tool="refund", outcome="denied"}
        values: 0x9 2+2x19 40x20
      - series: otelmw_tool_calls_total{job="shop", agent="clerk", tool="refund", outcome="ok"}
        values: 0+2x50
      - series: otelmw_tool_calls_total{job="shop", agent="clerk", tool="search", outcome="denied"}
        values: 0+2x50
      - series: otelmw_tool_calls_total{job="shop", agent="clerk", tool="search", outcome="ok"}
        values: 0+50x50
    alert_rule_test:
      - {alertname: OtelmwToolDenialRatioHigh, eval_time: 20m, exp_alerts: []}
      - alertname: OtelmwToolDenialRatioHigh
        eval_time: 21m
        exp_alerts:
          - exp_labels: {severity: critical, job: shop, agent: clerk, tool: refund}
            exp_annotations:
              summary: Over 10% of the calls of tool "refund" by agent "clerk" are denied.
              runbook_url: http://localhost:3000/d/otelmw-tools?viewPanel=202#otelmwtooldenialratiohigh
              dashboard_url: http://localhost:3000/d/otelmw-tools?var-service=shop&var-agent=clerk&var-tool=refund
      - {alertname: OtelmwToolDenialRatioHigh, eval_time: 33m, exp_alerts: []}

  - name: half of a tool's calls fail, and 4% of another's
    interval: 1m
    input_series:
      - series: otelmw_tool_calls_total{job="shop", agent="clerk", tool="refund", outcome="failed"}
        values: 0x9 2+2x19 40x20
      - series: otelmw_tool_calls_total{job="shop", agent="clerk", tool="refund", outcome="ok"}
        values: 0+2x50
      - series: otelmw_tool_calls_total{job="shop", agent="clerk", tool="search", outcome="failed"}
        values: 0+2x50
      - series: otelmw_tool_calls_total{job="shop", agent="clerk", tool="search", outcome="ok"}
        values: 0+50x50
    alert_rule_test:
      - {alertname: OtelmwToolFailureRatioHigh, eval_time: 20m, exp_alerts: []}
      - alertname: OtelmwToolFailureRatioHigh
        eval_time: 21m
        exp_alerts:
          - exp_labels: {severity: critical, job: shop, agent: clerk, tool: refund}
            exp_annotations:
              summary: Over 10% of the calls of tool "refund" by agent "clerk" fail.
              runbook_url: http://localhost:3000/d/otelmw-tools?viewPanel=203#otelmwtoolfailureratiohigh
              dashboard_url: http://localhost:3000/d/otelmw-tools?var-service=shop&var-agent=clerk&var-tool=refund
      - {alertname: OtelmwToolFailureRatioHigh, eval_time: 33m, exp_alerts: []}

  - name: half of a model's calls fail, and 4% of another's
    interval: 1m
    input_series:
      - series: otelmw_model_calls_total{job="shop", agent="clerk", provider="openai", model="gpt-4o", outcome="failed"}
        values: 0x9 2+2x19 40x20
      - series: otelmw_model_calls_total{job="shop", agent="clerk", provider="openai", model="gpt-4o", outcome="ok"}
        values: 0+2x50
      - series: otelmw_model_calls_total{job="shop", agent="clerk", provider="openai", model="o3", outcome="failed"}
        values: 0+2x50
      - series: otelmw_model_calls_total{job="shop", agent="clerk", provider="openai", model="o3", outcome="ok"}
        values: 0+50x50
    alert_rule_test:
      - {alertname: OtelmwModelFailureRatioHigh, eval_time: 20m, exp_alerts: []}
      - alertname: OtelmwModelFailureRatioHigh
        eval_time: 21m
        exp_alerts:
          - exp_labels: {severity: critical, job: shop, agent: clerk, provider: openai, model: gpt-4o}
            exp_annotations:
              summary: Over 10% of the calls of model "gpt-4o" by agent "clerk" fail.
              runbook_url: http://localhost:3000/d/otelmw-agents?viewPanel=204#otelmwmodelfailureratiohigh
              dashboard_url: http://localhost:3000/d/otelmw-agents?var-service=shop&var-agent=clerk
      - {alertname: OtelmwModelFailureRatioHigh, eval_time: 33m, exp_alerts: []}

  - name: half of an agent's runs fail, and 4% of another's
    interval: 1m
    input_series:
      - series: otelmw_agent_runs_total{job="shop", agent="clerk", outcome="failed"}
        values: 0x9 2+2x19 40x20
      - series: otelmw_agent_runs_total{job="shop", agent="clerk", outcome="ok"}
        values: 0+2x50
      - series: otelmw_agent_runs_total{job="shop", agent="guide", outcome="failed"}
        values: 0+2x50
      - series: otelmw_agent_runs_total{job="shop", agent="guide", outcome="ok"}
        values: 0+50x50
    alert_rule_test:
      - {alertname: OtelmwRunFailureRatioHigh, eval_time: 20m, exp_alerts: []}
      - alertname: OtelmwRunFailureRatioHigh
        eval_time: 21m
        exp_alerts:
          - exp_labels: {severity: critical, job: shop, agent: clerk}
            exp_annotations:
              summary: Over 10% of the runs of agent "clerk" fail.
              runbook_url: http://localhost:3000/d/otelmw-agents?viewPanel=205#otelmwrunfailureratiohigh
              dashboard_url: http://localhost:3000/d/otelmw-agents?var-service=shop&var-agent=clerk
      - {alertname: OtelmwRunFailureRatioHigh, eval_time: 33m, exp_alerts: []}

  - name: a tool turns slow
    interval: 1m
    input_series:
      - series: otelmw_tool_call_duration_seconds_bucket{job="shop", agent="clerk", tool="refund", le="5.0"}
        values: 0+1x9 9x19 10+1x20
      - series: otelmw_tool_call_duration_seconds_bucket{job="shop", agent="clerk", tool="refund", le="60.0"}
        values: 0+1x50
      - series: otelmw_tool_call_duration_seconds_bucket{job="shop", agent="clerk", tool="refund", le="+Inf"}
        values: 0+1x50
    alert_rule_test:
      - {alertname: OtelmwToolLatencyHigh, eval_time: 24m, exp_alerts: []}
      - alertname: OtelmwToolLatencyHigh
        eval_time: 25m
        exp_alerts:
          - exp_labels: {severity: warning, job: shop, agent: clerk, tool: refund}
            exp_annotations:
              summary: The p95 of tool "refund" under agent "clerk" is over 10 seconds.
              runbook_url: http://localhost:3000/d/otelmw-tools?viewPanel=206#otelmwtoollatencyhigh
              dashboard_url: http://localhost:3000/d/otelmw-tools?var-service=shop&var-agent=clerk&var-tool=refund
      - {alertname: OtelmwToolLatencyHigh, eval_time: 39m, exp_alerts: []}

  - name: a model turns slow
    interval: 1m
    input_series:
      - series: otelmw_model_call_duration_seconds_bucket{job="shop", agent="clerk", provider="openai", model="gpt-4o", le="30.0"}
        values: 0+1x9 9x19 10+1x20
      - series: otelmw_model_call_duration_seconds_bucket{job="shop", agent="clerk", provider="openai", model="gpt-4o", le="300.0"}
        values: 0+1x50
      - series: otelmw_model_call_duration_seconds_bucket{job="shop", agent="clerk", provider="openai", model="gpt-4o", le="+Inf"}
        values: 0+1x50
    alert_rule_test:
      - {alertname: OtelmwModelLatencyHigh, eval_time: 24m, exp_alerts: []}
      - alertname: OtelmwModelLatencyHigh
        eval_time: 25m
        exp_alerts:
          - exp_labels: {severity: warning, job: shop, agent: clerk, provider: openai, model: gpt-4o}
            exp_annotations:
              summary: The p95 of model "gpt-4o" under agent "clerk" is over a minute.
              runbook_url: http://localhost:3000/d/otelmw-agents?viewPanel=207#otelmwmodellatencyhigh
              dashboard_url: http://localhost:3000/d/otelmw-agents?var-service=shop&var-agent=clerk
      - {alertname: OtelmwModelLatencyHigh, eval_time: 39m, exp_alerts: []}

  - name: runs take over ten minutes
    interval: 1m
    input_series:
      - series: otelmw_agent_run_duration_seconds_bucket{job="shop", agent="clerk", le="120.0"}
        values: 0+1x9 9x19 10+1x20
      - series: otelmw_agent_run_duration_seconds_bucket{job="shop", agent="clerk", le="1800.0"}
        values: 0+1x50
      - series: otelmw_agent_run_duration_seconds_bucket{job="shop", agent="clerk", le="+Inf"}
        values: 0+1x50
    alert_rule_test:
      - {alertname: OtelmwRunLatencyHigh, eval_time: 24m, exp_alerts: []}
      - alertname: OtelmwRunLatencyHigh
        eval_time: 25m
        exp_alerts:
          - exp_labels: {severity: warning, job: shop, agent: clerk}
            exp_annotations:
              summary: The p95 of agent "clerk" is over 5 minutes.
              runbook_url: http://localhost:3000/d/otelmw-agents?viewPanel=208#otelmwrunlatencyhigh
              dashboard_url: http://localhost:3000/d/otelmw-agents?var-service=shop&var-agent=clerk
      - {alertname: OtelmwRunLatencyHigh, eval_time: 39m, exp_alerts: []}

  - name: spend jumps for one agent, is high but steady for another, and jumps by cents for a third
    interval: 1m
    input_series:
      - series: otelmw_cost_usd_total{job="shop", agent="clerk"}
        values: 0+0.25x59 19.75+5x9 64.75+0.25x20
      - series: otelmw_cost_usd_total{job="shop", agent="guide"}
        values: 0+10x90
      - series: otelmw_cost_usd_total{job="shop", agent="scout"}
        values: 0x59 0.1+0.1x30
    alert_rule_test:
      - {alertname: OtelmwSpendSpike, eval_time: 64m, exp_alerts: []}
      - alertname: OtelmwSpendSpike
        eval_time: 65m
        exp_alerts:
          - exp_labels: {severity: warning, job: shop, agent: clerk}
            exp_annotations:
              summary: Agent "clerk" spends over three times its recent average.
              runbook_url: http://localhost:3000/d/otelmw-cost?viewPanel=209#otelmwspendspike
              dashboard_url: http://localhost:3000/d/otelmw-cost?var-service=shop&var-agent=clerk
      - {alertname: OtelmwSpendSpike, eval_time: 75m, exp_alerts: []}

  - name: a budget refuses one tenant and only observes another
    interval: 1m
    input_series:
      - series: otelmw_policy_refusals_total{job="shop", agent="clerk", tenant="acme", reason="over_budget", enforced="true"}
        values: _x10 1x20
      - series: otelmw_policy_refusals_total{job="shop", agent="clerk", tenant="globex", reason="over_budget", enforced="false"}
        values: _x10 1x20
    alert_rule_test:
      - {alertname: OtelmwBudgetExhausted, eval_time: 9m, exp_alerts: []}
      - alertname: OtelmwBudgetExhausted
        eval_time: 10m
        exp_alerts:
          - exp_labels: {severity: warning, job: shop, agent: clerk, tenant: acme}
            exp_annotations:
              summary: A budget refused a call by agent "clerk" for tenant "acme".
              runbook_url: http://localhost:3000/d/otelmw-tools?viewPanel=210#otelmwbudgetexhausted
              dashboard_url: http://localhost:3000/d/otelmw-tools?var-service=shop&var-agent=clerk
      - {alertname: OtelmwBudgetExhausted, eval_time: 15m, exp_alerts: []}

  - name: an unknown model, and one stream left early
    interval: 1m
    input_series:
      - series: otelmw_unpriced_calls_total{job="shop", provider="acme", model="new-model-x", cause="unknown_model"}
        values: _x10 1x20
      - series: otelmw_unpriced_calls_total{job="shop", provider="acme", model="old-model", cause="no_usage"}
        values: _x10 1x20
    alert_rule_test:
      - {alertname: OtelmwUnpricedCalls, eval_time: 9m, exp_alerts: []}
      - alertname: OtelmwUnpricedCalls
        eval_time: 10m
        exp_alerts:
          - exp_labels: {severity: warning, job: shop, provider: acme, model: new-model-x, cause: unknown_model}
            exp_annotations:
              summary: Calls of model "new-model-x" could not be priced, for cause "unknown_model".
              runbook_url: http://localhost:3000/d/otelmw-cost?viewPanel=211#otelmwunpricedcalls
              dashboard_url: http://localhost:3000/d/otelmw-cost?var-service=shop
      - {alertname: OtelmwUnpricedCalls, eval_time: 15m, exp_alerts: []}

  - name: the store is missed once, and the call goes ahead
    interval: 1m
    input_series:
      - series: otelmw_policy_refusals_total{job="shop", agent="clerk", tenant="acme", reason="store_unavailable", enforced="false"}
        values: _x10 1x20
    alert_rule_test:
      - {alertname: OtelmwStoreUnavailable, eval_time: 9m, exp_alerts: []}
      - alertname: OtelmwStoreUnavailable
        eval_time: 10m
        exp_alerts:
          - exp_labels: {severity: warning, job: shop, enforced: "false"}
            exp_annotations:
              summary: A limit of service "shop" could not reach its store.
              runbook_url: http://localhost:3000/d/otelmw-tools?viewPanel=212#otelmwstoreunavailable
              dashboard_url: http://localhost:3000/d/otelmw-tools?var-service=shop
      - {alertname: OtelmwStoreUnavailable, eval_time: 15m, exp_alerts: []}

  - name: the store is away for ten minutes
    interval: 1m
    input_series:
      - series: otelmw_policy_refusals_total{job="shop", agent="clerk", tenant="acme", reason="store_unavailable", enforced="true"}
        values: _x10 1+1x9 10x10
    alert_rule_test:
      - {alertname: OtelmwStoreOutage, eval_time: 12m, exp_alerts: []}
      - alertname: OtelmwStoreOutage
        eval_time: 13m
        exp_alerts:
          - exp_labels: {severity: critical, job: shop, enforced: "true"}
            exp_annotations:
              summary: The limits of service "shop" keep failing to reach their store.
              runbook_url: http://localhost:3000/d/otelmw-tools?viewPanel=213#otelmwstoreoutage
              dashboard_url: http://localhost:3000/d/otelmw-tools?var-service=shop
      - {alertname: OtelmwStoreOutage, eval_time: 21m, exp_alerts: []}

  - name: a telemetry fault
    interval: 1m
    input_series:
      - series: otelmw_internal_errors_total{job="shop", component="audit"}
        values: _x10 1x20
    alert_rule_test:
      - {alertname: OtelmwInternalErrors, eval_time: 9m, exp_alerts: []}
      - alertname: OtelmwInternalErrors
        eval_time: 10m
        exp_alerts:
          - exp_labels: {severity: warning, job: shop, component: audit}
            exp_annotations:
              summary: Telemetry component "audit" of service "shop" had a fault.
              runbook_url: http://localhost:3000/d/otelmw-agents?viewPanel=214#otelmwinternalerrors
              dashboard_url: http://localhost:3000/d/otelmw-agents?var-service=shop
      - {alertname: OtelmwInternalErrors, eval_time: 15m, exp_alerts: []}

  - name: a busy service stops, and a rarely used one stays idle
    interval: 1m
    input_series:
      - series: otelmw_tool_calls_total{job="shop", agent="clerk", tool="refund", outcome="ok"}
        values: 0+5x30 150x28 155+5x10
      - series: otelmw_agent_runs_total{job="batch", agent="clerk", outcome="ok"}
        values: 0x9 1x60
    alert_rule_test:
      - {alertname: OtelmwServiceSilent, eval_time: 49m, exp_alerts: []}
      - alertname: OtelmwServiceSilent
        eval_time: 50m
        exp_alerts:
          - exp_labels: {severity: warning, job: shop}
            exp_annotations:
              summary: Service "shop" has finished no call for 20 minutes.
              runbook_url: http://localhost:3000/d/otelmw-agents?viewPanel=215#otelmwservicesilent
              dashboard_url: http://localhost:3000/d/otelmw-agents?var-service=shop
      - {alertname: OtelmwServiceSilent, eval_time: 60m, exp_alerts: []}

  - name: one service loses its only process, and another one of two
    interval: 1m
    input_series:
      - series: otelmw_calls_in_flight{job="shop", instance="a", layer="agent"}
        values: 0x9 stale _x9 0x10
      - series: otelmw_calls_in_flight{job="batch", instance="a", layer="agent"}
        values: 0x9 stale
      - series: otelmw_calls_in_flight{job="batch", instance="b", layer="agent"}
        values: 0x30
    alert_rule_test:
      - {alertname: OtelmwServiceDown, eval_time: 14m, exp_alerts: []}
      - alertname: OtelmwServiceDown
        eval_time: 15m
        exp_alerts:
          - exp_labels: {severity: critical, job: shop}
            exp_annotations:
              summary: No process of service "shop" reports metrics.
              runbook_url: http://localhost:3000/d/otelmw-agents?viewPanel=216#otelmwservicedown
              dashboard_url: http://localhost:3000/d/otelmw-agents?var-service=shop
      - {alertname: OtelmwServiceDown, eval_time: 20m, exp_alerts: []}

  - name: one burst never pages
    interval: 1m
    input_series:
      - series: otelmw_tool_calls_total{job="shop", tool="refund", outcome="denied"}
        values: _x10 500x30
      - series: otelmw_tool_calls_total{job="shop", tool="refund", outcome="failed"}
        values: _x10 500x30
      - series: otelmw_policy_refusals_total{job="shop", reason="store_unavailable", enforced="true"}
        values: _x10 500x30
    promql_expr_test:
      - expr: count_over_time(ALERTS{severity="critical", alertstate="firing"}[1h])
        eval_time: 40m
        exp_samples: []

  - name: a new agent's spend is a spike in a known service, but not in a new one
    interval: 1m
    input_series:
      - series: otelmw_calls_in_flight{job="known"}
        values: 0x70
      - series: otelmw_cost_usd_total{job="known", agent="clerk"}
        values: _x30 2+2x40
      - series: otelmw_calls_in_flight{job="new"}
        values: _x30 0x40
      - series: otelmw_cost_usd_total{job="new", agent="clerk"}
        values: _x30 2+2x40
    promql_expr_test:
      - expr: group by (job) (count_over_time(ALERTS{alertname="OtelmwSpendSpike", alertstate="firing"}[1h]))
        eval_time: 70m
        exp_samples: [{labels: '{job="known"}', value: 1}]

  # The panels count with the same query. Each tool is one history, read at minute 30.
  - name: counts are exact for new series, restarts and gaps
    interval: 1m
    input_series:
      - {series: 'up{job="shop", instance="steady"}', values: 1x30}
      - {series: 'up{job="shop", instance="gap"}', values: 1x9 0x17 1x2}
      - series: otelmw_tool_calls_total{job="shop", instance="steady", tool="flat"}
        values: 7x30
      - series: otelmw_tool_calls_total{job="shop", instance="steady", tool="steady"}
        values: 0+2x30
      - series: otelmw_tool_calls_total{job="shop", instance="steady", tool="new"}
        values: _x27 3 4 4 6
      - series: otelmw_tool_calls_total{job="shop", instance="steady", tool="gone"}
        values: 1x26 4 stale
      - series: otelmw_tool_calls_total{job="shop", instance="restarted", tool="restart"}
        values: 7x27 0x2
      - series: otelmw_tool_calls_total{job="shop", instance="restarted", tool="restart_then_two"}
        values: 7x25 2x4
      - series: otelmw_tool_calls_total{job="shop", instance="restarted", tool="restart_then_as_many"}
        values: 1x30
      - series: otelmw_tool_calls_total{job="shop", instance="steady", tool="reborn_at_its_old_value"}
        values: 1x9 stale _x18 1 1
      - series: otelmw_tool_calls_total{job="shop", instance="gap", tool="gap"}
        values: 7x9 stale _x17 7x2
      - series: otelmw_tool_calls_total{job="shop", instance="gap", tool="two_during_the_gap"}
        values: 7x9 stale _x17 9x2
      - series: otelmw_tool_calls_total{job="shop", instance="steady", tool="second_worker"}
        values: 5x30
      - series: otelmw_tool_calls_total{job="shop", instance="new", tool="second_worker"}
        values: _x30 1
    promql_expr_test:
      - expr: sum by (tool) (otelmw:tool_calls:increase5m)
        eval_time: 30m
        exp_samples:
          - {labels: '{tool="flat"}', value: 0}
          - {labels: '{tool="steady"}', value: 10}
          - {labels: '{tool="new"}', value: 6}
          - {labels: '{tool="gone"}', value: 3}
          - {labels: '{tool="restart"}', value: 0}
          - {labels: '{tool="restart_then_two"}', value: 2}
          - {labels: '{tool="restart_then_as_many"}', value: 1}
          - {labels: '{tool="reborn_at_its_old_value"}', value: 1}
          - {labels: '{tool="gap"}', value: 0}
          - {labels: '{tool="two_during_the_gap"}', value: 2}
          - {labels: '{tool="second_worker"}', value: 1}
