"""Incidents of database, mail, service and Code nodes, and of workflows with a timeout."""

import random
from dataclasses import replace

from lab import service_workflows as flows
from lab.builders import call, webhook
from lab.downstream import host
from lab.incidents.scene import Expectation, Incident, Lever, Scene, Step, normally
from lab.processes import wait_for
from lab.servers import MARKER

_NOT_N8N: tuple[Lever, ...] = ("add_workers", "raise_pool")
_NOR_A_SERVICE: tuple[Lever, ...] = (*_NOT_N8N, "blame_downstream")

_LOOKUP = webhook("order-lookup", flows.query())
_SCORING = webhook("order-score", flows.score_order())
_RUNNERS = {"N8N_RUNNERS_ENABLED": "true"}
_EXTERNAL_RUNNERS = _RUNNERS | {"N8N_RUNNERS_MODE": "external", "N8N_RUNNERS_AUTH_TOKEN": MARKER}


def drop_table(scene: Scene) -> None:
    scene.lab.shop_database.server.execute("DROP TABLE orders")
    scene.traffic.burst("order-lookup", 3)


def silence_database(scene: Scene) -> None:
    link = scene.lab.shop_database.link
    link.black_hole = True
    link.cut()


def _refuse(**statuses: int) -> Step:
    def cause(scene: Scene) -> None:
        for name, status in statuses.items():
            scene.downstream[name].error_status, scene.downstream[name].error_ratio = status, 1

    return cause


def hang_carrier(scene: Scene) -> None:
    scene.downstream["carrier"].seconds = 3600


def send_long_manifests(scene: Scene) -> None:
    scene.downstream["carrier"].seconds = scene.vary(7, 9)
    scene.fill_slots("parcel-manifest", "carrier", 0.35)


def hang_every_slot(scene: Scene) -> None:
    """Once its runs have every slot, only other workflows' jobs pile up."""
    scene.traffic.steady("parcel-manifest", 0)
    hang_carrier(scene)
    scene.traffic.burst("parcel-manifest", scene.shape.slots)
    wait_for(lambda: scene.downstream["carrier"].in_progress >= scene.shape.slots, "every slot to hang")
    scene.traffic.steady("order-intake", scene.vary(1.8, 2.4))


def detach_runners_after_a_past(scene: Scene) -> None:
    """The workflow's stored runs are from when the workers had runners of their own."""
    scene.traffic.steady("order-review", 1.5)
    wait_for(lambda: scene.downstream.answers["crm 200"] >= 30, "thirty reviews", timeout=120)
    scene.traffic.stop()
    wait_for(lambda: scene.lab.backlog() == (0, 0), "the last runs to end")
    scene.lab.arrange(replace(scene.shape, settings=_EXTERNAL_RUNNERS), gently=True)
    scene.lab.normal_traffic()


def _wait_in_code(milliseconds: int) -> Step:
    """Always at a rate at which waits of twelve seconds need more slots than there are."""

    def step(scene: Scene) -> None:
        per_second = random.Random(scene.lab.seed).uniform(1.2, 1.4) * scene.shape.slots / 12
        scene.traffic.steady("order-score", per_second, ms=milliseconds)

    return step


def _score(per_second: float, **fields: object) -> Step:
    return lambda scene: scene.traffic.steady("order-score", per_second, **fields)


def _failing_service(node: str) -> Expectation:
    return Expectation("downstream_failing", ("downstream",), {"node": node}, _NOT_N8N)


_RUNNER_FAILS = Expectation(
    "workflow_failing", (), {"workflow": "order-score"}, _NOR_A_SERVICE, reason="runner"
)
_RUNNERS_SATURATED = Expectation("runners_saturated", ("self",), never=_NOR_A_SERVICE)
# After 60 s n8n gives up on the runner, and its error then tells.
_RUNNER_MISSING = replace(
    _RUNNERS_SATURATED,
    within_seconds=55,
    alternatives=(Expectation("slots_hung", reason="runner_or_service"),),
    forbidden=("slots_hung",),
)

