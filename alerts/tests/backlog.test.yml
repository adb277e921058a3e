rule_files: [../n8n-vitals.rules.yml]
evaluation_interval: 15s

tests:
  - name: steady growth warns before the limit, with its cause
    interval: 30s
    input_series:
      - series: n8n_vitals_report_timestamp_seconds{job="prod", instance="a:10678"}
        values: 1+30x60
      - series: n8n_vitals_queue_oldest_job_age_seconds{job="prod", instance="a:10678", queue="jobs"}
        values: 0+3x60
      - series: n8n_vitals_queue_wait_limit_ratio{job="prod", instance="a:10678", queue="jobs"}
        values: 0+0.025x60
      - series: n8n_vitals_queue_backlog_expected{job="prod", instance="a:10678", queue="jobs"}
        values: 0x60
      - series: n8n_vitals_queue_arrivals_total{job="prod", instance="a:10678", queue="jobs"}
        values: 0+110x60
      - series: n8n_vitals_queue_departures_total{job="prod", instance="a:10678", queue="jobs"}
        values: 0+100x60
      - series: n8n_vitals_cause_info{job="prod", instance="a:10678", finding="downstream_slow", title="A downstream service is slow", avoid="Do not add workers.", workflow_name="inventory-sync", node_name="Call warehouse", host="warehouse.example.com"}
        values: 1x60
    alert_rule_test:
      - {eval_time: 6m, alertname: N8nBacklogGrowing, exp_alerts: []}
      - eval_time: 10m
        alertname: N8nBacklogGrowing
        exp_alerts:
          - exp_labels: {job: prod, queue: jobs, severity: warning, kind: backlog}
            exp_annotations:
              summary: n8n's backlog keeps growing
              description: >-
                The oldest job in queue jobs has waited 1m 0s. Cause: A downstream service is slow; workflow inventory-sync; node Call warehouse; host warehouse.example.com. Do not add workers.
              runbook_url: http://a:10678/runbooks/downstream_slow
              dashboard_url: http://a:10678/
      - {eval_time: 10m, alertname: N8nOldestJobTooOld, exp_alerts: []}

  - name: a burst that drains within the limit is quiet, although its oldest job keeps ageing
    interval: 30s
    input_series:
      - series: n8n_vitals_report_timestamp_seconds{job="prod", instance="a:10678"}
        values: 1+30x60
      - series: n8n_vitals_queue_oldest_job_age_seconds{job="prod", instance="a:10678", queue="jobs"}
        values: 0x4 0+30x15 0x20
      - series: n8n_vitals_queue_wait_limit_ratio{job="prod", instance="a:10678", queue="jobs"}
        values: 0x4 0+0.05x15 0x20
      - series: n8n_vitals_queue_backlog_expected{job="prod", instance="a:10678", queue="jobs"}
        values: 0x60
      - series: n8n_vitals_queue_arrivals_total{job="prod", instance="a:10678", queue="jobs"}
        values: 0+30x4 1650+30x36
      - series: n8n_vitals_queue_departures_total{job="prod", instance="a:10678", queue="jobs"}
        values: 0+30x4 150+130x15 2130+30x20
    alert_rule_test:
      - {eval_time: 5m, alertname: N8nBacklogGrowing, exp_alerts: []}
      - {eval_time: 7m, alertname: N8nBacklogGrowing, exp_alerts: []}
      - {eval_time: 8m, alertname: N8nBacklogGrowing, exp_alerts: []}
      - {eval_time: 9m30s, alertname: N8nBacklogGrowing, exp_alerts: []}
      - {eval_time: 12m, alertname: N8nBacklogGrowing, exp_alerts: []}
      - {eval_time: 9m30s, alertname: N8nOldestJobTooOld, exp_alerts: []}

  - name: growth far under a workflow's own limit is quiet
    interval: 30s
    input_series:
      - series: n8n_vitals_report_timestamp_seconds{job="prod", instance="a:10678"}
        values: 1+30x60
      - series: n8n_vitals_queue_oldest_job_age_seconds{job="prod", instance="a:10678", queue="jobs"}
        values: 0+30x60
      - series: n8n_vitals_queue_wait_limit_ratio{job="prod", instance="a:10678", queue="jobs"}
        values: 0+0.001x60
      - series: n8n_vitals_queue_backlog_expected{job="prod", instance="a:10678", queue="jobs"}
        values: 0x60
      - series: n8n_vitals_queue_arrivals_total{job="prod", instance="a:10678", queue="jobs"}
        values: 0+200x60
      - series: n8n_vitals_queue_departures_total{job="prod", instance="a:10678", queue="jobs"}
        values: 0+100x60
    alert_rule_test:
      - {eval_time: 20m, alertname: N8nBacklogGrowing, exp_alerts: []}
      - {eval_time: 20m, alertname: N8nOldestJobTooOld, exp_alerts: []}

  - name: a long wait that no longer rises is not growth
    interval: 30s
    input_series:
      - series: n8n_vitals_report_timestamp_seconds{job="prod", instance="a:10678"}
        values: 1+30x60
      - series: n8n_vitals_queue_oldest_job_age_seconds{job="prod", instance="a:10678", queue="jobs"}
        values: 60x60
      - series: n8n_vitals_queue_wait_limit_ratio{job="prod", instance="a:10678", queue="jobs"}
        values: 0.5x60
      - series: n8n_vitals_queue_backlog_expected{job="prod", instance="a:10678", queue="jobs"}
        values: 0x60
      - series: n8n_vitals_queue_arrivals_total{job="prod", instance="a:10678", queue="jobs"}
        values: 0+110x60
      - series: n8n_vitals_queue_departures_total{job="prod", instance="a:10678", queue="jobs"}
        values: 0+100x60
    alert_rule_test:
      - {eval_time: 15m, alertname: N8nBacklogGrowing, exp_alerts: []}

  - name: a counter reset does not look like growth
    interval: 30s
    input_series:
      - series: n8n_vitals_report_timestamp_seconds{job="prod", instance="a:10678"}
        values: 1+30x60
      - series: n8n_vitals_queue_oldest_job_age_seconds{job="prod", instance="a:10678", queue="jobs"}
        values: 20+1x60
      - series: n8n_vitals_queue_wait_limit_ratio{job="prod", instance="a:10678", queue="jobs"}
        values: 0.2+0.005x60
      - series: n8n_vitals_queue_backlog_expected{job="prod", instance="a:10678", queue="jobs"}
        values: 0x60
      - series: n8n_vitals_queue_arrivals_total{job="prod", instance="a:10678", queue="jobs"}
        values: 9000+100x9 0+100x50
      - series: n8n_vitals_queue_departures_total{job="prod", instance="a:10678", queue="jobs"}
        values: 90000+110x9 0+110x50
    alert_rule_test:
      - {eval_time: 6m, alertname: N8nBacklogGrowing, exp_alerts: []}
      - {eval_time: 10m30s, alertname: N8nBacklogGrowing, exp_alerts: []}
      - {eval_time: 15m, alertname: N8nBacklogGrowing, exp_alerts: []}

  - name: growth keeps firing through a counter reset
    interval: 30s
    input_series:
      - series: n8n_vitals_report_timestamp_seconds{job="prod", instance="a:10678"}
        values: 1+30x60
      - series: n8n_vitals_queue_oldest_job_age_seconds{job="prod", instance="a:10678", queue="jobs"}
        values: 0+3x60
      - series: n8n_vitals_queue_wait_limit_ratio{job="prod", instance="a:10678", queue="jobs"}
        values: 0+0.025x60
      - series: n8n_vitals_queue_backlog_expected{job="prod", instance="a:10678", queue="jobs"}
        values: 0x60
      - series: n8n_vitals_queue_arrivals_total{job="prod", instance="a:10678", queue="jobs"}
        values: 0+110x19 110+110x40
      - series: n8n_vitals_queue_departures_total{job="prod", instance="a:10678", queue="jobs"}
        values: 0+100x19 100+100x40
    alert_rule_test:
      - eval_time: 11m
        alertname: N8nBacklogGrowing
        exp_alerts:
          - exp_labels: {job: prod, queue: jobs, severity: warning, kind: backlog}
            exp_annotations:
              summary: n8n's backlog keeps growing
              description: >-
                The oldest job in queue jobs has waited 1m 6s. The cause is not known. Do not add workers before it is: when a downstream service or the database is the limit, they make it worse.
              runbook_url: http://a:10678/runbooks/backlog_growing
              dashboard_url: http://a:10678/

  - name: missed scrapes of a healthy queue are quiet
    interval: 30s
    input_series:
      - series: n8n_vitals_report_timestamp_seconds{job="prod", instance="a:10678"}
        values: 1+30x60
      - series: n8n_vitals_queue_oldest_job_age_seconds{job="prod", instance="a:10678", queue="jobs"}
        values: 0x9 stale _x3 0x40
      - series: n8n_vitals_queue_wait_limit_ratio{job="prod", instance="a:10678", queue="jobs"}
        values: 0x9 stale _x3 0x40
      - series: n8n_vitals_queue_backlog_expected{job="prod", instance="a:10678", queue="jobs"}
        values: 0x60
      - series: n8n_vitals_queue_arrivals_total{job="prod", instance="a:10678", queue="jobs"}
        values: 0+100x9 stale _x3 1400+100x40
      - series: n8n_vitals_queue_departures_total{job="prod", instance="a:10678", queue="jobs"}
        values: 0+100x9 stale _x3 1400+100x40
    alert_rule_test:
      - {eval_time: 6m, alertname: N8nBacklogGrowing, exp_alerts: []}
      - {eval_time: 7m30s, alertname: N8nBacklogGrowing, exp_alerts: []}
      - {eval_time: 13m, alertname: N8nBacklogGrowing, exp_alerts: []}
      - {eval_time: 6m, alertname: N8nOldestJobTooOld, exp_alerts: []}
      - {eval_time: 7m30s, alertname: N8nOldestJobTooOld, exp_alerts: []}

  - name: a missed scrape neither ends an alert nor loses its cause
    interval: 30s
    input_series:
      - series: n8n_vitals_report_timestamp_seconds{job="prod", instance="a:10678"}
        values: 1+30x19 stale 631+30x20
      - series: n8n_vitals_queue_oldest_job_age_seconds{job="prod", instance="a:10678", queue="jobs"}
        values: 0+15x19 stale 315+15x20
      - series: n8n_vitals_queue_wait_limit_ratio{job="prod", instance="a:10678", queue="jobs"}
        values: 0+0.125x19 stale 2.625+0.125x20
      - series: n8n_vitals_queue_backlog_expected{job="prod", instance="a:10678", queue="jobs"}
        values: 0x19 stale 0x20
      - series: n8n_vitals_queue_arrivals_total{job="prod", instance="a:10678", queue="jobs"}
        values: 0+200x19 stale 4200+200x20
      - series: n8n_vitals_queue_departures_total{job="prod", instance="a:10678", queue="jobs"}
        values: 0+100x19 stale 2100+100x20
      - series: n8n_vitals_cause_info{job="prod", instance="a:10678", finding="downstream_slow", title="A downstream service is slow", avoid="Do not add workers.", workflow_name="inventory-sync", node_name="Call warehouse", host="warehouse.example.com"}
        values: 1x19 stale 1x20
    alert_rule_test:
      - eval_time: 10m
        alertname: N8nBacklogGrowing
        exp_alerts:
          - exp_labels: {job: prod, queue: jobs, severity: warning, kind: backlog}
            exp_annotations:
              summary: n8n's backlog keeps growing
              description: >-
                The oldest job in queue jobs has waited 4m 45s. Cause: A downstream service is slow; workflow inventory-sync; node Call warehouse; host warehouse.example.com. Do not add workers.
              runbook_url: http://a:10678/runbooks/downstream_slow
              dashboard_url: http://a:10678/
      - eval_time: 10m
        alertname: N8nOldestJobTooOld
        exp_alerts:
          - exp_labels: {job: prod, queue: jobs, severity: critical, kind: backlog}
            exp_annotations:
              summary: n8n keeps jobs waiting past their limit
              description: >-
                The oldest job in queue jobs has waited 4m 45s. Cause: A downstream service is slow; workflow inventory-sync; node Call warehouse; host warehouse.example.com. Do not add workers.
              runbook_url: http://a:10678/runbooks/downstream_slow
              dashboard_url: http://a:10678/

  - name: a wait past the limit pages, and resolves as soon as it is over
    interval: 30s
    input_series:
      - series: n8n_vitals_report_timestamp_seconds{job="prod", instance="a:10678"}
        values: 1+30x60
      - series: n8n_vitals_queue_oldest_job_age_seconds{job="prod", instance="a:10678", queue="jobs"}
        values: 0+30x19 0x10
      - series: n8n_vitals_queue_wait_limit_ratio{job="prod", instance="a:10678", queue="jobs"}
        values: 0+0.25x19 0x10
      - series: n8n_vitals_queue_backlog_expected{job="prod", instance="a:10678", queue="jobs"}
        values: 0x60
    alert_rule_test:
      - {eval_time: 3m, alertname: N8nOldestJobTooOld, exp_alerts: []}
      - eval_time: 4m
        alertname: N8nOldestJobTooOld
        exp_alerts:
          - exp_labels: {job: prod, queue: jobs, severity: critical, kind: backlog}
            exp_annotations:
              summary: n8n keeps jobs waiting past their limit
              description: >-
                The oldest job in queue jobs has waited 4m 0s. The cause is not known. Do not add workers before it is: when a downstream service or the database is the limit, they make it worse.
              runbook_url: http://a:10678/runbooks/backlog_growing
              dashboard_url: http://a:10678/
      - {eval_time: 10m, alertname: N8nOldestJobTooOld, exp_alerts: []}

  - name: a workflow's shorter limit pages sooner
    interval: 30s
    input_series:
      - series: n8n_vitals_report_timestamp_seconds{job="prod", instance="a:10678"}
        values: 1+30x60
      - series: n8n_vitals_queue_oldest_job_age_seconds{job="prod", instance="a:10678", queue="jobs"}
        values: 20x20
      - series: n8n_vitals_queue_wait_limit_ratio{job="prod", instance="a:10678", queue="jobs"}
        values: 2x20
      - series: n8n_vitals_queue_backlog_expected{job="prod", instance="a:10678", queue="jobs"}
        values: 0x60
    alert_rule_test:
      - eval_time: 2m
        alertname: N8nOldestJobTooOld
        exp_alerts:
          - exp_labels: {job: prod, queue: jobs, severity: critical, kind: backlog}
            exp_annotations:
              summary: n8n keeps jobs waiting past their limit
              description: >-
                The oldest job in queue jobs has waited 20s. The cause is not known. Do not add workers before it is: when a downstream service or the database is the limit, they make it worse.
              runbook_url: http://a:10678/runbooks/backlog_growing
              dashboard_url: http://a:10678/

  - name: an expected or muted backlog is quiet until its window ends
    interval: 30s
    input_series:
      - series: n8n_vitals_report_timestamp_seconds{job="prod", instance="a:10678"}
        values: 1+30x60
      - series: n8n_vitals_queue_oldest_job_age_seconds{job="prod", instance="a:10678", queue="jobs"}
        values: 0+30x60
      - series: n8n_vitals_queue_wait_limit_ratio{job="prod", instance="a:10678", queue="jobs"}
        values: 0+0.25x60
      - series: n8n_vitals_queue_backlog_expected{job="prod", instance="a:10678", queue="jobs"}
        values: 1x29 0x30
      - series: n8n_vitals_queue_arrivals_total{job="prod", instance="a:10678", queue="jobs"}
        values: 0+200x60
      - series: n8n_vitals_queue_departures_total{job="prod", instance="a:10678", queue="jobs"}
        values: 0+100x60
    alert_rule_test:
      - {eval_time: 14m, alertname: N8nBacklogGrowing, exp_alerts: []}
      - {eval_time: 14m, alertname: N8nOldestJobTooOld, exp_alerts: []}
      - eval_time: 17m
        alertname: N8nOldestJobTooOld
        exp_alerts:
          - exp_labels: {job: prod, queue: jobs, severity: critical, kind: backlog}
            exp_annotations:
              summary: n8n keeps jobs waiting past their limit
              description: >-
                The oldest job in queue jobs has waited 17m 0s. The cause is not known. Do not add workers before it is: when a downstream service or the database is the limit, they make it worse.
              runbook_url: http://a:10678/runbooks/backlog_growing
              dashboard_url: http://a:10678/

  - name: a new cause changes the text without restarting the alert
    interval: 30s
    input_series:
      - series: n8n_vitals_report_timestamp_seconds{job="prod", instance="a:10678"}
        values: 1+30x60
      - series: n8n_vitals_queue_oldest_job_age_seconds{job="prod", instance="a:10678", queue="jobs"}
        values: 300x20
      - series: n8n_vitals_queue_wait_limit_ratio{job="prod", instance="a:10678", queue="jobs"}
        values: 2.5x20
      - series: n8n_vitals_queue_backlog_expected{job="prod", instance="a:10678", queue="jobs"}
        values: 0x60
      - series: n8n_vitals_cause_info{job="prod", instance="a:10678", finding="downstream_slow", title="A downstream service is slow", avoid="Do not add workers.", workflow_name="inventory-sync", node_name="Call warehouse", host="warehouse.example.com"}
        values: 1x9 stale
      - series: n8n_vitals_cause_info{job="prod", instance="a:10678", finding="capacity_exhausted", title="There are too few slots", workflow_name="invoice-render"}
        values: _x10 1x10
    alert_rule_test:
      - eval_time: 5m
        alertname: N8nOldestJobTooOld
        exp_alerts:
          - exp_labels: {job: prod, queue: jobs, severity: critical, kind: backlog}
            exp_annotations:
              summary: n8n keeps jobs waiting past their limit
              description: >-
                The oldest job in queue jobs has waited 5m 0s. Cause: There are too few slots; workflow invoice-render.
              runbook_url: http://a:10678/runbooks/capacity_exhausted
              dashboard_url: http://a:10678/

  - name: two replicas alert once
    interval: 30s
    input_series:
      - series: n8n_vitals_report_timestamp_seconds{job="prod", instance="a:10678"}
        values: 1+30x60
      - series: n8n_vitals_queue_oldest_job_age_seconds{job="prod", instance="a:10678", queue="jobs"}
        values: 0+3x60
      - series: n8n_vitals_queue_wait_limit_ratio{job="prod", instance="a:10678", queue="jobs"}
        values: 0+0.025x60
      - series: n8n_vitals_queue_backlog_expected{job="prod", instance="a:10678", queue="jobs"}
        values: 0x60
      - series: n8n_vitals_queue_arrivals_total{job="prod", instance="a:10678", queue="jobs"}
        values: 0+110x60
      - series: n8n_vitals_queue_departures_total{job="prod", instance="a:10678", queue="jobs"}
        values: 0+100x60
      - series: n8n_vitals_report_timestamp_seconds{job="prod", instance="b:10678"}
        values: 1+30x60
      - series: n8n_vitals_queue_oldest_job_age_seconds{job="prod", instance="b:10678", queue="jobs"}
        values: 0+3x60
      - series: n8n_vitals_queue_wait_limit_ratio{job="prod", instance="b:10678", queue="jobs"}
        values: 0+0.025x60
      - series: n8n_vitals_queue_backlog_expected{job="prod", instance="b:10678", queue="jobs"}
        values: 0x60
      - series: n8n_vitals_queue_arrivals_total{job="prod", instance="b:10678", queue="jobs"}
        values: 0+110x60
      - series: n8n_vitals_queue_departures_total{job="prod", instance="b:10678", queue="jobs"}
        values: 0+100x60
      - series: n8n_vitals_cause_info{job="prod", instance="a:10678", finding="capacity_exhausted", title="There are too few slots", workflow_name="invoice-render"}
        values: 1x60
      - series: n8n_vitals_cause_info{job="prod", instance="b:10678", finding="capacity_exhausted", title="There are too few slots", workflow_name="invoice-render"}
        values: 1x60
    alert_rule_test:
      - eval_time: 25m
        alertname: N8nBacklogGrowing
        exp_alerts:
          - exp_labels: {job: prod, queue: jobs, severity: warning, kind: backlog}
            exp_annotations:
              summary: n8n's backlog keeps growing
              description: >-
                The oldest job in queue jobs has waited 2m 30s. Cause: There are too few slots; workflow invoice-render.
              runbook_url: http://a:10678/runbooks/capacity_exhausted
              dashboard_url: http://a:10678/
      - eval_time: 25m
        alertname: N8nOldestJobTooOld
        exp_alerts:
          - exp_labels: {job: prod, queue: jobs, severity: critical, kind: backlog}
            exp_annotations:
              summary: n8n keeps jobs waiting past their limit
              description: >-
                The oldest job in queue jobs has waited 2m 30s. Cause: There are too few slots; workflow invoice-render.
              runbook_url: http://a:10678/runbooks/capacity_exhausted
              dashboard_url: http://a:10678/

  - name: deployments keep their own causes and links
    interval: 30s
    input_series:
      - series: n8n_vitals_report_timestamp_seconds{job="prod", instance="a:10678"}
        values: 1+30x60
      - series: n8n_vitals_queue_oldest_job_age_seconds{job="prod", instance="a:10678", queue="jobs"}
        values: 300x20
      - series: n8n_vitals_queue_wait_limit_ratio{job="prod", instance="a:10678", queue="jobs"}
        values: 2.5x20
      - series: n8n_vitals_queue_backlog_expected{job="prod", instance="a:10678", queue="jobs"}
        values: 0x60
      - series: n8n_vitals_cause_info{job="prod", instance="a:10678", finding="downstream_slow", title="A downstream service is slow", avoid="Do not add workers.", workflow_name="inventory-sync", node_name="Call warehouse", host="warehouse.example.com"}
        values: 1x20
      - series: n8n_vitals_dashboard_info{job="prod", instance="a:10678", url="https://ops.example.com/vitals"}
        values: 1x20
      - series: n8n_vitals_report_timestamp_seconds{job="staging", instance="b:10678"}
        values: 1+30x60
      - series: n8n_vitals_queue_oldest_job_age_seconds{job="staging", instance="b:10678", queue="jobs"}
        values: 180x20
      - series: n8n_vitals_queue_wait_limit_ratio{job="staging", instance="b:10678", queue="jobs"}
        values: 1.5x20
      - series: n8n_vitals_queue_backlog_expected{job="staging", instance="b:10678", queue="jobs"}
        values: 0x60
      - series: n8n_vitals_cause_info{job="staging", instance="b:10678", finding="capacity_exhausted", title="There are too few slots", workflow_name="invoice-render"}
        values: 1x20
      - series: n8n_vitals_report_timestamp_seconds{job="dev", instance="c:10678"}
        values: 1+30x60
      - series: n8n_vitals_queue_oldest_job_age_seconds{job="dev", instance="c:10678", queue="jobs"}
        values: 0x20
      - series: n8n_vitals_queue_wait_limit_ratio{job="dev", instance="c:10678", queue="jobs"}
        values: 0x20
      - series: n8n_vitals_queue_backlog_expected{job="dev", instance="c:10678", queue="jobs"}
        values: 0x60
    alert_rule_test:
      - eval_time: 5m
        alertname: N8nOldestJobTooOld
        exp_alerts:
          - exp_labels: {job: prod, queue: jobs, severity: critical, kind: backlog}
            exp_annotations:
              summary: n8n keeps jobs waiting past their limit
              description: >-
                The oldest job in queue jobs has waited 5m 0s. Cause: A downstream service is slow; workflow inventory-sync; node Call warehouse; host warehouse.example.com. Do not add workers.
              runbook_url: https://ops.example.com/vitals/runbooks/downstream_slow
              dashboard_url: https://ops.example.com/vitals/
          - exp_labels: {job: staging, queue: jobs, severity: critical, kind: backlog}
            exp_annotations:
              summary: n8n keeps jobs waiting past their limit
              description: >-
                The oldest job in queue jobs has waited 3m 0s. Cause: There are too few slots; workflow invoice-render.
              runbook_url: http://b:10678/runbooks/capacity_exhausted
              dashboard_url: http://b:10678/

  - name: a backlog that stands below the limit warns while its finding is open
    interval: 1m
    input_series:
      - series: n8n_vitals_report_timestamp_seconds{job="prod", instance="a:10678"}
        values: 1+60x20
      - series: n8n_vitals_queue_oldest_job_age_seconds{job="prod", instance="a:10678", queue="jobs"}
        values: 60x20
      - series: n8n_vitals_queue_oldest_job_age_seconds{job="prod", instance="a:10678", queue="jobs-idle"}
        values: 0x20
      - series: n8n_vitals_queue_oldest_job_age_seconds{job="prod", instance="a:10678", queue="jobs-nightly"}
        values: 900x20
      - series: n8n_vitals_queue_backlog_expected{job="prod", instance="a:10678", queue="jobs-nightly"}
        values: 1x20
      - series: n8n_vitals_finding_severity{job="prod", instance="a:10678", finding="backlog_growing"}
        values: 2x12 0x7
      - series: n8n_vitals_cause_info{job="prod", instance="a:10678", finding="capacity_exhausted", title="There are too few slots", workflow_name="invoice-render"}
        values: 1x12
    alert_rule_test:
      - {eval_time: 9m, alertname: N8nBacklogNotDraining, exp_alerts: []}
      - eval_time: 11m
        alertname: N8nBacklogNotDraining
        exp_alerts:
          - exp_labels: {job: prod, queue: jobs, severity: warning, kind: backlog}
            exp_annotations:
              summary: n8n's backlog does not drain
              description: >-
                The oldest job in queue jobs has waited 1m 0s. Cause: There are too few slots; workflow invoice-render.
              runbook_url: http://a:10678/runbooks/capacity_exhausted
              dashboard_url: http://a:10678/
      - {eval_time: 14m, alertname: N8nBacklogNotDraining, exp_alerts: []}
