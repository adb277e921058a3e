"""Queue: how deep, how old, how fast it moves, and which executions have waited or run the longest."""

from dataclasses import dataclass

from flask import Blueprint, render_template

from n8n_vitals.model.readings.connections import ProbesReading
from n8n_vitals.model.readings.executions import ExecutionsReading
from n8n_vitals.model.readings.queue import CALLER_WAITING, QueueReading, RedisReading
from n8n_vitals.model.snapshot import Snapshot
from n8n_vitals.outputs.silenced import mute_of
from n8n_vitals_dashboard.charts import Chart, Line, Plotter
from n8n_vitals_dashboard.context import look
from n8n_vitals_dashboard.pages import slot_account, throughput
from n8n_vitals_dashboard.pages.job_path import STAGES
from n8n_vitals_dashboard.pages.totals import workflow_names
from n8n_vitals_dashboard.paging import page_of

routes = Blueprint("queue", __name__)

ROWS_SHOWN = 8
"""No more than the collector reads from the old end of the queue: its other jobs are the newest."""

PROCESSES_SHOWN = 20

CONCERNS = {*STAGES["queue"], *STAGES["workers"], *STAGES["downstream"], "main_down"} - {"risky_settings"}


@routes.get("/queue")
def page() -> str:
    moment = look()
    snapshot, queues = moment.snapshot, moment.snapshot.reading(QueueReading)
    probes = snapshot.reading(ProbesReading)
    plotter = Plotter(
        moment,
        *(
            "waiting",
            "oldest_wait_seconds",
            "arrivals_per_second",
            "departures_per_second",
            "active",
            "slots",
        ),
        *("slot_seconds", "drain_seconds", "workers", "desired_workers"),
        *("succeeded_per_second", "failed_per_second"),
    )
    backlogs = (finding for finding in moment.report.findings if finding.id == "backlog_growing")
    return render_template(
        "queue.html",
        concerns=CONCERNS,
        silenced=next((finding for finding in backlogs if mute_of(finding, snapshot)), None),
        queues={queue.name: queue for queue in queues.queues} if queues else {},
        scales={scale.queue: scale for scale in moment.report.scales},
        bars=slot_account.bars(snapshot),
        curve=throughput.chart(
            throughput.smoothed(plotter.series),
            throughput.point_now(moment.report.flows),
            "Now" if moment.is_live else "Latest",
            throughput.knee_of(moment.report.levers, moment.report.flows),
        ),
        caller_waiting=CALLER_WAITING,
        redis=snapshot.reading(RedisReading),
        processes=page_of(probes.probes if probes else (), "processes_page", PROCESSES_SHOWN),
        names=workflow_names(snapshot),
        waiting=longest_waiting(snapshot),
        running=longest_running(snapshot),
        charts=[depth(plotter), _age(plotter), flow(plotter), slots(plotter), *_details(plotter, snapshot)],
    )


def depth(plotter: Plotter) -> Chart:
    return plotter.chart(
        "depth", "How many jobs are waiting?", "count", Line("waiting", "Waiting", filled=True)
    )


def flow(plotter: Plotter) -> Chart:
    return plotter.chart(
        "flow",
        "Do jobs leave as fast as they arrive?",
        "per_second",
        Line("arrivals_per_second", "Arriving"),
        Line("departures_per_second", "Leaving", "orange", "dot"),
    )


def slots(plotter: Plotter) -> Chart:
    return plotter.chart(
        "slots",
        "How many slots are in use?",
        "count",
        Line("active", "In use", filled=True),
        Line("slots", "All slots", "grey", "dash", is_limit=True),
    )


def _age(plotter: Plotter) -> Chart:
    oldest = Line("oldest_wait_seconds", "Oldest job", filled=True)
    return plotter.chart("age", "How long has the oldest job waited?", "seconds", oldest)


def _details(plotter: Plotter, snapshot: Snapshot) -> list[Chart]:
    held = Line("slot_seconds", "Mean time", "purple")
    drain = Line("drain_seconds", "Time until empty", "teal")
    workers = plotter.chart(
        "workers",
        "How many workers are connected, and how many are recommended?",
        "count",
        Line("workers", "Connected"),
        Line("desired_workers", "Recommended", "orange", "dot"),
    )
    return [
        plotter.chart("slot-time", "How long does a job keep its slot?", "seconds", held),
        plotter.chart(
            "outcomes",
            "How many executions succeed, and how many fail?",
            "per_second",
            Line("succeeded_per_second", "Succeeded", "teal", has_figure=False),
            Line("failed_per_second", "Failed", "red", "dot", has_figure=False),
        ),
        *([workers] if snapshot.deployment.mode == "queue" else []),
        plotter.chart("drain", "When will the queue be empty?", "seconds", drain),
    ]


@dataclass(frozen=True, slots=True)
class OpenRun:
    execution_id: int | None
    workflow_id: str | None
    seconds: float | None
    note: str = ""


def _longest(rows: list[OpenRun]) -> list[OpenRun]:
    return sorted(rows, key=lambda row: -(row.seconds or 0))[:ROWS_SHOWN]


def _from_rows(snapshot: Snapshot, status: str) -> list[OpenRun] | None:
    """In regular mode there are no jobs. While Redis is down these are all that can be seen, and finding
    none of them does not show that its queue is empty."""
    executions = snapshot.reading(ExecutionsReading)
    if executions is None:
        return None
    rows = [row for row in executions.open if row.status == status]
    if not rows and snapshot.deployment.mode == "queue":
        return None
    return _longest([OpenRun(row.id, row.workflow_id, row.age_seconds) for row in rows])


def longest_waiting(snapshot: Snapshot) -> list[OpenRun] | None:
    reading = snapshot.reading(QueueReading)
    if not (reading and reading.queues):
        return _from_rows(snapshot, "new")
    return _longest(
        [
            OpenRun(
                job.execution_id,
                job.workflow_id,
                job.age_seconds,
                "its caller is waiting" * (job.priority == CALLER_WAITING),
            )
            for queue in reading.queues
            for job in queue.waiting_jobs
        ]
    )


def longest_running(snapshot: Snapshot) -> list[OpenRun] | None:
    reading = snapshot.reading(QueueReading)
    if not (reading and reading.queues):
        return _from_rows(snapshot, "running")
    return _longest(
        [
            # A job is briefly without a lock when a worker takes it, so one reading alone proves nothing.
            OpenRun(
                job.execution_id,
                job.workflow_id,
                job.run_seconds,
                "its worker is gone" * bool(queue.orphaned and not job.worker),
            )
            for queue in reading.queues
            for job in queue.active_jobs
        ]
    )
