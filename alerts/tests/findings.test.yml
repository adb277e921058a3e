rule_files: [../n8n-vitals.rules.yml]
evaluation_interval: 15s

tests:
  - name: N8nNothingConsuming is quiet for info, warns, pages when critical, and resolves
    interval: 1m
    input_series:
      - series: n8n_vitals_report_timestamp_seconds{job="prod", instance="a:10678"}
        values: 1+60x30
      - series: n8n_vitals_finding_severity{job="prod", instance="a:10678", finding="no_workers"}
        values: 0 1 2x3 3 0
      - series: n8n_vitals_finding_info{job="prod", instance="a:10678", finding="no_workers", severity="warning", muted="false", title="No worker is connected"}
        values: _ _ 1x4 stale
    alert_rule_test:
      - {eval_time: 3m30s, alertname: N8nNothingConsuming, exp_alerts: []}
      - eval_time: 5m
        alertname: N8nNothingConsuming
        exp_alerts:
          - exp_labels: {job: prod, finding: no_workers, severity: warning, kind: cause}
            exp_annotations: &N8nNothingConsuming
              summary: Nothing takes jobs from n8n's queue
              description: No worker is connected.
              runbook_url: http://a:10678/runbooks/no_workers
              dashboard_url: http://a:10678/
      - eval_time: 6m
        alertname: N8nNothingConsuming
        exp_alerts:
          - exp_labels: {job: prod, finding: no_workers, severity: warning, kind: cause}
            exp_annotations: *N8nNothingConsuming
          - exp_labels: {job: prod, finding: no_workers, severity: critical, kind: cause}
            exp_annotations: *N8nNothingConsuming
      - {eval_time: 7m, alertname: N8nNothingConsuming, exp_alerts: []}

  - name: N8nServerUnreachable is quiet for info, warns, pages when critical, and resolves
    interval: 1m
    input_series:
      - series: n8n_vitals_report_timestamp_seconds{job="prod", instance="a:10678"}
        values: 1+60x30
      - series: n8n_vitals_finding_severity{job="prod", instance="a:10678", finding="redis_unreachable"}
        values: 0 1 2x3 3 0
      - series: n8n_vitals_finding_info{job="prod", instance="a:10678", finding="redis_unreachable", severity="warning", muted="false", title="Redis does not answer"}
        values: _ _ 1x4 stale
    alert_rule_test:
      - {eval_time: 3m30s, alertname: N8nServerUnreachable, exp_alerts: []}
      - eval_time: 5m
        alertname: N8nServerUnreachable
        exp_alerts:
          - exp_labels: {job: prod, finding: redis_unreachable, severity: warning, kind: cause}
            exp_annotations: &N8nServerUnreachable
              summary: n8n's Redis or PostgreSQL does not answer
              description: Redis does not answer.
              runbook_url: http://a:10678/runbooks/redis_unreachable
              dashboard_url: http://a:10678/
      - eval_time: 6m
        alertname: N8nServerUnreachable
        exp_alerts:
          - exp_labels: {job: prod, finding: redis_unreachable, severity: warning, kind: cause}
            exp_annotations: *N8nServerUnreachable
          - exp_labels: {job: prod, finding: redis_unreachable, severity: critical, kind: cause}
            exp_annotations: *N8nServerUnreachable
      - {eval_time: 7m, alertname: N8nServerUnreachable, exp_alerts: []}

  - name: N8nDatabaseLockOrLeak is quiet for info, warns, pages when critical, and resolves
    interval: 1m
    input_series:
      - series: n8n_vitals_report_timestamp_seconds{job="prod", instance="a:10678"}
        values: 1+60x30
      - series: n8n_vitals_finding_severity{job="prod", instance="a:10678", finding="lock_contention"}
        values: 0 1 2x3 3 0
      - series: n8n_vitals_finding_info{job="prod", instance="a:10678", finding="lock_contention", severity="warning", muted="false", title="n8n waits on a database lock"}
        values: _ _ 1x4 stale
    alert_rule_test:
      - {eval_time: 3m30s, alertname: N8nDatabaseLockOrLeak, exp_alerts: []}
      - eval_time: 5m
        alertname: N8nDatabaseLockOrLeak
        exp_alerts:
          - exp_labels: {job: prod, finding: lock_contention, severity: warning, kind: cause}
            exp_annotations: &N8nDatabaseLockOrLeak
              summary: A lock or an open transaction is in n8n's way
              description: n8n waits on a database lock.
              runbook_url: http://a:10678/runbooks/lock_contention
              dashboard_url: http://a:10678/
      - eval_time: 6m
        alertname: N8nDatabaseLockOrLeak
        exp_alerts:
          - exp_labels: {job: prod, finding: lock_contention, severity: warning, kind: cause}
            exp_annotations: *N8nDatabaseLockOrLeak
          - exp_labels: {job: prod, finding: lock_contention, severity: critical, kind: cause}
            exp_annotations: *N8nDatabaseLockOrLeak
      - {eval_time: 7m, alertname: N8nDatabaseLockOrLeak, exp_alerts: []}

  - name: N8nServerConnectionsExhausted is quiet for info, warns, pages when critical, and resolves
    interval: 1m
    input_series:
      - series: n8n_vitals_report_timestamp_seconds{job="prod", instance="a:10678"}
        values: 1+60x30
      - series: n8n_vitals_finding_severity{job="prod", instance="a:10678", finding="server_connections_exhausted"}
        values: 0 1 2x3 3 0
      - series: n8n_vitals_finding_info{job="prod", instance="a:10678", finding="server_connections_exhausted", severity="warning", muted="false", title="PostgreSQL is out of connections"}
        values: _ _ 1x4 stale
    alert_rule_test:
      - {eval_time: 3m30s, alertname: N8nServerConnectionsExhausted, exp_alerts: []}
      - eval_time: 5m
        alertname: N8nServerConnectionsExhausted
        exp_alerts:
          - exp_labels: {job: prod, finding: server_connections_exhausted, severity: warning, kind: cause}
            exp_annotations: &N8nServerConnectionsExhausted
              summary: n8n's PostgreSQL is running out of connections
              description: PostgreSQL is out of connections.
              runbook_url: http://a:10678/runbooks/server_connections_exhausted
              dashboard_url: http://a:10678/
      - eval_time: 6m
        alertname: N8nServerConnectionsExhausted
        exp_alerts:
          - exp_labels: {job: prod, finding: server_connections_exhausted, severity: warning, kind: cause}
            exp_annotations: *N8nServerConnectionsExhausted
          - exp_labels: {job: prod, finding: server_connections_exhausted, severity: critical, kind: cause}
            exp_annotations: *N8nServerConnectionsExhausted
      - {eval_time: 7m, alertname: N8nServerConnectionsExhausted, exp_alerts: []}

  - name: N8nPoolExhausted is quiet for info, warns, pages when critical, and resolves
    interval: 1m
    input_series:
      - series: n8n_vitals_report_timestamp_seconds{job="prod", instance="a:10678"}
        values: 1+60x30
      - series: n8n_vitals_finding_severity{job="prod", instance="a:10678", finding="pool_exhausted"}
        values: 0 1 2x3 3 0
      - series: n8n_vitals_finding_info{job="prod", instance="a:10678", finding="pool_exhausted", severity="warning", muted="false", title="n8n's connection pool is exhausted"}
        values: _ _ 1x4 stale
    alert_rule_test:
      - {eval_time: 3m30s, alertname: N8nPoolExhausted, exp_alerts: []}
      - eval_time: 5m
        alertname: N8nPoolExhausted
        exp_alerts:
          - exp_labels: {job: prod, finding: pool_exhausted, severity: warning, kind: cause}
            exp_annotations: &N8nPoolExhausted
              summary: n8n's queries wait for a pooled connection
              description: n8n's connection pool is exhausted.
              runbook_url: http://a:10678/runbooks/pool_exhausted
              dashboard_url: http://a:10678/
      - eval_time: 6m
        alertname: N8nPoolExhausted
        exp_alerts:
          - exp_labels: {job: prod, finding: pool_exhausted, severity: warning, kind: cause}
            exp_annotations: *N8nPoolExhausted
          - exp_labels: {job: prod, finding: pool_exhausted, severity: critical, kind: cause}
            exp_annotations: *N8nPoolExhausted
      - {eval_time: 7m, alertname: N8nPoolExhausted, exp_alerts: []}

  - name: N8nDatabaseDisconnected is quiet for info, warns, pages when critical, and resolves
    interval: 1m
    input_series:
      - series: n8n_vitals_report_timestamp_seconds{job="prod", instance="a:10678"}
        values: 1+60x30
      - series: n8n_vitals_finding_severity{job="prod", instance="a:10678", finding="n8n_disconnected"}
        values: 0 1 2x3 3 0
      - series: n8n_vitals_finding_info{job="prod", instance="a:10678", finding="n8n_disconnected", severity="warning", muted="false", title="n8n is no longer connected to its database"}
        values: _ _ 1x4 stale
    alert_rule_test:
      - {eval_time: 3m30s, alertname: N8nDatabaseDisconnected, exp_alerts: []}
      - eval_time: 5m
        alertname: N8nDatabaseDisconnected
        exp_alerts:
          - exp_labels: {job: prod, finding: n8n_disconnected, severity: warning, kind: cause}
            exp_annotations: &N8nDatabaseDisconnected
              summary: An n8n process is no longer connected to its database
              description: n8n is no longer connected to its database.
              runbook_url: http://a:10678/runbooks/n8n_disconnected
              dashboard_url: http://a:10678/
      - eval_time: 6m
        alertname: N8nDatabaseDisconnected
        exp_alerts:
          - exp_labels: {job: prod, finding: n8n_disconnected, severity: warning, kind: cause}
            exp_annotations: *N8nDatabaseDisconnected
          - exp_labels: {job: prod, finding: n8n_disconnected, severity: critical, kind: cause}
            exp_annotations: *N8nDatabaseDisconnected
      - {eval_time: 7m, alertname: N8nDatabaseDisconnected, exp_alerts: []}

  - name: N8nDownstreamTrouble is quiet for info, warns, pages when critical, and resolves
    interval: 1m
    input_series:
      - series: n8n_vitals_report_timestamp_seconds{job="prod", instance="a:10678"}
        values: 1+60x30
      - series: n8n_vitals_finding_severity{job="prod", instance="a:10678", finding="downstream_throttling"}
        values: 0 1 2x3 3 0
      - series: n8n_vitals_finding_info{job="prod", instance="a:10678", finding="downstream_throttling", severity="warning", muted="false", title="A downstream service is throttling"}
        values: _ _ 1x4 stale
    alert_rule_test:
      - {eval_time: 3m30s, alertname: N8nDownstreamTrouble, exp_alerts: []}
      - eval_time: 5m
        alertname: N8nDownstreamTrouble
        exp_alerts:
          - exp_labels: {job: prod, finding: downstream_throttling, severity: warning, kind: cause}
            exp_annotations: &N8nDownstreamTrouble
              summary: A service that n8n calls is throttling, failing or slow
              description: A downstream service is throttling.
              runbook_url: http://a:10678/runbooks/downstream_throttling
              dashboard_url: http://a:10678/
      - eval_time: 6m
        alertname: N8nDownstreamTrouble
        exp_alerts:
          - exp_labels: {job: prod, finding: downstream_throttling, severity: warning, kind: cause}
            exp_annotations: *N8nDownstreamTrouble
          - exp_labels: {job: prod, finding: downstream_throttling, severity: critical, kind: cause}
            exp_annotations: *N8nDownstreamTrouble
      - {eval_time: 7m, alertname: N8nDownstreamTrouble, exp_alerts: []}

  - name: N8nWorkersSaturated is quiet for info, warns, pages when critical, and resolves
    interval: 1m
    input_series:
      - series: n8n_vitals_report_timestamp_seconds{job="prod", instance="a:10678"}
        values: 1+60x30
      - series: n8n_vitals_finding_severity{job="prod", instance="a:10678", finding="slots_hung"}
        values: 0 1 2x3 3 0
      - series: n8n_vitals_finding_info{job="prod", instance="a:10678", finding="slots_hung", severity="warning", muted="false", title="Hung executions hold the slots"}
        values: _ _ 1x4 stale
    alert_rule_test:
      - {eval_time: 3m30s, alertname: N8nWorkersSaturated, exp_alerts: []}
      - eval_time: 5m
        alertname: N8nWorkersSaturated
        exp_alerts:
          - exp_labels: {job: prod, finding: slots_hung, severity: warning, kind: cause}
            exp_annotations: &N8nWorkersSaturated
              summary: n8n has no slot to spare
              description: Hung executions hold the slots.
              runbook_url: http://a:10678/runbooks/slots_hung
              dashboard_url: http://a:10678/
      - eval_time: 6m
        alertname: N8nWorkersSaturated
        exp_alerts:
          - exp_labels: {job: prod, finding: slots_hung, severity: warning, kind: cause}
            exp_annotations: *N8nWorkersSaturated
          - exp_labels: {job: prod, finding: slots_hung, severity: critical, kind: cause}
            exp_annotations: *N8nWorkersSaturated
      - {eval_time: 7m, alertname: N8nWorkersSaturated, exp_alerts: []}

  - name: N8nMainNotWorking is quiet for info, warns, pages when critical, and resolves
    interval: 1m
    input_series:
      - series: n8n_vitals_report_timestamp_seconds{job="prod", instance="a:10678"}
        values: 1+60x30
      - series: n8n_vitals_finding_severity{job="prod", instance="a:10678", finding="main_down"}
        values: 0 1 2x3 3 0
      - series: n8n_vitals_finding_info{job="prod", instance="a:10678", finding="main_down", severity="warning", muted="false", title="Main is down or does not answer"}
        values: _ _ 1x4 stale
    alert_rule_test:
      - {eval_time: 3m30s, alertname: N8nMainNotWorking, exp_alerts: []}
      - eval_time: 5m
        alertname: N8nMainNotWorking
        exp_alerts:
          - exp_labels: {job: prod, finding: main_down, severity: warning}
            exp_annotations: &N8nMainNotWorking
              summary: n8n's main is not doing its work
              description: Main is down or does not answer.
              runbook_url: http://a:10678/runbooks/main_down
              dashboard_url: http://a:10678/
      - eval_time: 6m
        alertname: N8nMainNotWorking
        exp_alerts:
          - exp_labels: {job: prod, finding: main_down, severity: warning}
            exp_annotations: *N8nMainNotWorking
          - exp_labels: {job: prod, finding: main_down, severity: critical}
            exp_annotations: *N8nMainNotWorking
      - {eval_time: 7m, alertname: N8nMainNotWorking, exp_alerts: []}

  - name: N8nProcessUnstable is quiet for info, warns, pages when critical, and resolves
    interval: 1m
    input_series:
      - series: n8n_vitals_report_timestamp_seconds{job="prod", instance="a:10678"}
        values: 1+60x30
      - series: n8n_vitals_finding_severity{job="prod", instance="a:10678", finding="process_restarting"}
        values: 0 1 2x3 3 0
      - series: n8n_vitals_finding_info{job="prod", instance="a:10678", finding="process_restarting", severity="warning", muted="false", title="An n8n process keeps restarting", role="main"}
        values: _ _ 1x4 stale
    alert_rule_test:
      - {eval_time: 3m30s, alertname: N8nProcessUnstable, exp_alerts: []}
      - eval_time: 5m
        alertname: N8nProcessUnstable
        exp_alerts:
          - exp_labels: {job: prod, finding: process_restarting, severity: warning}
            exp_annotations: &N8nProcessUnstable
              summary: An n8n process keeps restarting or is running out of memory
              description: An n8n process keeps restarting; process main.
              runbook_url: http://a:10678/runbooks/process_restarting
              dashboard_url: http://a:10678/
      - eval_time: 6m
        alertname: N8nProcessUnstable
        exp_alerts:
          - exp_labels: {job: prod, finding: process_restarting, severity: warning}
            exp_annotations: *N8nProcessUnstable
          - exp_labels: {job: prod, finding: process_restarting, severity: critical}
            exp_annotations: *N8nProcessUnstable
      - {eval_time: 7m, alertname: N8nProcessUnstable, exp_alerts: []}

  - name: N8nFleetMismatch is quiet for info, warns, pages when critical, and resolves
    interval: 1m
    input_series:
      - series: n8n_vitals_report_timestamp_seconds{job="prod", instance="a:10678"}
        values: 1+60x30
      - series: n8n_vitals_finding_severity{job="prod", instance="a:10678", finding="fleet_mismatch"}
        values: 0 1 2x3 3 0
      - series: n8n_vitals_finding_info{job="prod", instance="a:10678", finding="fleet_mismatch", severity="warning", muted="false", title="An n8n process does not match the others"}
        values: _ _ 1x4 stale
    alert_rule_test:
      - {eval_time: 3m30s, alertname: N8nFleetMismatch, exp_alerts: []}
      - eval_time: 5m
        alertname: N8nFleetMismatch
        exp_alerts:
          - exp_labels: {job: prod, finding: fleet_mismatch, severity: warning}
            exp_annotations: &N8nFleetMismatch
              summary: An n8n process has settings that do not match the others
              description: An n8n process does not match the others.
              runbook_url: http://a:10678/runbooks/fleet_mismatch
              dashboard_url: http://a:10678/
      - eval_time: 6m
        alertname: N8nFleetMismatch
        exp_alerts:
          - exp_labels: {job: prod, finding: fleet_mismatch, severity: warning}
            exp_annotations: *N8nFleetMismatch
          - exp_labels: {job: prod, finding: fleet_mismatch, severity: critical}
            exp_annotations: *N8nFleetMismatch
      - {eval_time: 7m, alertname: N8nFleetMismatch, exp_alerts: []}

  - name: N8nExecutionsLost is quiet for info, warns, pages when critical, and resolves
    interval: 1m
    input_series:
      - series: n8n_vitals_report_timestamp_seconds{job="prod", instance="a:10678"}
        values: 1+60x30
      - series: n8n_vitals_finding_severity{job="prod", instance="a:10678", finding="enqueue_failing"}
        values: 0 1 2x1 3 0
      - series: n8n_vitals_finding_info{job="prod", instance="a:10678", finding="enqueue_failing", severity="warning", muted="false", title="Executions cannot be queued"}
        values: _ _ 1x2 stale
    alert_rule_test:
      - {eval_time: 1m30s, alertname: N8nExecutionsLost, exp_alerts: []}
      - eval_time: 3m
        alertname: N8nExecutionsLost
        exp_alerts:
          - exp_labels: {job: prod, finding: enqueue_failing, severity: warning}
            exp_annotations: &N8nExecutionsLost
              summary: n8n is losing executions
              description: Executions cannot be queued.
              runbook_url: http://a:10678/runbooks/enqueue_failing
              dashboard_url: http://a:10678/
      - eval_time: 4m
        alertname: N8nExecutionsLost
        exp_alerts:
          - exp_labels: {job: prod, finding: enqueue_failing, severity: warning}
            exp_annotations: *N8nExecutionsLost
          - exp_labels: {job: prod, finding: enqueue_failing, severity: critical}
            exp_annotations: *N8nExecutionsLost
      - {eval_time: 5m, alertname: N8nExecutionsLost, exp_alerts: []}

  - name: N8nWorkflowTrouble is quiet for info, warns, pages when critical, and resolves
    interval: 1m
    input_series:
      - series: n8n_vitals_report_timestamp_seconds{job="prod", instance="a:10678"}
        values: 1+60x30
      - series: n8n_vitals_finding_severity{job="prod", instance="a:10678", finding="workflow_failing"}
        values: 0 1 2x3 3 0
      - series: n8n_vitals_finding_info{job="prod", instance="a:10678", finding="workflow_failing", severity="warning", muted="false", title="A workflow is failing"}
        values: _ _ 1x4 stale
    alert_rule_test:
      - {eval_time: 3m30s, alertname: N8nWorkflowTrouble, exp_alerts: []}
      - eval_time: 5m
        alertname: N8nWorkflowTrouble
        exp_alerts:
          - exp_labels: {job: prod, finding: workflow_failing, severity: warning}
            exp_annotations: &N8nWorkflowTrouble
              summary: An n8n workflow is failing, silent or not doing its work
              description: A workflow is failing.
              runbook_url: http://a:10678/runbooks/workflow_failing
              dashboard_url: http://a:10678/
      - eval_time: 6m
        alertname: N8nWorkflowTrouble
        exp_alerts:
          - exp_labels: {job: prod, finding: workflow_failing, severity: warning}
            exp_annotations: *N8nWorkflowTrouble
          - exp_labels: {job: prod, finding: workflow_failing, severity: critical}
            exp_annotations: *N8nWorkflowTrouble
      - {eval_time: 7m, alertname: N8nWorkflowTrouble, exp_alerts: []}

  - name: N8nWorkflowRunaway is quiet for info, warns, pages when critical, and resolves
    interval: 1m
    input_series:
      - series: n8n_vitals_report_timestamp_seconds{job="prod", instance="a:10678"}
        values: 1+60x30
      - series: n8n_vitals_finding_severity{job="prod", instance="a:10678", finding="workflow_runaway"}
        values: 0 1 2x3 3 0
      - series: n8n_vitals_finding_info{job="prod", instance="a:10678", finding="workflow_runaway", severity="warning", muted="false", title="A workflow is running away"}
        values: _ _ 1x4 stale
    alert_rule_test:
      - {eval_time: 3m30s, alertname: N8nWorkflowRunaway, exp_alerts: []}
      - eval_time: 5m
        alertname: N8nWorkflowRunaway
        exp_alerts:
          - exp_labels: {job: prod, finding: workflow_runaway, severity: warning, kind: cause}
            exp_annotations: &N8nWorkflowRunaway
              summary: An n8n workflow makes its own work
              description: A workflow is running away.
              runbook_url: http://a:10678/runbooks/workflow_runaway
              dashboard_url: http://a:10678/
      - eval_time: 6m
        alertname: N8nWorkflowRunaway
        exp_alerts:
          - exp_labels: {job: prod, finding: workflow_runaway, severity: warning, kind: cause}
            exp_annotations: *N8nWorkflowRunaway
          - exp_labels: {job: prod, finding: workflow_runaway, severity: critical, kind: cause}
            exp_annotations: *N8nWorkflowRunaway
      - {eval_time: 7m, alertname: N8nWorkflowRunaway, exp_alerts: []}

  - name: N8nRedisAtRisk is quiet for info, warns, pages when critical, and resolves
    interval: 1m
    input_series:
      - series: n8n_vitals_report_timestamp_seconds{job="prod", instance="a:10678"}
        values: 1+60x30
      - series: n8n_vitals_finding_severity{job="prod", instance="a:10678", finding="redis_at_risk"}
        values: 0 1 2x3 3 0
      - series: n8n_vitals_finding_info{job="prod", instance="a:10678", finding="redis_at_risk", severity="warning", muted="false", title="Redis may lose or refuse jobs"}
        values: _ _ 1x4 stale
    alert_rule_test:
      - {eval_time: 3m30s, alertname: N8nRedisAtRisk, exp_alerts: []}
      - eval_time: 5m
        alertname: N8nRedisAtRisk
        exp_alerts:
          - exp_labels: {job: prod, finding: redis_at_risk, severity: warning}
            exp_annotations: &N8nRedisAtRisk
              summary: n8n's Redis may lose or refuse jobs
              description: Redis may lose or refuse jobs.
              runbook_url: http://a:10678/runbooks/redis_at_risk
              dashboard_url: http://a:10678/
      - eval_time: 6m
        alertname: N8nRedisAtRisk
        exp_alerts:
          - exp_labels: {job: prod, finding: redis_at_risk, severity: warning}
            exp_annotations: *N8nRedisAtRisk
          - exp_labels: {job: prod, finding: redis_at_risk, severity: critical}
            exp_annotations: *N8nRedisAtRisk
      - {eval_time: 7m, alertname: N8nRedisAtRisk, exp_alerts: []}

  - name: N8nQueueNotFound is quiet for info, warns, pages when critical, and resolves
    interval: 1m
    input_series:
      - series: n8n_vitals_report_timestamp_seconds{job="prod", instance="a:10678"}
        values: 1+60x30
      - series: n8n_vitals_finding_severity{job="prod", instance="a:10678", finding="queue_not_found"}
        values: 0 1 2x6 3 0
      - series: n8n_vitals_finding_info{job="prod", instance="a:10678", finding="queue_not_found", severity="warning", muted="false", title="n8n's queue was not found"}
        values: _ _ 1x7 stale
    alert_rule_test:
      - {eval_time: 6m30s, alertname: N8nQueueNotFound, exp_alerts: []}
      - eval_time: 8m
        alertname: N8nQueueNotFound
        exp_alerts:
          - exp_labels: {job: prod, finding: queue_not_found, severity: warning}
            exp_annotations: &N8nQueueNotFound
              summary: n8n-vitals cannot find n8n's queue
              description: n8n's queue was not found.
              runbook_url: http://a:10678/runbooks/queue_not_found
              dashboard_url: http://a:10678/
      - eval_time: 9m
        alertname: N8nQueueNotFound
        exp_alerts:
          - exp_labels: {job: prod, finding: queue_not_found, severity: warning}
            exp_annotations: *N8nQueueNotFound
          - exp_labels: {job: prod, finding: queue_not_found, severity: critical}
            exp_annotations: *N8nQueueNotFound
      - {eval_time: 10m, alertname: N8nQueueNotFound, exp_alerts: []}

  - name: N8nConnectionBudgetExceeded is quiet for info, warns, pages when critical, and resolves
    interval: 1m
    input_series:
      - series: n8n_vitals_report_timestamp_seconds{job="prod", instance="a:10678"}
        values: 1+60x30
      - series: n8n_vitals_finding_severity{job="prod", instance="a:10678", finding="connection_budget_exceeded"}
        values: 0 1 2x16 3 0
      - series: n8n_vitals_finding_info{job="prod", instance="a:10678", finding="connection_budget_exceeded", severity="warning", muted="false", title="n8n can need more connections than PostgreSQL allows"}
        values: _ _ 1x17 stale
    alert_rule_test:
      - {eval_time: 16m30s, alertname: N8nConnectionBudgetExceeded, exp_alerts: []}
      - eval_time: 18m
        alertname: N8nConnectionBudgetExceeded
        exp_alerts:
          - exp_labels: {job: prod, finding: connection_budget_exceeded, severity: warning}
            exp_annotations: &N8nConnectionBudgetExceeded
              summary: n8n's pools can outgrow PostgreSQL's connection limit
              description: n8n can need more connections than PostgreSQL allows.
              runbook_url: http://a:10678/runbooks/connection_budget_exceeded
              dashboard_url: http://a:10678/
      - eval_time: 19m
        alertname: N8nConnectionBudgetExceeded
        exp_alerts:
          - exp_labels: {job: prod, finding: connection_budget_exceeded, severity: warning}
            exp_annotations: *N8nConnectionBudgetExceeded
          - exp_labels: {job: prod, finding: connection_budget_exceeded, severity: critical}
            exp_annotations: *N8nConnectionBudgetExceeded
      - {eval_time: 20m, alertname: N8nConnectionBudgetExceeded, exp_alerts: []}

  - name: N8nDataTablesFull is quiet for info, warns, pages when critical, and resolves
    interval: 1m
    input_series:
      - series: n8n_vitals_report_timestamp_seconds{job="prod", instance="a:10678"}
        values: 1+60x30
      - series: n8n_vitals_finding_severity{job="prod", instance="a:10678", finding="data_tables_full"}
        values: 0 1 2x3 3 0
      - series: n8n_vitals_finding_info{job="prod", instance="a:10678", finding="data_tables_full", severity="warning", muted="false", title="n8n's data tables are running out of room"}
        values: _ _ 1x4 stale
    alert_rule_test:
      - {eval_time: 3m30s, alertname: N8nDataTablesFull, exp_alerts: []}
      - eval_time: 5m
        alertname: N8nDataTablesFull
        exp_alerts:
          - exp_labels: {job: prod, finding: data_tables_full, severity: warning}
            exp_annotations: &N8nDataTablesFull
              summary: n8n's data tables are near their cap, or at it
              description: n8n's data tables are running out of room.
              runbook_url: http://a:10678/runbooks/data_tables_full
              dashboard_url: http://a:10678/
      - eval_time: 6m
        alertname: N8nDataTablesFull
        exp_alerts:
          - exp_labels: {job: prod, finding: data_tables_full, severity: warning}
            exp_annotations: *N8nDataTablesFull
          - exp_labels: {job: prod, finding: data_tables_full, severity: critical}
            exp_annotations: *N8nDataTablesFull
      - {eval_time: 7m, alertname: N8nDataTablesFull, exp_alerts: []}

  - name: N8nStorageRunningOut is quiet for info, warns, pages when critical, and resolves
    interval: 1m
    input_series:
      - series: n8n_vitals_report_timestamp_seconds{job="prod", instance="a:10678"}
        values: 1+60x30
      - series: n8n_vitals_finding_severity{job="prod", instance="a:10678", finding="storage_growing"}
        values: 0 1 2x16 3 0
      - series: n8n_vitals_finding_info{job="prod", instance="a:10678", finding="storage_growing", severity="warning", muted="false", title="Storage keeps growing"}
        values: _ _ 1x17 stale
    alert_rule_test:
      - {eval_time: 16m30s, alertname: N8nStorageRunningOut, exp_alerts: []}
      - eval_time: 18m
        alertname: N8nStorageRunningOut
        exp_alerts:
          - exp_labels: {job: prod, finding: storage_growing, severity: warning}
            exp_annotations: &N8nStorageRunningOut
              summary: n8n's stored data is using up the disk
              description: Storage keeps growing.
              runbook_url: http://a:10678/runbooks/storage_growing
              dashboard_url: http://a:10678/
      - eval_time: 19m
        alertname: N8nStorageRunningOut
        exp_alerts:
          - exp_labels: {job: prod, finding: storage_growing, severity: warning}
            exp_annotations: *N8nStorageRunningOut
          - exp_labels: {job: prod, finding: storage_growing, severity: critical}
            exp_annotations: *N8nStorageRunningOut
      - {eval_time: 20m, alertname: N8nStorageRunningOut, exp_alerts: []}

  - name: N8nCleanupBehind is quiet for info, warns, pages when critical, and resolves
    interval: 1m
    input_series:
      - series: n8n_vitals_report_timestamp_seconds{job="prod", instance="a:10678"}
        values: 1+60x30
      - series: n8n_vitals_finding_severity{job="prod", instance="a:10678", finding="pruning_behind"}
        values: 0 1 2x16 3 0
      - series: n8n_vitals_finding_info{job="prod", instance="a:10678", finding="pruning_behind", severity="warning", muted="false", title="Pruning is behind"}
        values: _ _ 1x17 stale
    alert_rule_test:
      - {eval_time: 16m30s, alertname: N8nCleanupBehind, exp_alerts: []}
      - eval_time: 18m
        alertname: N8nCleanupBehind
        exp_alerts:
          - exp_labels: {job: prod, finding: pruning_behind, severity: warning}
            exp_annotations: &N8nCleanupBehind
              summary: Pruning or vacuum of n8n's executions is behind
              description: Pruning is behind.
              runbook_url: http://a:10678/runbooks/pruning_behind
              dashboard_url: http://a:10678/
      - eval_time: 19m
        alertname: N8nCleanupBehind
        exp_alerts:
          - exp_labels: {job: prod, finding: pruning_behind, severity: warning}
            exp_annotations: *N8nCleanupBehind
          - exp_labels: {job: prod, finding: pruning_behind, severity: critical}
            exp_annotations: *N8nCleanupBehind
      - {eval_time: 20m, alertname: N8nCleanupBehind, exp_alerts: []}

  - name: a page names every subject but a muted one, and says once what not to do
    interval: 30s
    input_series:
      - series: n8n_vitals_report_timestamp_seconds{job="prod", instance="a:10678"}
        values: 1+30x60
      - series: n8n_vitals_finding_severity{job="prod", instance="a:10678", finding="downstream_throttling"}
        values: 3x20
      - series: n8n_vitals_finding_info{job="prod", instance="a:10678", finding="downstream_throttling", severity="critical", muted="false", title="A downstream service is throttling", avoid="Do not add workers.", workflow_name="billing", host="b.example.com"}
        values: 1x20
      - series: n8n_vitals_finding_info{job="prod", instance="a:10678", finding="downstream_throttling", severity="critical", muted="false", title="A downstream service is throttling", avoid="Do not add workers.", workflow_name="crm", host="c.example.com"}
        values: 1x20
      - series: n8n_vitals_finding_info{job="prod", instance="a:10678", finding="downstream_throttling", severity="critical", muted="true", title="A downstream service is throttling", avoid="Do not add workers.", workflow_name="legacy", host="l.example.com"}
        values: 1x20
    alert_rule_test:
      - eval_time: 1m
        alertname: N8nDownstreamTrouble
        exp_alerts:
          - exp_labels: {job: prod, finding: downstream_throttling, severity: critical, kind: cause}
            exp_annotations:
              summary: A service that n8n calls is throttling, failing or slow
              description: A downstream service is throttling; workflow billing; host b.example.com. A downstream service is throttling; workflow crm; host c.example.com. Do not add workers.
              runbook_url: http://a:10678/runbooks/downstream_throttling
              dashboard_url: http://a:10678/

  - name: a muted finding is quiet
    interval: 30s
    input_series:
      - series: n8n_vitals_report_timestamp_seconds{job="prod", instance="a:10678"}
        values: 1+30x60
      - series: n8n_vitals_finding_severity{job="prod", instance="a:10678", finding="downstream_throttling"}
        values: 0x20
      - series: n8n_vitals_finding_info{job="prod", instance="a:10678", finding="downstream_throttling", severity="critical", muted="true", title="A downstream service is throttling", avoid="Do not add workers.", workflow_name="legacy", host="l.example.com"}
        values: 1x20
    alert_rule_test:
      - {eval_time: 9m, alertname: N8nDownstreamTrouble, exp_alerts: []}

  - name: a name that looks like a template stays text
    interval: 30s
    input_series:
      - series: n8n_vitals_report_timestamp_seconds{job="prod", instance="a:10678"}
        values: 1+30x60
      - series: n8n_vitals_finding_severity{job="prod", instance="a:10678", finding="downstream_throttling"}
        values: 3x20
      - series: n8n_vitals_finding_info{job="prod", instance="a:10678", finding="downstream_throttling", severity="critical", muted="false", title="A downstream service is throttling", avoid="Do not add workers.", workflow_name="{{ .x }} %s", host="b.example.com"}
        values: 1x20
    alert_rule_test:
      - eval_time: 1m
        alertname: N8nDownstreamTrouble
        exp_alerts:
          - exp_labels: {job: prod, finding: downstream_throttling, severity: critical, kind: cause}
            exp_annotations:
              summary: A service that n8n calls is throttling, failing or slow
              description: A downstream service is throttling; workflow {{ .x }} %s; host b.example.com. Do not add workers.
              runbook_url: http://a:10678/runbooks/downstream_throttling
              dashboard_url: http://a:10678/

  - name: two replicas page once
    interval: 30s
    input_series:
      - series: n8n_vitals_report_timestamp_seconds{job="prod", instance="a:10678"}
        values: 1+30x60
      - series: n8n_vitals_finding_severity{job="prod", instance="a:10678", finding="downstream_throttling"}
        values: 3x20
      - series: n8n_vitals_finding_info{job="prod", instance="a:10678", finding="downstream_throttling", severity="critical", muted="false", title="A downstream service is throttling", avoid="Do not add workers.", workflow_name="crm", host="c.example.com"}
        values: 1x20
      - series: n8n_vitals_report_timestamp_seconds{job="prod", instance="b:10678"}
        values: 1+30x60
      - series: n8n_vitals_finding_severity{job="prod", instance="b:10678", finding="downstream_throttling"}
        values: 3x20
      - series: n8n_vitals_finding_info{job="prod", instance="b:10678", finding="downstream_throttling", severity="critical", muted="false", title="A downstream service is throttling", avoid="Do not add workers.", workflow_name="crm", host="c.example.com"}
        values: 1x20
    alert_rule_test:
      - eval_time: 1m
        alertname: N8nDownstreamTrouble
        exp_alerts:
          - exp_labels: {job: prod, finding: downstream_throttling, severity: critical, kind: cause}
            exp_annotations:
              summary: A service that n8n calls is throttling, failing or slow
              description: A downstream service is throttling; workflow crm; host c.example.com. Do not add workers.
              runbook_url: http://a:10678/runbooks/downstream_throttling
              dashboard_url: http://a:10678/

  - name: a page outlasts a restart of n8n-vitals, but not its death
    interval: 30s
    input_series:
      - series: n8n_vitals_report_timestamp_seconds{job="prod", instance="a:10678"}
        values: 1 31 stale
      - series: n8n_vitals_finding_severity{job="prod", instance="a:10678", finding="downstream_throttling"}
        values: 3 3 stale
      - series: n8n_vitals_finding_info{job="prod", instance="a:10678", finding="downstream_throttling", severity="critical", muted="false", title="A downstream service is throttling", avoid="Do not add workers.", workflow_name="crm", host="c.example.com"}
        values: 1 1 stale
    alert_rule_test:
      - eval_time: 1m30s
        alertname: N8nDownstreamTrouble
        exp_alerts:
          - exp_labels: {job: prod, finding: downstream_throttling, severity: critical, kind: cause}
            exp_annotations:
              summary: A service that n8n calls is throttling, failing or slow
              description: A downstream service is throttling; workflow crm; host c.example.com. Do not add workers.
              runbook_url: http://a:10678/runbooks/downstream_throttling
              dashboard_url: http://a:10678/
      - {eval_time: 4m, alertname: N8nDownstreamTrouble, exp_alerts: []}

  - name: any target label keeps deployments apart
    interval: 30s
    input_series:
      - series: n8n_vitals_report_timestamp_seconds{job="prod", team="sales", instance="a:10678"}
        values: 1+30x60
      - series: n8n_vitals_finding_severity{job="prod", team="sales", instance="a:10678", finding="downstream_throttling"}
        values: 3x20
      - series: n8n_vitals_finding_info{job="prod", team="sales", instance="a:10678", finding="downstream_throttling", severity="critical", muted="false", title="A downstream service is throttling", avoid="Do not add workers.", workflow_name="sales", host="c.example.com"}
        values: 1x20
      - series: n8n_vitals_report_timestamp_seconds{job="prod", team="ops", instance="b:10678"}
        values: 1+30x60
      - series: n8n_vitals_finding_severity{job="prod", team="ops", instance="b:10678", finding="downstream_throttling"}
        values: 3x20
      - series: n8n_vitals_finding_info{job="prod", team="ops", instance="b:10678", finding="downstream_throttling", severity="critical", muted="false", title="A downstream service is throttling", avoid="Do not add workers.", workflow_name="ops", host="c.example.com"}
        values: 1x20
    alert_rule_test:
      - eval_time: 1m
        alertname: N8nDownstreamTrouble
        exp_alerts:
          - exp_labels: {job: prod, finding: downstream_throttling, severity: critical, kind: cause, team: sales}
            exp_annotations:
              summary: A service that n8n calls is throttling, failing or slow
              description: A downstream service is throttling; workflow sales; host c.example.com. Do not add workers.
              runbook_url: http://a:10678/runbooks/downstream_throttling
              dashboard_url: http://a:10678/
          - exp_labels: {job: prod, finding: downstream_throttling, severity: critical, kind: cause, team: ops}
            exp_annotations:
              summary: A service that n8n calls is throttling, failing or slow
              description: A downstream service is throttling; workflow ops; host c.example.com. Do not add workers.
              runbook_url: http://b:10678/runbooks/downstream_throttling
              dashboard_url: http://b:10678/

  - name: a connection finding names the client
    interval: 30s
    input_series:
      - series: n8n_vitals_report_timestamp_seconds{job="prod", instance="a:10678"}
        values: 1+30x60
      - series: n8n_vitals_finding_severity{job="prod", instance="a:10678", finding="lock_contention"}
        values: 3x20
      - series: n8n_vitals_finding_info{job="prod", instance="a:10678", finding="lock_contention", severity="critical", muted="false", title="n8n waits on a database lock", user="reporting", application_name="psql", client_address="10.0.0.7", table="execution_entity"}
        values: 1x20
    alert_rule_test:
      - eval_time: 1m
        alertname: N8nDatabaseLockOrLeak
        exp_alerts:
          - exp_labels: {job: prod, finding: lock_contention, severity: critical, kind: cause}
            exp_annotations:
              summary: A lock or an open transaction is in n8n's way
              description: n8n waits on a database lock; database user reporting; application psql; client 10.0.0.7; table execution_entity.
              runbook_url: http://a:10678/runbooks/lock_contention
              dashboard_url: http://a:10678/
