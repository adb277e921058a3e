"""The dashboard for the person on call."""

from grafana_foundation_sdk.models import units
from grafana_foundation_sdk.models.dashboard import Dashboard

from grafana import verdict
from grafana.frame import dashboard
from grafana.panels import Line, Panel, chart, timeline
from grafana.promql import gauge, rate, summed


def build() -> Dashboard:
    rows = {
        "Findings": verdict.details(),
        "Queue": _queue(),
        "Executions": _executions(),
        "Processes": _processes(),
        "Sources": _sources(),
    }
    return dashboard("Overview", "Whether n8n keeps up and, if not, why.", rows, hours=1)


def _queue() -> list[Panel]:
    return [
        chart(
            "How many jobs wait?",
            "Priority 50 has a caller waiting for the answer, and overtakes priority 100.",
            units.Short,
            Line("{{queue}}, all", gauge("queue_jobs", 'state="waiting"')),
            Line("{{queue}}, priority {{priority}}", gauge("queue_priority_jobs", 'state="waiting"')),
        ),
        chart(
            "How long has the oldest waited?",
            "The oldest waiting job of any priority, against the limit of its workflow.",
            units.Seconds,
            Line("{{queue}}", gauge("queue_oldest_job_age_seconds")),
            Line("{{queue}}, limit", gauge("queue_wait_limit_seconds"), is_limit=True),
        ),
        chart(
            "Do jobs leave as fast as they arrive?",
            "The backlog grows while arrivals are above departures. Failed jobs are departures too.",
            units.CountsPerSecond,
            Line("{{queue}}, arrivals", rate("queue_arrivals_total")),
            Line("{{queue}}, departures", rate("queue_departures_total")),
        ),
        chart(
            "Are the slots full?",
            "Slots are workers times concurrency. Full slots alone do not say why: see the time per job.",
            units.Short,
            Line("{{queue}}, in use", gauge("queue_jobs", 'state="active"')),
            Line("{{queue}}, slots", gauge("slots"), is_limit=True),
        ),
        chart(
            "Does a job hold its slot longer than before?",
            "Flat under a backlog: too few slots. Rising: a service, the database or the CPU is slow.",
            units.Seconds,
            Line("{{queue}}, mean", gauge("queue_slot_seconds")),
            Line("{{queue}}, longest running", gauge("queue_oldest_active_job_age_seconds")),
        ),
        chart(
            "Would more workers help?",
            "Desired workers do not rise when the bottleneck is a downstream service or the database.",
            units.Short,
            Line("{{queue}}, connected", gauge("workers")),
            Line("{{queue}}, desired", gauge("desired_workers"), is_limit=True),
        ),
    ]


def _executions() -> list[Panel]:
    return [
        chart(
            "How do executions end?",
            "Counted also where n8n saves no successful runs.",
            units.CountsPerSecond,
            Line("{{status}}", summed("workflow_id", rate("workflow_executions_total"))),
        ),
        chart(
            "How many are open?",
            "Running ones include sub-workflows, which hold no slot. Waiting ones are paused on a Wait node.",
            units.Short,
            Line("{{status}}", summed("mode", gauge("open_executions"))),
            Line("running sub-workflows", gauge("running_subworkflows")),
        ),
        chart(
            "Is anything stranded?",
            "Both should stay at zero.",
            units.Short,
            Line("{{queue}}, jobs that lost their worker", gauge("queue_orphaned_jobs")),
            Line("overdue waits", gauge("overdue_waits")),
        ),
    ]


def _processes() -> list[Panel]:
    needs = "It needs VITALS_N8N_URLS, VITALS_READ_N8N_METRICS=true, and N8N_METRICS=true on n8n."
    return [
        chart(
            "Do processes restart?",
            "A deploy restarts each process once. A role that keeps restarting is in a crash loop.",
            units.CountsPerSecond,
            Line("{{role}}", rate("process_restarts_total")),
            width=12,
        ),
        chart(
            "Does a process's memory keep growing?",
            f"A healthy heap returns to the same level after each busy period. {needs}",
            units.BytesIEC,
            Line("{{address}}, heap", gauge("process_heap_bytes")),
            Line("{{address}}, resident", gauge("process_memory_bytes")),
            width=12,
        ),
        chart(
            "How much CPU does each process use?",
            f"100% is one core, which is all that a process's JavaScript can use. {needs}",
            units.PercentUnit,
            Line("{{address}}", gauge("process_cpu_ratio")),
            width=12,
        ),
        chart(
            "Does a process answer late?",
            f"Event-loop lag delays everything that the process does. {needs}",
            units.Seconds,
            Line("{{address}}, lag", gauge("process_event_loop_lag_seconds")),
            Line("{{address}}, longest lag", gauge("process_event_loop_max_lag_seconds")),
            width=12,
        ),
    ]


def _sources() -> list[Panel]:
    return [
        chart(
            "Which n8n processes are connected?",
            "With no main, schedules, waits and pruning stop. A sawtooth is a restart loop.",
            units.Short,
            Line("{{role}}", gauge("processes")),
            width=12,
        ),
        chart(
            "Has Redis room?",
            "The limit shows only where maxmemory is set. At the limit, Redis refuses or evicts jobs.",
            units.BytesIEC,
            Line("used", gauge("redis_memory_used_bytes")),
            Line("maxmemory", gauge("redis_memory_max_bytes"), is_limit=True),
            width=12,
        ).no_value("Only in queue mode"),
        timeline(
            "Could n8n-vitals see?",
            "While a source is down, its series are absent and the findings that need it are not judged.",
            {0: ("Down", "red"), 1: ("Up", "green")},
            Line("{{job}}: {{source}}", gauge("source_up")),
            width=24,
        ),
    ]