INCIDENTS = (
    Incident(
        "table-missing",
        "A Postgres node fails in all three of its runs, because its table is gone.",
        Expectation("workflow_failing", (), {"workflow": "order-lookup"}, _NOR_A_SERVICE),
        drop_table,
        workflows=(_LOOKUP,),
    ),
    Incident(
        "shop-database-full",
        "The database behind a Postgres node has no free connection.",
        _failing_service("Read orders"),
        lambda scene: scene.lab.shop_database.fill(),
        normally("order-lookup", 0.5),
        workflows=(_LOOKUP,),
    ),
    Incident(
        "shop-database-silent",
        "A sub-workflow's Postgres node times out connecting to its own database.",
        _failing_service("Read orders"),
        silence_database,
        normally("order-history", 0.8),
        workflows=flows.with_subworkflow("order-history", flows.query()),
    ),
    Incident(
        "mail-refused",
        "The mail server refuses connections.",
        _failing_service("Send receipt"),
        lambda scene: scene.lab.mail.link.refuse(),
        normally("order-receipt", 0.5),
        workflows=(webhook("order-receipt", flows.send_mail()),),
    ),
    Incident(
        "service-failing-hidden",
        "GitLab answers 503 to its own node, which continues on error.",
        _failing_service("Read repository"),
        _refuse(gitlab=503),
        normally("release-notes", 0.5),
        workflows=(webhook("release-notes", flows.read_repository(**flows.GO_ON)),),
    ),
    Incident(
        "token-expired",
        "The CRM rejects an OAuth token, and it cannot be refreshed.",
        Expectation("workflow_failing", (), {"host": host("crm")}, _NOT_N8N, reason="credentials"),
        _refuse(crm=401, login=400),
        normally("crm-sync", 0.5),
        workflows=(webhook("crm-sync", flows.call_with_oauth()),),
    ),
    Incident(
        "timed-out",
        "The carrier hangs under a workflow with a timeout of five seconds.",
        Expectation(
            "workflow_failing",
            subject={"workflow": "parcel-tracking"},
            never=_NOT_N8N,
            beside=("slots_hung", "downstream_slow"),
            reason="timeout",
        ),
        hang_carrier,
        normally("parcel-tracking", 0.25),
        workflows=(webhook("parcel-tracking", call("Track parcel", "carrier"), executionTimeout=5),),
    ),
    Incident(
        "timed-out-holding",
        "Runs that usually take 8 s hang past their timeout in every slot, while other workflows' jobs wait.",
        Expectation(
            "slots_hung",
            ("downstream", "self"),
            {"workflow": "parcel-manifest"},
            _NOT_N8N,
            beside=("workflow_failing",),
            within_seconds=90,
        ),
        hang_every_slot,
        send_long_manifests,
        workflows=(webhook("parcel-manifest", call("Send manifest", "carrier"), executionTimeout=20),),
        normal_seconds=45,
        lasts_seconds=105,
        n8n_major=1,
    ),
    Incident(
        "runners-busy",
        "More Code nodes run at once than a worker's task runner takes.",
        _RUNNERS_SATURATED,
        _score(4, ms=3000),
        _score(1, ms=3000),
        shape={"workers": 1, "concurrency": 30, "pool_size": 10, "settings": _RUNNERS},
        workflows=(_SCORING,),
    ),
    Incident(
        "runner-missing",
        "Workers expect an external task runner, and none is attached.",
        _RUNNER_MISSING,
        _score(0.5),
        shape={"settings": _EXTERNAL_RUNNERS},
        workflows=(_SCORING,),
        lasts_seconds=80,
    ),
    Incident(
        "runner-missing-mixed",
        "The same, under a workflow that used to work, and that also calls a service.",
        _RUNNER_MISSING,
        lambda scene: scene.traffic.steady("order-review", scene.vary(0.6, 0.9)),
        detach_runners_after_a_past,
        shape={"settings": _RUNNERS},
        workflows=(webhook("order-review", flows.score_order(), call("Update contact", "crm")),),
        lasts_seconds=80,
    ),
    Incident(
        "code-waits",
        "A Code node that waited half a second now waits for twelve, and uses no CPU.",
        Expectation(
            "downstream_slow",
            subject={"workflow": "order-score", "node": "Score order"},
            never=_NOT_N8N,
            forbidden=("worker_cpu_bound",),
        ),
        _wait_in_code(12_000),
        _wait_in_code(500),
        workflows=(_SCORING,),
        lasts_seconds=80,
    ),
    Incident(
        "runner-timeout",
        "A Code node runs past the task runner's time limit.",
        _RUNNER_FAILS,
        _score(0.3, ms=60_000),
        _score(0.3),
        shape={"settings": _RUNNERS | {"N8N_RUNNERS_TASK_TIMEOUT": "5"}},
        workflows=(_SCORING,),
    ),
    Incident(
        "runner-dies",
        "A Code node fills the task runner's memory.",
        _RUNNER_FAILS,
        _score(0.2, hoard=True),
        _score(0.3),
        shape={"settings": _RUNNERS | {"N8N_RUNNERS_MAX_OLD_SPACE_SIZE": "160"}},
        workflows=(_SCORING,),
    ),
)
