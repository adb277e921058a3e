"""Work that stops or doubles while n8n records nothing: listeners, and a parent that is never resumed."""

from itertools import count

from lab import builders
from lab.builders import Json
from lab.incidents.processes import start_another
from lab.incidents.scene import Expectation, Incident, Scene
from lab.processes import wait_for
from lab.servers import MARKER

_CHANNELS = {"On order": "orders", "On refund": "refunds"}


def _listener(name: str) -> Json:
    parameters = {"triggerMode": "listenTrigger", "channelName": _CHANNELS[name], "options": {}}
    login = builders.credential("postgres", "Shop database")
    return builders.node(name, "postgresTrigger", 1, parameters, credentials=login)


_SHOP_EVENTS: Json = builders.chain(
    "shop-events", *map(_listener, _CHANNELS), builders.set_field("Note it", "noted", "=1")
) | {"connections": {name: builders.link("Note it") for name in _CHANNELS}}

_APPROVAL = (
    builders.subworkflow("ask-approval", builders.wait("Await the answer", 3600)),
    builders.webhook(
        "refund-request",
        builders.run("Get approval", "ask-approval", wait=True),
        builders.call("Pay out", "erp"),
    ),
)


def notify_every_two_seconds(scene: Scene) -> None:
    """Unpublished afterwards, since the incidents that follow would find it silent."""
    database = scene.lab.shop_database.server
    scene.undo.callback(lambda: scene.lab.editor.deactivate("shop-events"))

    def notify() -> None:
        with database.connect() as connection:
            for number in count():
                for channel in _CHANNELS.values():
                    connection.execute("SELECT pg_notify(%s, %s)", [channel, f"{MARKER} {number}"])
                scene.pause(2)

    scene.meanwhile(notify)


def end_one_session(scene: Scene) -> None:
    query = "SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE query LIKE 'LISTEN%orders%'"
    if not scene.lab.shop_database.server.execute(query):
        raise RuntimeError("n8n does not listen")


def _waiting(scene: Scene, mode: str) -> list[int]:
    query = "SELECT id FROM execution_entity WHERE status = 'waiting' AND mode = %s ORDER BY id"
    return [row[0] for row in scene.lab.execute(query, [mode])]


def ask_for_approvals(scene: Scene) -> None:
    # n8n 2.x registers a webhook some time after it is published.
    wait_for(lambda: scene.traffic.call("refund-request") == 200, "the webhook to be registered")
    scene.traffic.burst("refund-request", 2)
    wait_for(lambda: len(_waiting(scene, "webhook")) == 3, "the parents to wait")


def stop_one_child(scene: Scene) -> None:
    scene.lab.editor.stop_execution(_waiting(scene, "integrated")[0])


INCIDENTS = (
    Incident(
        "listener-lost",
        "One of a workflow's two Postgres Triggers, which each fire every 2 s, loses its session.",
        Expectation(
            "trigger_failing",
            reason="listener_lost",
            subject={"workflow": "shop-events", "node": "On order"},
            never=("add_workers", "raise_pool", "blame_downstream"),
        ),
        end_one_session,
        notify_every_two_seconds,
        workflows=(_SHOP_EVENTS,),
        normal_seconds=60,
    ),
    Incident(
        "duplicate-runs",
        "In regular mode, a second n8n is started on the same database, and both listen for the same events.",
        Expectation(
            "trigger_failing",
            reason="duplicate_runs",
            subject={"workflow": "shop-events"},
            beside=(
                "executions_lost",
            ),  # At its start, the second marks the open runs of the first as crashed.
        ),
        lambda scene: start_another(scene, "main", {}),
        notify_every_two_seconds,
        shape={"regular": True},
        workflows=(_SHOP_EVENTS,),
        normal_seconds=15,
        begins_after_cause=True,
    ),
    Incident(
        "parent-stranded",
        "Three executions each wait for a sub-workflow. One of those is stopped, and its parent waits on.",
        Expectation(
            "waits_overdue",
            reason="child_ended",
            subject={"workflow": "refund-request", "node": "Get approval"},
            never=("add_workers",),
        ),
        stop_one_child,
        ask_for_approvals,
        workflows=_APPROVAL,
        normal_seconds=20,
    ),
)
