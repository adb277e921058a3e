# Alert rules for n8n-vitals. docs/alerts.md explains them; alerts/tests/ holds their promtool tests.
#
# - Targets that differ only in `instance` and `pod` are replicas that watch one n8n, and alert once.
#   Every other target label is kept, and keeps deployments apart.
# - last_over_time(...[3m]) carries a value across missed scrapes and restarts of n8n-vitals.
# - Causes and names are looked up for the description, not put in labels, so that an alert stays the
#   same alert while the diagnosis sharpens. $ours in those templates selects the alert's own deployment.
# - It is one group because the alerts read what its first rules have just recorded.
groups:
  - name: n8n-vitals
    interval: 15s
    rules:
      - record: n8n_vitals:finding_severity:max
        expr: max without (instance, pod) (last_over_time(n8n_vitals_finding_severity[3m]))

      # What is open now or, only while a target is not answering, what was open just before.
      - record: n8n_vitals:finding_info:max
        expr: |-
          max without (instance, pod, severity, muted, bottleneck) (
            n8n_vitals_finding_info{muted="false", severity!="info"}
            or (
              last_over_time(n8n_vitals_finding_info{muted="false", severity!="info"}[3m])
              unless on (job, instance) n8n_vitals_report_timestamp_seconds
            )
          )

      - record: n8n_vitals:cause_info:max
        expr: |-
          max without (instance, pod) (
            n8n_vitals_cause_info{finding!=""}
            or (
              last_over_time(n8n_vitals_cause_info{finding!=""}[3m])
              unless on (job, instance) n8n_vitals_report_timestamp_seconds
            )
          )

      # The base of every link: VITALS_PUBLIC_URL, else the address that Prometheus scrapes.
      - record: n8n_vitals:dashboard_info:max
        expr: |-
          max without (instance, pod) (
            last_over_time(n8n_vitals_dashboard_info{url!=""}[3m])
            or ignoring (url) label_replace(
              last_over_time(n8n_vitals_report_timestamp_seconds[3m]) > bool 0, "url", "http://$1", "instance", "(.*)"
            )
          )

      # The backlog, from the raw series.

      # A burst keeps arrivals above departures for the 3m of the rate and its own length, so `for` is longer.
      # Under a tenth of the wait limit, nobody feels the wait.
      - alert: N8nBacklogGrowing
        expr: |-
          max without (instance, pod) (
            last_over_time(n8n_vitals_queue_oldest_job_age_seconds[3m])
            and rate(n8n_vitals_queue_arrivals_total[3m]) > rate(n8n_vitals_queue_departures_total[3m])
            and deriv(n8n_vitals_queue_oldest_job_age_seconds[3m]) > 0
            and last_over_time(n8n_vitals_queue_wait_limit_ratio[3m]) > 0.1
            unless last_over_time(n8n_vitals_queue_backlog_expected[3m]) == 1
          )
        for: 5m
        labels: {severity: warning, kind: backlog}
        annotations:
          summary: n8n's backlog keeps growing
          description: &backlog |-
            {{- $ours := "" }}{{ range $name, $is := $labels }}{{ if not (match "^(__name__|finding|queue|source|collector)$" $name) }}
            {{- $ours = printf "%s%s=%q," $ours $name $is }}{{ end }}{{ end -}}
            The oldest job in queue {{ $labels.queue }} has waited {{ printf "%.0f" $value | humanizeDuration }}.
            {{- with query (printf "n8n_vitals:cause_info:max{%s}" $ours) }}{{ with (first .).Labels }} Cause: {{ .title }}
            {{- with .workflow_name }}; workflow {{ . }}{{ end }}
            {{- with .node_name }}; node {{ . }}{{ end }}
            {{- with .host }}; host {{ . }}{{ end }}.
            {{- with .avoid }} {{ . }}{{ end }}{{ end }}
            {{- else }} The cause is not known. Do not add workers before it is: when a downstream service or the database is the limit, they make it worse.
            {{- end }}
          runbook_url: &backlog_runbook |-
            {{- $ours := "" }}{{ range $name, $is := $labels }}{{ if not (match "^(__name__|finding|queue|source|collector)$" $name) }}
            {{- $ours = printf "%s%s=%q," $ours $name $is }}{{ end }}{{ end -}}
            {{ with query (printf "n8n_vitals:dashboard_info:max{%s}" $ours) }}{{ sortByLabel "url" . | first | label "url" }}{{ end }}/runbooks/
            {{- with query (printf "n8n_vitals:cause_info:max{%s}" $ours) }}{{ first . | label "finding" }}{{ else }}backlog_growing{{ end }}
          dashboard_url: &dashboard |-
            {{- $ours := "" }}{{ range $name, $is := $labels }}{{ if not (match "^(__name__|finding|queue|source|collector)$" $name) }}
            {{- $ours = printf "%s%s=%q," $ours $name $is }}{{ end }}{{ end -}}
            {{ with query (printf "n8n_vitals:dashboard_info:max{%s}" $ours) }}{{ sortByLabel "url" . | first | label "url" }}{{ end }}/

      # The ratio is the wait divided by VITALS_MAX_WAIT_SECONDS, or by the workflow's own limit.
      # `for` lets the alert for the cause, which has none, page first.
      - alert: N8nOldestJobTooOld
        expr: |-
          max without (instance, pod) (
            last_over_time(n8n_vitals_queue_oldest_job_age_seconds[3m])
            and last_over_time(n8n_vitals_queue_wait_limit_ratio[3m]) > 1
            unless last_over_time(n8n_vitals_queue_backlog_expected[3m]) == 1
          )
        for: 1m
        labels: {severity: critical, kind: backlog}
        annotations:
          summary: n8n keeps jobs waiting past their limit
          description: *backlog
          runbook_url: *backlog_runbook
          dashboard_url: *dashboard

      # A backlog that neither grows nor drains escapes the two rules above, but keeps its finding open.
      - alert: N8nBacklogNotDraining
        expr: |-
          max without (instance, pod) (last_over_time(n8n_vitals_queue_oldest_job_age_seconds[3m])) > 0
          and ignoring (queue, finding) n8n_vitals:finding_severity:max{finding="backlog_growing"} >= 2
          unless max without (instance, pod) (last_over_time(n8n_vitals_queue_backlog_expected[3m])) == 1
        for: 10m
        labels: {severity: warning, kind: backlog}
        annotations:
          summary: n8n's backlog does not drain
          description: *backlog
          runbook_url: *backlog_runbook
          dashboard_url: *dashboard

      # Findings: 2 is a warning and 3 is critical; a muted one is 0. n8n-vitals has already waited for its
      # evidence, so critical ones fire at once. `kind: cause` marks those that can explain a backlog.

      # BEGIN generated by `make generate` from the declarations of the findings
      - alert: N8nServerUnreachable
        expr: n8n_vitals:finding_severity:max{finding=~"redis_unreachable|postgres_unreachable"} >= 2
        for: 2m
        labels: {severity: warning, kind: cause}
        annotations: &N8nServerUnreachable
          summary: n8n's Redis or PostgreSQL does not answer
          description: &finding |-
            {{- $ours := "" }}{{ range $name, $is := $labels }}{{ if not (match "^(__name__|finding|queue|source|collector)$" $name) }}
            {{- $ours = printf "%s%s=%q," $ours $name $is }}{{ end }}{{ end -}}
            {{- range $index, $found := query (printf "n8n_vitals:finding_info:max{%sfinding=%q}" $ours $labels.finding) | sortByLabel "workflow_name" }}
            {{- with $found.Labels }}{{ if $index }} {{ end }}{{ or .title .finding }}
            {{- with .workflow_name }}; workflow {{ . }}{{ end }}
            {{- with .node_name }}; node {{ . }}{{ end }}
            {{- with .host }}; host {{ . }}{{ end }}
            {{- with .user }}; database user {{ . }}{{ end }}
            {{- with .application_name }}; application {{ . }}{{ end }}
            {{- with .client_address }}; client {{ . }}{{ end }}
            {{- with .role }}; process {{ . }}{{ end }}
            {{- with .address }}; address {{ . }}{{ end }}
            {{- with .table }}; table {{ . }}{{ end }}
            {{- with .setting }}; setting {{ . }}{{ end }}.{{ end }}
            {{- else }}n8n-vitals reported {{ $labels.finding }}.{{ end }}
            {{- with query (printf "n8n_vitals:finding_info:max{%sfinding=%q,avoid!=''}" $ours $labels.finding) }} {{ first . | label "avoid" }}{{ end }}
          runbook_url: &runbook |-
            {{- $ours := "" }}{{ range $name, $is := $labels }}{{ if not (match "^(__name__|finding|queue|source|collector)$" $name) }}
            {{- $ours = printf "%s%s=%q," $ours $name $is }}{{ end }}{{ end -}}
            {{ with query (printf "n8n_vitals:dashboard_info:max{%s}" $ours) }}{{ sortByLabel "url" . | first | label "url" }}{{ end }}/runbooks/{{ $labels.finding }}
          dashboard_url: *dashboard
      - alert: N8nServerUnreachable
        expr: n8n_vitals:finding_severity:max{finding=~"redis_unreachable|postgres_unreachable"} == 3
        labels: {severity: critical, kind: cause}
        annotations: *N8nServerUnreachable

      - alert: N8nQueueNotFound
        expr: n8n_vitals:finding_severity:max{finding="queue_not_found"} >= 2
        for: 5m
        labels: {severity: warning}
        annotations: &N8nQueueNotFound
          summary: n8n-vitals cannot find n8n's queue
          description: *finding
          runbook_url: *runbook
          dashboard_url: *dashboard
      - alert: N8nQueueNotFound
        expr: n8n_vitals:finding_severity:max{finding="queue_not_found"} == 3
        labels: {severity: critical}
        annotations: *N8nQueueNotFound

      - alert: N8nWorkflowRunaway
        expr: n8n_vitals:finding_severity:max{finding="workflow_runaway"} >= 2
        for: 2m
        labels: {severity: warning, kind: cause}
        annotations: &N8nWorkflowRunaway
          summary: An n8n workflow makes its own work
          description: *finding
          runbook_url: *runbook
          dashboard_url: *dashboard
      - alert: N8nWorkflowRunaway
        expr: n8n_vitals:finding_severity:max{finding="workflow_runaway"} == 3
        labels: {severity: critical, kind: cause}
        annotations: *N8nWorkflowRunaway

      - alert: N8nWorkflowTrouble
        expr: n8n_vitals:finding_severity:max{finding=~"fanout_unbounded|trigger_failing|error_workflow_broken|workflow_failing|workflow_ineffective|workflow_silent"} >= 2
        for: 2m
        labels: {severity: warning}
        annotations: &N8nWorkflowTrouble
          summary: An n8n workflow is failing, silent or not doing its work
          description: *finding
          runbook_url: *runbook
          dashboard_url: *dashboard
      - alert: N8nWorkflowTrouble
        expr: n8n_vitals:finding_severity:max{finding=~"fanout_unbounded|trigger_failing|error_workflow_broken|workflow_failing|workflow_ineffective|workflow_silent"} == 3
        labels: {severity: critical}
        annotations: *N8nWorkflowTrouble

      - alert: N8nNothingConsuming
        expr: n8n_vitals:finding_severity:max{finding=~"queue_paused|no_workers|workers_not_consuming"} >= 2
        for: 2m
        labels: {severity: warning, kind: cause}
        annotations: &N8nNothingConsuming
          summary: Nothing takes jobs from n8n's queue
          description: *finding
          runbook_url: *runbook
          dashboard_url: *dashboard
      - alert: N8nNothingConsuming
        expr: n8n_vitals:finding_severity:max{finding=~"queue_paused|no_workers|workers_not_consuming"} == 3
        labels: {severity: critical, kind: cause}
        annotations: *N8nNothingConsuming

      - alert: N8nFleetMismatch
        expr: n8n_vitals:finding_severity:max{finding="fleet_mismatch"} >= 2
        for: 2m
        labels: {severity: warning}
        annotations: &N8nFleetMismatch
          summary: An n8n process has settings that do not match the others
          description: *finding
          runbook_url: *runbook
          dashboard_url: *dashboard
      - alert: N8nFleetMismatch
        expr: n8n_vitals:finding_severity:max{finding="fleet_mismatch"} == 3
        labels: {severity: critical}
        annotations: *N8nFleetMismatch

      - alert: N8nProcessUnstable
        expr: n8n_vitals:finding_severity:max{finding=~"process_restarting|memory_at_risk"} >= 2
        for: 2m
        labels: {severity: warning}
        annotations: &N8nProcessUnstable
          summary: An n8n process keeps restarting or is running out of memory
          description: *finding
          runbook_url: *runbook
          dashboard_url: *dashboard
      - alert: N8nProcessUnstable
        expr: n8n_vitals:finding_severity:max{finding=~"process_restarting|memory_at_risk"} == 3
        labels: {severity: critical}
        annotations: *N8nProcessUnstable

      - alert: N8nMainNotWorking
        expr: n8n_vitals:finding_severity:max{finding=~"main_down|waits_overdue"} >= 2
        for: 2m
        labels: {severity: warning}
        annotations: &N8nMainNotWorking
          summary: n8n's main is not doing its work
          description: *finding
          runbook_url: *runbook
          dashboard_url: *dashboard
      - alert: N8nMainNotWorking
        expr: n8n_vitals:finding_severity:max{finding=~"main_down|waits_overdue"} == 3
        labels: {severity: critical}
        annotations: *N8nMainNotWorking

      - alert: N8nExecutionsLost
        expr: n8n_vitals:finding_severity:max{finding=~"jobs_stalled|enqueue_failing|executions_lost"} >= 2
        labels: {severity: warning}
        annotations: &N8nExecutionsLost
          summary: n8n is losing executions
          description: *finding
          runbook_url: *runbook
          dashboard_url: *dashboard
      - alert: N8nExecutionsLost
        expr: n8n_vitals:finding_severity:max{finding=~"jobs_stalled|enqueue_failing|executions_lost"} == 3
        labels: {severity: critical}
        annotations: *N8nExecutionsLost

      - alert: N8nDatabaseLockOrLeak
        expr: n8n_vitals:finding_severity:max{finding=~"lock_contention|idle_in_transaction"} >= 2
        for: 2m
        labels: {severity: warning, kind: cause}
        annotations: &N8nDatabaseLockOrLeak
          summary: A lock or an open transaction is in n8n's way
          description: *finding
          runbook_url: *runbook
          dashboard_url: *dashboard
      - alert: N8nDatabaseLockOrLeak
        expr: n8n_vitals:finding_severity:max{finding=~"lock_contention|idle_in_transaction"} == 3
        labels: {severity: critical, kind: cause}
        annotations: *N8nDatabaseLockOrLeak

      - alert: N8nServerConnectionsExhausted
        expr: n8n_vitals:finding_severity:max{finding="server_connections_exhausted"} >= 2
        for: 2m
        labels: {severity: warning, kind: cause}
        annotations: &N8nServerConnectionsExhausted
          summary: n8n's PostgreSQL is running out of connections
          description: *finding
          runbook_url: *runbook
          dashboard_url: *dashboard
      - alert: N8nServerConnectionsExhausted
        expr: n8n_vitals:finding_severity:max{finding="server_connections_exhausted"} == 3
        labels: {severity: critical, kind: cause}
        annotations: *N8nServerConnectionsExhausted

      - alert: N8nDatabaseDisconnected
        expr: n8n_vitals:finding_severity:max{finding="n8n_disconnected"} >= 2
        for: 2m
        labels: {severity: warning, kind: cause}
        annotations: &N8nDatabaseDisconnected
          summary: An n8n process is no longer connected to its database
          description: *finding
          runbook_url: *runbook
          dashboard_url: *dashboard
      - alert: N8nDatabaseDisconnected
        expr: n8n_vitals:finding_severity:max{finding="n8n_disconnected"} == 3
        labels: {severity: critical, kind: cause}
        annotations: *N8nDatabaseDisconnected

      - alert: N8nPoolExhausted
        expr: n8n_vitals:finding_severity:max{finding=~"pooler_saturated|pool_exhausted"} >= 2
        for: 2m
        labels: {severity: warning, kind: cause}
        annotations: &N8nPoolExhausted
          summary: n8n's queries wait for a pooled connection
          description: *finding
          runbook_url: *runbook
          dashboard_url: *dashboard
      - alert: N8nPoolExhausted
        expr: n8n_vitals:finding_severity:max{finding=~"pooler_saturated|pool_exhausted"} == 3
        labels: {severity: critical, kind: cause}
        annotations: *N8nPoolExhausted

      - alert: N8nConnectionBudgetExceeded
        expr: n8n_vitals:finding_severity:max{finding="connection_budget_exceeded"} >= 2
        for: 15m
        labels: {severity: warning}
        annotations: &N8nConnectionBudgetExceeded
          summary: n8n's pools can outgrow PostgreSQL's connection limit
          description: *finding
          runbook_url: *runbook
          dashboard_url: *dashboard
      - alert: N8nConnectionBudgetExceeded
        expr: n8n_vitals:finding_severity:max{finding="connection_budget_exceeded"} == 3
        labels: {severity: critical}
        annotations: *N8nConnectionBudgetExceeded

      - alert: N8nWorkersSaturated
        expr: n8n_vitals:finding_severity:max{finding=~"sqlite_overloaded|runners_saturated|slots_hung|worker_cpu_bound|priority_starvation|capacity_exhausted"} >= 2
        for: 2m
        labels: {severity: warning, kind: cause}
        annotations: &N8nWorkersSaturated
          summary: n8n has no slot to spare
          description: *finding
          runbook_url: *runbook
          dashboard_url: *dashboard
      - alert: N8nWorkersSaturated
        expr: n8n_vitals:finding_severity:max{finding=~"sqlite_overloaded|runners_saturated|slots_hung|worker_cpu_bound|priority_starvation|capacity_exhausted"} == 3
        labels: {severity: critical, kind: cause}
        annotations: *N8nWorkersSaturated

      - alert: N8nDataTablesFull
        expr: n8n_vitals:finding_severity:max{finding="data_tables_full"} >= 2
        for: 2m
        labels: {severity: warning}
        annotations: &N8nDataTablesFull
          summary: n8n's data tables are near their cap, or at it
          description: *finding
          runbook_url: *runbook
          dashboard_url: *dashboard
      - alert: N8nDataTablesFull
        expr: n8n_vitals:finding_severity:max{finding="data_tables_full"} == 3
        labels: {severity: critical}
        annotations: *N8nDataTablesFull

      - alert: N8nDownstreamTrouble
        expr: n8n_vitals:finding_severity:max{finding=~"downstream_throttling|downstream_failing|downstream_slow"} >= 2
        for: 2m
        labels: {severity: warning, kind: cause}
        annotations: &N8nDownstreamTrouble
          summary: A service that n8n calls is throttling, failing or slow
          description: *finding
          runbook_url: *runbook
          dashboard_url: *dashboard
      - alert: N8nDownstreamTrouble
        expr: n8n_vitals:finding_severity:max{finding=~"downstream_throttling|downstream_failing|downstream_slow"} == 3
        labels: {severity: critical, kind: cause}
        annotations: *N8nDownstreamTrouble

      - alert: N8nRedisAtRisk
        expr: n8n_vitals:finding_severity:max{finding="redis_at_risk"} >= 2
        for: 2m
        labels: {severity: warning}
        annotations: &N8nRedisAtRisk
          summary: n8n's Redis may lose or refuse jobs
          description: *finding
          runbook_url: *runbook
          dashboard_url: *dashboard
      - alert: N8nRedisAtRisk
        expr: n8n_vitals:finding_severity:max{finding="redis_at_risk"} == 3
        labels: {severity: critical}
        annotations: *N8nRedisAtRisk

      - alert: N8nStorageRunningOut
        expr: n8n_vitals:finding_severity:max{finding=~"storage_growing|oversized_payloads|sqlite_bloated"} >= 2
        for: 15m
        labels: {severity: warning}
        annotations: &N8nStorageRunningOut
          summary: n8n's stored data is using up the disk
          description: *finding
          runbook_url: *runbook
          dashboard_url: *dashboard
      - alert: N8nStorageRunningOut
        expr: n8n_vitals:finding_severity:max{finding=~"storage_growing|oversized_payloads|sqlite_bloated"} == 3
        labels: {severity: critical}
        annotations: *N8nStorageRunningOut

      - alert: N8nCleanupBehind
        expr: n8n_vitals:finding_severity:max{finding=~"pruning_behind|vacuum_behind"} >= 2
        for: 15m
        labels: {severity: warning}
        annotations: &N8nCleanupBehind
          summary: Pruning or vacuum of n8n's executions is behind
          description: *finding
          runbook_url: *runbook
          dashboard_url: *dashboard
      - alert: N8nCleanupBehind
        expr: n8n_vitals:finding_severity:max{finding=~"pruning_behind|vacuum_behind"} == 3
        labels: {severity: critical}
        annotations: *N8nCleanupBehind
      # END generated

      # n8n-vitals itself.

      # Critical, because on a single host it is the only sign that everything has gone. The first term
      # finds a target that fails; the second, one that has left service discovery. That one compares only
      # job and namespace, since a rollout may change other labels, such as pod_template_hash.
      - alert: N8nVitalsDown
        expr: |-
          (
            max without (instance, pod) (
              up{job=~".*n8n-vitals.*"} == 0
              or (up == 0 and on (job, instance) present_over_time(n8n_vitals_report_timestamp_seconds[6h]))
            )
            unless max without (instance, pod) (n8n_vitals_report_timestamp_seconds)
          ) or (
            max without (instance, pod) (present_over_time(n8n_vitals_report_timestamp_seconds[6h]))
            unless on (job, namespace) n8n_vitals_report_timestamp_seconds
          )
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: n8n-vitals is down, so no other n8n alert can fire
          description: >-
            Prometheus gets no metrics from job {{ $labels.job }}.
            1. Check n8n itself, which may have gone with it: its /healthz/readiness should answer 200.
            2. Read the error on Prometheus's Targets page: 401 means that the scrape needs VITALS_PASSWORD.
            3. Read n8n-vitals' last log line (docker compose logs n8n-vitals, or kubectl logs deploy/n8n-vitals),
            which names any malformed setting, and start it again. Do not restart n8n for this.
          # No runbook_url: n8n-vitals serves the runbooks.
          dashboard_url: |-
            {{- $ours := "" }}{{ range $name, $is := $labels }}{{ if not (match "^(__name__|finding|queue|source|collector)$" $name) }}
            {{- $ours = printf "%s%s=%q," $ours $name $is }}{{ end }}{{ end -}}
            {{ with query (printf "last_over_time(n8n_vitals:dashboard_info:max{%s}[6h])" $ours) }}{{ sortByLabel "url" . | first | label "url" }}/{{ end }}

      # Every replica either cannot judge, or serves a report that no longer changes.
      - alert: N8nVitalsBlind
        expr: |-
          min without (instance, pod) (
            max without (status) (n8n_vitals_status{status="unknown"})
            + (changes(n8n_vitals_report_timestamp_seconds[3m]) == bool 0)
          ) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: n8n-vitals cannot tell whether n8n is healthy
          description: >-
            Job {{ $labels.job }} has no current verdict, so silence from the other n8n alerts proves nothing.
            The Setup page says what is missing. If its data is marked as old, restart n8n-vitals.
          runbook_url: &setup |-
            {{- $ours := "" }}{{ range $name, $is := $labels }}{{ if not (match "^(__name__|finding|queue|source|collector)$" $name) }}
            {{- $ours = printf "%s%s=%q," $ours $name $is }}{{ end }}{{ end -}}
            {{ with query (printf "n8n_vitals:dashboard_info:max{%s}" $ours) }}{{ sortByLabel "url" . | first | label "url" }}{{ end }}/setup
          dashboard_url: *dashboard

      - alert: N8nVitalsSourceDown
        expr: max without (instance, pod) (n8n_vitals_source_up) == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: n8n-vitals cannot read one of its sources
          description: >-
            It cannot read {{ $labels.source }}, so findings that need it cannot be judged.
            The Setup page has the error and the setting to check.
          runbook_url: *setup
          dashboard_url: *dashboard

      - alert: N8nVitalsCollectorFailing
        expr: |-
          max without (instance, pod) (n8n_vitals_collector_up) == 0
          unless ignoring (collector, source) max without (instance, pod) (n8n_vitals_source_up) == 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: n8n-vitals is missing part of its evidence
          description: >-
            Its {{ $labels.collector }} collector keeps failing although the servers answer.
            The Setup page has the error, and the grant or setting that mends it.
          runbook_url: *setup
          dashboard_url: *dashboard

      - alert: N8nVitalsHistoryFailing
        expr: min without (instance, pod) (n8n_vitals_history_up) == 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: n8n-vitals cannot write its history
          description: >-
            Monitoring goes on, but job {{ $labels.job }} will lose its baselines and incidents at the next restart.
            Check that its data directory is writable and has room.
          runbook_url: *setup
          dashboard_url: *dashboard

      - alert: N8nVitalsReceiverFailing
        expr: min without (instance, pod, receiver) (n8n_vitals_receiver_up) == 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: n8n-vitals cannot deliver its messages or its heartbeat
          description: >-
            A receiver of job {{ $labels.job }} keeps failing, so somebody may not have heard of an incident.
            The messages are kept and tried again. The Setup page names the receiver, its answer and what to do.
          runbook_url: *setup
          dashboard_url: *dashboard
