route:
  receiver: notify
  # One message for each agent, listing its tools.
  group_by: [alertname, job, agent]
  group_wait: 10s
  group_interval: 30s
  repeat_interval: 12h
  routes:
    - receiver: page
      matchers: ['severity="critical"']
      group_interval: 5m
      repeat_interval: 2h

# Put your own receivers here: change the URLs, or use slack_configs, pagerduty_configs and the like.
# Until then Alertmanager logs failed deliveries, and shows the alerts on its own page.
receivers:
  - name: notify
    webhook_configs:
      - url: http://127.0.0.1:5001/notify
  - name: page
    webhook_configs:
      - url: http://127.0.0.1:5001/page

inhibit_rules:
  # A page makes the warning of the same symptom redundant.
  - source_matchers: ['alertname="OtelmwToolDenialRatioHigh"']
    target_matchers: ['alertname="OtelmwToolCallDenied"']
    equal: [job, agent, tool]
  - source_matchers: ['alertname="OtelmwToolFailureRatioHigh"']
    target_matchers: ['alertname="OtelmwToolCallFailed"']
    equal: [job, agent, tool]
  - source_matchers: ['alertname="OtelmwStoreOutage"']
    target_matchers: ['alertname="OtelmwStoreUnavailable"']
    equal: [job]

  # A cause pages once, without its effects.
  - source_matchers: ['alertname="OtelmwStoreOutage"', 'enforced="true"']
    target_matchers: ['alertname=~"OtelmwToolCallDenied|OtelmwToolDenialRatioHigh"']
    equal: [job]
  - source_matchers: ['alertname="OtelmwModelFailureRatioHigh"']
    target_matchers: ['alertname="OtelmwRunFailureRatioHigh"']
    equal: [job, agent]
  - source_matchers: ['alertname="OtelmwServiceDown"']
    target_matchers: ['alertname="OtelmwServiceSilent"']
    equal: [job]
