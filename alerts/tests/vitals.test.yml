rule_files: [../n8n-vitals.rules.yml]
evaluation_interval: 15s

tests:
  - name: a target that vanishes pages, while another deployment's stays up
    interval: 30s
    input_series:
      - series: n8n_vitals_report_timestamp_seconds{job="prod", instance="a:10678"}
        values: 1+30x3 stale
      - series: n8n_vitals_report_timestamp_seconds{job="staging", instance="b:10678"}
        values: 1+30x60
    alert_rule_test:
      - {eval_time: 6m, alertname: N8nVitalsDown, exp_alerts: []}
      - eval_time: 8m
        alertname: N8nVitalsDown
        exp_alerts:
          - exp_labels: {job: prod, severity: critical}
            exp_annotations: &down
              summary: n8n-vitals is down, so no other n8n alert can fire
              description: >-
                Prometheus gets no metrics from job prod. 1. Check n8n itself, which may have gone with it: its /healthz/readiness should answer 200. 2. Read the error on Prometheus's Targets page: 401 means that the scrape needs VITALS_PASSWORD. 3. Read n8n-vitals' last log line (docker compose logs n8n-vitals, or kubectl logs deploy/n8n-vitals), which names any malformed setting, and start it again. Do not restart n8n for this.
              dashboard_url: http://a:10678/

  - name: a target that has never answered pages, and other jobs do not
    interval: 30s
    input_series:
      - series: up{job="n8n-vitals", instance="a:10678"}
        values: 0x20
      - series: up{job="node", instance="a:10678"}
        values: 0x20
    alert_rule_test:
      - eval_time: 6m
        alertname: N8nVitalsDown
        exp_alerts:
          - exp_labels: {job: n8n-vitals, severity: critical}
            exp_annotations:
              summary: n8n-vitals is down, so no other n8n alert can fire
              description: >-
                Prometheus gets no metrics from job n8n-vitals. 1. Check n8n itself, which may have gone with it: its /healthz/readiness should answer 200. 2. Read the error on Prometheus's Targets page: 401 means that the scrape needs VITALS_PASSWORD. 3. Read n8n-vitals' last log line (docker compose logs n8n-vitals, or kubectl logs deploy/n8n-vitals), which names any malformed setting, and start it again. Do not restart n8n for this.
              dashboard_url: ''

  - name: a failing target pages although another deployment shares its job
    interval: 30s
    input_series:
      - series: n8n_vitals_report_timestamp_seconds{job="prod", team="sales", instance="a:10678"}
        values: 1+30x3 stale
      - series: up{job="prod", team="sales", instance="a:10678"}
        values: 1x3 0x20
      - series: n8n_vitals_report_timestamp_seconds{job="prod", team="ops", instance="b:10678"}
        values: 1+30x24
      - series: up{job="prod", team="ops", instance="b:10678"}
        values: 1x24
    alert_rule_test:
      - eval_time: 8m
        alertname: N8nVitalsDown
        exp_alerts:
          - exp_labels: {job: prod, team: sales, severity: critical}
            exp_annotations: *down

  - name: a rollout that changes a pod's labels is quiet
    interval: 30s
    input_series:
      - series: n8n_vitals_report_timestamp_seconds{job="pods", namespace="n8n", pod_template_hash="a", instance="a:10678"}
        values: 1+30x3 stale
      - series: n8n_vitals_report_timestamp_seconds{job="pods", namespace="n8n", pod_template_hash="b", instance="b:10678"}
        values: _x5 151+30x20
    alert_rule_test:
      - {eval_time: 10m, alertname: N8nVitalsDown, exp_alerts: []}

  - name: a restart is quiet
    interval: 30s
    input_series:
      - series: n8n_vitals_report_timestamp_seconds{job="prod", instance="a:10678"}
        values: 1+30x3 stale _x3 241+30x20
    alert_rule_test:
      - {eval_time: 3m, alertname: N8nVitalsDown, exp_alerts: []}
      - {eval_time: 8m, alertname: N8nVitalsDown, exp_alerts: []}

  - name: one live replica is enough
    interval: 30s
    input_series:
      - series: n8n_vitals_report_timestamp_seconds{job="n8n-vitals", instance="a:10678"}
        values: 1+30x3 stale
      - series: up{job="n8n-vitals", instance="a:10678"}
        values: 1x3 0x30
      - series: n8n_vitals_report_timestamp_seconds{job="n8n-vitals", instance="b:10678"}
        values: 1+30x60
      - series: up{job="n8n-vitals", instance="b:10678"}
        values: 1x33
    alert_rule_test:
      - {eval_time: 12m, alertname: N8nVitalsDown, exp_alerts: []}

  - name: a lasting unknown status warns
    interval: 30s
    input_series:
      - series: n8n_vitals_report_timestamp_seconds{job="prod", instance="a:10678"}
        values: 1+30x60
      - series: n8n_vitals_status{job="prod", instance="a:10678", status="unknown"}
        values: 1x15 0x10
    alert_rule_test:
      - {eval_time: 4m, alertname: N8nVitalsBlind, exp_alerts: []}
      - eval_time: 6m
        alertname: N8nVitalsBlind
        exp_alerts:
          - exp_labels: {job: prod, severity: warning}
            exp_annotations: &blind
              summary: n8n-vitals cannot tell whether n8n is healthy
              description: Job prod has no current verdict, so silence from the other n8n alerts proves nothing. The Setup page says what is missing. If its data is marked as old, restart n8n-vitals.
              runbook_url: http://a:10678/setup
              dashboard_url: http://a:10678/
      - {eval_time: 9m, alertname: N8nVitalsBlind, exp_alerts: []}

  - name: a report that no longer changes warns, although it says ok
    interval: 30s
    input_series:
      - series: n8n_vitals_report_timestamp_seconds{job="prod", instance="a:10678"}
        values: 1+30x3 91x30
      - series: n8n_vitals_status{job="prod", instance="a:10678", status="unknown"}
        values: 0x34
    alert_rule_test:
      - {eval_time: 5m, alertname: N8nVitalsBlind, exp_alerts: []}
      - eval_time: 11m
        alertname: N8nVitalsBlind
        exp_alerts:
          - exp_labels: {job: prod, severity: warning}
            exp_annotations: *blind

  - name: one replica that sees is enough
    interval: 30s
    input_series:
      - series: n8n_vitals_report_timestamp_seconds{job="prod", instance="a:10678"}
        values: 1+30x60
      - series: n8n_vitals_status{job="prod", instance="a:10678", status="unknown"}
        values: 1x30
      - series: n8n_vitals_source_up{job="prod", instance="a:10678", source="redis"}
        values: 0x30
      - series: n8n_vitals_report_timestamp_seconds{job="prod", instance="b:10678"}
        values: 1+30x60
      - series: n8n_vitals_status{job="prod", instance="b:10678", status="unknown"}
        values: 0x30
      - series: n8n_vitals_source_up{job="prod", instance="b:10678", source="redis"}
        values: 1x30
    alert_rule_test:
      - {eval_time: 12m, alertname: N8nVitalsBlind, exp_alerts: []}
      - {eval_time: 12m, alertname: N8nVitalsSourceDown, exp_alerts: []}

  - name: a source that stays down warns, and its collectors do not
    interval: 30s
    input_series:
      - series: n8n_vitals_report_timestamp_seconds{job="prod", instance="a:10678"}
        values: 1+30x60
      - series: n8n_vitals_source_up{job="prod", instance="a:10678", source="redis"}
        values: 1 0x40
      - series: n8n_vitals_source_up{job="prod", instance="a:10678", source="postgres"}
        values: 1x41
      - series: n8n_vitals_collector_up{job="prod", instance="a:10678", collector="queue"}
        values: 1 0x40
    alert_rule_test:
      - {eval_time: 4m, alertname: N8nVitalsSourceDown, exp_alerts: []}
      - eval_time: 6m
        alertname: N8nVitalsSourceDown
        exp_alerts:
          - exp_labels: {job: prod, severity: warning, source: redis}
            exp_annotations:
              summary: n8n-vitals cannot read one of its sources
              description: It cannot read redis, so findings that need it cannot be judged. The Setup page has the error and the setting to check.
              runbook_url: http://a:10678/setup
              dashboard_url: http://a:10678/
      - {eval_time: 18m, alertname: N8nVitalsCollectorFailing, exp_alerts: []}

  - name: a collector that keeps failing warns
    interval: 30s
    input_series:
      - series: n8n_vitals_report_timestamp_seconds{job="prod", instance="a:10678"}
        values: 1+30x60
      - series: n8n_vitals_source_up{job="prod", instance="a:10678", source="postgres"}
        values: 1x40
      - series: n8n_vitals_collector_up{job="prod", instance="a:10678", collector="storage"}
        values: 0x40
      - series: n8n_vitals_collector_up{job="prod", instance="a:10678", collector="sessions"}
        values: 1x40
    alert_rule_test:
      - {eval_time: 14m, alertname: N8nVitalsCollectorFailing, exp_alerts: []}
      - eval_time: 16m
        alertname: N8nVitalsCollectorFailing
        exp_alerts:
          - exp_labels: {job: prod, severity: warning, collector: storage}
            exp_annotations:
              summary: n8n-vitals is missing part of its evidence
              description: Its storage collector keeps failing although the servers answer. The Setup page has the error, and the grant or setting that mends it.
              runbook_url: http://a:10678/setup
              dashboard_url: http://a:10678/

  - name: history that cannot be written warns
    interval: 30s
    input_series:
      - series: n8n_vitals_report_timestamp_seconds{job="prod", instance="a:10678"}
        values: 1+30x60
      - series: n8n_vitals_history_up{job="prod", instance="a:10678"}
        values: 1x3 0x40
    alert_rule_test:
      - {eval_time: 16m, alertname: N8nVitalsHistoryFailing, exp_alerts: []}
      - eval_time: 18m
        alertname: N8nVitalsHistoryFailing
        exp_alerts:
          - exp_labels: {job: prod, severity: warning}
            exp_annotations:
              summary: n8n-vitals cannot write its history
              description: Monitoring goes on, but job prod will lose its baselines and incidents at the next restart. Check that its data directory is writable and has room.
              runbook_url: http://a:10678/setup
              dashboard_url: http://a:10678/

  - name: One receiver of two keeps failing, and that of another deployment recovers in time
    interval: 30s
    input_series:
      - series: n8n_vitals_report_timestamp_seconds{job="prod", instance="a:10678"}
        values: 1+30x60
      - series: n8n_vitals_receiver_up{job="prod", instance="a:10678", receiver="Slack"}
        values: 1x3 0x26 1x10
      - series: n8n_vitals_receiver_up{job="prod", instance="a:10678", receiver="Opsgenie"}
        values: 1x50
      - series: n8n_vitals_receiver_up{job="staging", instance="b:10678", receiver="Slack"}
        values: 1x3 0x15 1x30
    alert_rule_test:
      - {eval_time: 11m, alertname: N8nVitalsReceiverFailing, exp_alerts: []}
      - eval_time: 13m
        alertname: N8nVitalsReceiverFailing
        exp_alerts:
          - exp_labels: {job: prod, severity: warning}
            exp_annotations:
              summary: n8n-vitals cannot deliver its messages or its heartbeat
              description: A receiver of job prod keeps failing, so somebody may not have heard of an incident. The messages are kept and tried again. The Setup page names the receiver, its answer and what to do.
              runbook_url: http://a:10678/setup
              dashboard_url: http://a:10678/
      - {eval_time: 17m, alertname: N8nVitalsReceiverFailing, exp_alerts: []}
