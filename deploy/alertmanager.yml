# Makes one incident one page. Nothing is sent until you fill in the receivers at the end.
route:
  receiver: ticket
  # All alerts of one deployment share a group, so a pager sees one incident even when the cause changes.
  # Add any other label that tells your deployments apart, here and in `equal` below.
  group_by: [cluster, namespace, job]
  group_wait: 30s
  group_interval: 5m
  repeat_interval: 12h
  routes:
    - matchers: [severity="critical"]
      receiver: pager
      # Critical alerts fire on evidence that n8n-vitals has already waited for.
      group_wait: 10s
      group_interval: 1m
      repeat_interval: 4h

# A silenced alert still inhibits. So each of these hides only another form of the very same trouble.
# A cause does not inhibit its backlog: they share a group, and so reach a pager as one incident.
inhibit_rules:
  # A critical finding also meets the condition of its warning.
  - source_matchers: [severity="critical", finding=~".+"]
    target_matchers: [severity="warning"]
    equal: [cluster, namespace, job, alertname, finding]

  # Of a queue's backlog alerts, only the worst is sent.
  - source_matchers: [alertname="N8nOldestJobTooOld"]
    target_matchers: [severity="warning", kind="backlog"]
    equal: [cluster, namespace, job, queue]
  - source_matchers: [alertname="N8nBacklogGrowing"]
    target_matchers: [alertname="N8nBacklogNotDraining"]
    equal: [cluster, namespace, job, queue]

receivers:
  - name: pager
    # webhook_configs:
    #   - url: https://pager.example.com/hook
    # pagerduty_configs:
    #   - routing_key: YOUR-INTEGRATION-KEY
    #     description: '{{ range .Alerts.Firing }}{{ .Annotations.description }} {{ end }}'

  - name: ticket
    # slack_configs:
    #   - api_url: https://hooks.slack.com/services/YOUR/WEBHOOK/PATH
    #     send_resolved: true
    #     # Escaped, so that a workflow called <!channel> wakes nobody.
    #     text: |-
    #       {{ range .Alerts }}{{ .Annotations.description | reReplaceAll "&" "&amp;" | reReplaceAll "<" "&lt;" }}
    #       {{ .Annotations.runbook_url }}
    #       {{ end }}
