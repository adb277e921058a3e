"""One tick in which every reading and every part of a report is filled in. Each name holds `acme`."""

from dataclasses import replace

from n8n_vitals.model.deployment import BacklogWindow, Deployment, Figure, HostLimit, ModelPrice, Mute
from n8n_vitals.model.history import Change
from n8n_vitals.model.readings import Failure, Gap, Sample
from n8n_vitals.model.readings.connections import (
    Client,
    Limit,
    PoolerReading,
    Probe,
    ProbesReading,
    Session,
    SessionsReading,
)
from n8n_vitals.model.readings.executions import (
    BackfillReading,
    Execution,
    ExecutionsReading,
    NodeTrace,
    OpenCount,
    Past,
    PayloadsReading,
    Step,
    Tally,
    Trace,
    Workflow,
    WorkflowsReading,
)
from n8n_vitals.model.readings.queue import FleetReading, Instance, Job, Queue, QueueReading, RedisReading
from n8n_vitals.model.readings.storage import StorageReading, Table
from n8n_vitals.model.report import (
    Budget,
    CollectorState,
    Consequence,
    Evidence,
    Experiment,
    Flow,
    Growth,
    Headroom,
    Lever,
    NodeLoad,
    Pool,
    Scale,
    ServiceLimit,
    SlotAccount,
    SlotTerm,
    SourceState,
    WorkflowLoad,
)
from n8n_vitals.model.schedules import Schedule
from n8n_vitals.model.triggers import Trigger, TriggerCount, TriggerState, TriggerSummary
from tests.runtime.builders import DAY, T0, finding, tick

NAME, NODE, HOST = 'acme "sync" \\ <b>\n', "Call acme", "api.acme.example"
FAILURE = Failure(
    "auth", 'PgBouncer at acme-pooler:6432 refused user "acme_admin"; check VITALS_PGBOUNCER_URL'
)
GAP = Gap("payloads", "acme_reader may not read execution_data.", 'GRANT SELECT ON x TO "acme_reader";')

DEPLOYMENT = Deployment(
    sources=("redis", "postgres", "n8n", "pgbouncer"),
    database="acme_db",
    schema="acme_schema",
    table_prefix="acme_",
    queue_prefix="acme-bull",
    editor_url="https://n8n.acme.example",
    disk_bytes=10**10,
    max_wait_by_workflow={NAME: 600.0, "acme gone": 60.0},
    backlog_windows=(BacklogWindow((0,), 60, 120, "UTC", ("acme nightly",)),),
    mutes=(Mute("oversized_payloads", "acme archive", "acme accepts this"),),
    host_limits={"limited.acme.example": HostLimit(4)},
    model_prices={"acme-model": ModelPrice(1.0, 4.0)},
)
WORKFLOWS = WorkflowsReading(
    (
        Workflow(
            "w1",
            NAME,
            True,
            "v1",
            steps=(Step(NODE, "n8n-nodes-acme.call", host=HOST),),
            schedules=(Schedule("0 0 2 * * *", 59),),
            triggers=(
                Trigger("Poll acme", "n8n-nodes-acme.poll", "poller", "feed.acme.example", "acme login"),
            ),
        ),
    )
)

_RUN = Execution(7, "w1", "error", "webhook", T0 - 9, T0 - 3, T0 - 1, 1.0)
_MODEL = {"model": "acme-model", "credential": "acme key", "input_tokens": 900, "output_tokens": 80}
_TRACE = Trace(
    _RUN,
    0.01,
    (NodeTrace(NODE, "n8n-nodes-acme.call", "call", 2.0, host=HOST, code="429", **_MODEL),),
    "node",
)
_QUEUE = Queue(
    *("jobs", 12, 2, False, {50: 2, 100: 10}, {100: 2}, 40.0, {50: 1.0, 100: 40.0}, 3.0),
    elapsed_seconds=5.0,
    arrived=9,
    departed=4,
    workers=2,
    orphaned=0,
    active_jobs=(Job(1, 8, "w1"), Job(2, 9, "w1")),
)
_CLIENTS = (
    Client("acme_n8n", "acme-worker", "10.9.8.7", "acme_db", "n8n", 2, {"active": 1, "idle": 1}, 1),
    Client("acme_bi", 'acme\'s "BI"', "10.9.8.6", "acme_other", "other", 1, {"idle in transaction": 1}),
)
READINGS = (
    QueueReading((_QUEUE,), ("QUEUE_BULL_PREFIX=acme-other",)),
    FleetReading(1, 1, 2, (Instance("worker-acme-host", "worker", "2.40.7"),)),
    RedisReading("7.4.0", 2_000_000, 10**8, "noeviction", 0, 1, "master", True, True, 30.0, 900.0),
    SessionsReading(
        *(
            100,
            (Limit("server", 97, 3),),
            _CLIENTS,
            {"active": 0.5, "idle": 4.0, "idle in transaction": 70.0},
        ),
        notable=(Session(42, "acme_bi", 'acme\'s "BI"', "10.9.8.6", "acme_other", waits_for="acme_orders"),),
        n8n_user="acme_n8n",
        database="acme_db",
    ),
    WORKFLOWS,
    ExecutionsReading(
        open_counts=(OpenCount("w1", "new", "webhook", 12), OpenCount("w1", "running", "integrated", 3)),
        overdue_waits=1,
        elapsed_seconds=5.0,
        created=9,
        tallies=(Tally("w1", 3, 1, 1, 0, {0: 1, 7: 3}, 21.5, {0: 1, 5: 2, 14: 1}, 2004.0, 8000, T0 - 2),),
        finished=(_RUN,),
    ),
    PayloadsReading((_TRACE,), {"w1": 2000}, too_large=1),
    BackfillReading((Past("w1", (_TRACE,)),), done=True),
    StorageReading(
        (Table("execution_data", 8192, 81920, 16384, 100, 10, 400, 40, T0 - 600),),
        *(9_000_000, 86400.0),
        vacuum_held_by="replication slot acme_slot",
    ),
    ProbesReading(
        (
            Probe(
                "acme-main:5678",
                True,
                True,
                "2.40.7",
                1,
                2,
                0,
                0.02,
                0.3,
                "main",
                0.004,
                False,
                1.0,
                2 * 10**8,
                4 * 10**8,
                0.25,
            ),
        )
    ),
    PoolerReading("transaction", 20, 5, 1, 4, 2, 0.25),
)

