route:
  receiver: webhook
  group_by: [alertname, suspect]
  group_wait: 30s
  routes:
    - matchers: [severity="critical"]
      group_wait: 0s
      repeat_interval: 4h
  repeat_interval: 24h
inhibit_rules:
  # A suspect that fails, or has spent its budget, goes stale too.
  - source_matchers: [alertname=~"DyemarkSuspectFailing|DyemarkBudgetSpent"]
    target_matchers: [alertname="DyemarkSuspectStale"]
    equal: [suspect]
receivers:
  - name: webhook
    webhook_configs:
      - url: ALERT_WEBHOOK_URL
