"""Queue: how deep, how old, how fast it moves, and which executions have waited or run the longest."""

from dataclasses import dataclass

from flask import Blueprint, render_template

from n8n_vitals.model.readings.executions import ExecutionsReading
from n8n_vitals.model.readings.queue import CALLER_WAITING, QueueReading, RedisReading
from n8n_vitals.model.snapshot import Snapshot
from n8n_vitals_dashboard.charts import Chart, Line, Plotter
from n8n_vitals_dashboard.context import look
from n8n_vitals_dashboard.pages.job_path import STAGES

routes = Blueprint("queue", __name__)

ROWS_SHOWN = 8
"""No more than the collector reads from the old end of the queue: its other jobs are the newest."""

CONCERNS = {*STAGES["queue"], *STAGES["workers"], *STAGES["downstream"], "main_down"} - {"risky_settings"}


@routes.get("/queue")
def page() -> str:
    moment = look()
    snapshot, queues = moment.snapshot, moment.snapshot.reading(QueueReading)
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
    return render_template(
        "queue.html",
        concerns=CONCERNS,
        queues={queue.name: queue for queue in queues.queues} if queues else {},
        scales={scale.queue: scale for scale in moment.report.scales},
        caller_waiting=CALLER_WAITING,
        redis=snapshot.reading(RedisReading),
        names=snapshot.workflow_names(),
        waiting=longest_waiting(snapshot),
        running=longest_running(snapshot),
        charts=[depth(plotter), _age(plotter), flow(plotter), slots(plotter), *_details(plotter)],
    )


def depth(plotter: Plotter) -> Chart:
    return plotter.chart("depth", "How many jobs wait?", "count", Line("waiting", "Waiting", filled=True))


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
        "Are the slots full?",
        "count",
        Line("active", "In use", filled=True),
        Line("slots", "Slots", "grey", "dash", is_limit=True),
    )


def _age(plotter: Plotter) -> Chart:
    oldest = Line("oldest_wait_seconds", "Oldest job", filled=True)
    return plotter.chart("age", "How long has the oldest job waited?", "seconds", oldest)


def _details(plotter: Plotter) -> list[Chart]:
    held = Line("slot_seconds", "Mean time in a slot", "purple")
    drain = Line("drain_seconds", "Time to drain, while it shrinks", "teal")
    return [
        plotter.chart("slot-time", "How long does a job hold its slot?", "seconds", held),
        plotter.chart(
            "outcomes",
            "How do executions end?",
            "per_second",
            Line("succeeded_per_second", "Succeeded", "teal"),
            Line("failed_per_second", "Failed", "red", "dot"),
        ),
        plotter.chart(
            "workers",
            "How many workers are there, and how many would help?",
            "count",
            Line("workers", "Connected"),
            Line("desired_workers", "Desired", "orange", "dot"),
        ),
        plotter.chart("drain", "When will the backlog be gone?", "seconds", drain),
    ]


@dataclass(frozen=True, slots=True)
class Open:
    execution_id: int | None
    workflow_id: str | None
    seconds: float | None
    note: str = ""


def _longest(rows: list[Open]) -> list[Open]:
    return sorted(rows, key=lambda row: -(row.seconds or 0))[:ROWS_SHOWN]


def _from_rows(snapshot: Snapshot, status: str) -> list[Open] | None:
    """In regular mode there are no jobs, and while Redis is down these are all that can be seen."""
    executions = snapshot.reading(ExecutionsReading)
    if executions is None:
        return None
    rows = [row for row in executions.open if row.status == status]
    return _longest([Open(row.id, row.workflow_id, row.age_seconds) for row in rows])


def longest_waiting(snapshot: Snapshot) -> list[Open] | None:
    reading = snapshot.reading(QueueReading)
    if not (reading and reading.queues):
        return _from_rows(snapshot, "new")
    return _longest(
        [
            Open(
                job.execution_id,
                job.workflow_id,
                job.age_seconds,
                "caller waits" * (job.priority == CALLER_WAITING),
            )
            for queue in reading.queues
            for job in queue.waiting_jobs
        ]
    )


def longest_running(snapshot: Snapshot) -> list[Open] | None:
    reading = snapshot.reading(QueueReading)
    if not (reading and reading.queues):
        return _from_rows(snapshot, "running")
    return _longest(
        [
            # A job is briefly without a lock when a worker takes it, so one reading alone proves nothing.
            Open(
                job.execution_id,
                job.workflow_id,
                job.run_seconds,
                "no worker" * bool(queue.orphaned and not job.worker),
            )
            for queue in reading.queues
            for job in queue.active_jobs
        ]
    )