THROTTLING = finding(
    "downstream_throttling",
    "critical",
    key=f"downstream_throttling:{HOST}",
    since=T0 - 30,
    summary=f"{HOST} is rejecting calls from {NAME}",
    bottleneck="downstream",
    subject={"workflow_id": "w1", "workflow": NAME, "node": NODE, "host": HOST},
    evidence=(Evidence(f"20 of 60 runs of “{NODE}” ended in HTTP 429", "throttled_ratio", 1 / 3, "ratio"),),
    do=(f"Call {HOST} less often.", 'Restart acme-main, then end acme\'s "BI" at 10.9.8.6.'),
    avoid=("Adding workers sends it more calls at once",),
    commands=('VACUUM "acme_schema"."acme_execution_data";', "SELECT 'acme''s \"BI\"';"),
    confirm=("Try QUEUE_BULL_PREFIX=acme-other, and drop replication slot acme_slot.",),
    execution_ids=(7,),
    consequences=(Consequence("workflow_failing", "workflow_failing:w1", f"Runs of {NAME} are failing"),),
)
MUTED = finding(
    "oversized_payloads", since=T0 - 30, subject={"workflow": "acme archive"}, muted="acme accepts this"
)

POLLER = TriggerState(
    *("w1", NAME, "Poll acme", "n8n-nodes-acme.poll", "poller", "failing"),
    *("Its polls of feed.acme.example end in HTTP 503.", "poll_errors", T0 - 120, T0 - 600, T0 + 60),
)


def everything(at=T0):
    one = tick(
        at,
        *READINGS,
        findings=(THROTTLING, MUTED),
        workflows=WORKFLOWS,
        deployment=DEPLOYMENT,
        summary=THROTTLING.summary,
        sources={
            "redis": SourceState(True, 0.002, at),
            "pgbouncer": SourceState(False, error=FAILURE.message),
        },
        collectors={"payloads": CollectorState("postgres", True, 0.01, at, gaps=(GAP,))},
        unjudged={"pooler_saturated": FAILURE.message},
        n8n_version="2.40.7",
        flows=(
            Flow("jobs", 12, 2, Figure(1, "observed"), 40.0, 2, 2, 1.8, 0.8, 2.5, 1.0, 90.0, 600.0, 0.067),
        ),
        scales=(Scale("jobs", 2, 2, f"More workers would only call {HOST} more"),),
        slot_accounts=(SlotAccount("jobs", 0.5, 4.5, (SlotTerm("service", 4.0, HOST),), f"{HOST} adds 4"),),
        levers=(Lever("jobs", "no", f"{HOST} serves about 2 calls at once.", 2.0, 0.8),),
        service_limits=(
            ServiceLimit(HOST, 2.0, 0.8, T0 - 20),
            ServiceLimit("w1/acme upload", 3, 1, T0 - DAY),
        ),
        experiments=(
            Experiment(
                "jobs",
                "workflow",
                T0 - 25,
                f"{NAME} was changed",
                "nothing",
                "Runs still finish at 0.8/s.",
                0.8,
                0.8,
            ),
        ),
        budget=Budget({"worker": 2}, {"worker": Figure(2)}, 1, 10, 19, 97, "server", 41),
        pools=(Pool("10.9.8.7", "acme-worker", 2, Figure(2), 0.5),),
        headroom=(Headroom("host:limited.acme.example", 0.5, "limited.acme.example takes 2 of 4 calls"),),
        loads=(WorkflowLoad("w1", NAME, 1.0, 2.0, 0.8, nodes=(NodeLoad(NODE, "call", HOST, 2.0, 0.2),)),),
        growth=Growth(864_000.0, True, seconds_until_full=1e6),
        pruning_lag_seconds=0.0,
        triggers=TriggerSummary((TriggerCount("poller", "failing", 1),), (POLLER,)),
    )
    failed = Sample("pooler", "pgbouncer", at, failure=FAILURE, gaps=(GAP,))
    deleted = Change(at, "workflow", "“acme old” was deleted", "w0")
    return replace(one, samples=(*one.samples, failed), changes=(deleted,))
