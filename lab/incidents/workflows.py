"""Incidents of single workflows."""

from contextlib import suppress
from uuid import uuid4

from lab.builders import call, chain, id_placeholder, node, only_if, set_field, webhook
from lab.incidents.scene import Expectation, Incident, Lever, Scene, Step
from lab.incidents.staging import DAY, HOUR, past_runs
from lab.processes import wait_for

_PAID_ORDERS = webhook(
    "paid-orders",
    node("Split orders", "splitOut", 1, {"fieldToSplitOut": "body.orders", "options": {}}),
    only_if("Only paid", "={{ $json.state }}", "paid"),
    call("Book order", "erp"),
)
_NOT_WORKERS: tuple[Lever, ...] = ("add_workers", "raise_pool", "blame_downstream")


def send_malformed_orders(scene: Scene) -> None:
    scene.traffic.steady("order-intake", scene.vary(0.7, 1.2), amount="429 apples")


def fan_out(scene: Scene) -> None:
    customers = [{"number": number} for number in range(round(scene.vary(2.5, 3.5) * scene.shape.slots))]
    scene.traffic.burst("customer-import", 1, customers=customers)
    scene.traffic.steady("customer-import", 0.15, customers=customers)


def send_orders(*orders: dict[str, str]) -> Step:
    return lambda scene: scene.traffic.steady("paid-orders", 1.0, orders=orders)


def publish_error_workflow(scene: Scene) -> None:
    """Anew each time, with two workflows that name it. None of their runs fails."""
    editor, suffix = scene.lab.editor, uuid4().hex[:6]
    editor.publish(chain("alarm", node("On error", "errorTrigger", 1, {}), call("Tell on-call", "crm")))
    for name in (f"refunds-{suffix}", f"returns-{suffix}"):
        editor.publish(webhook(name, set_field("Note", "seen", "=1"), errorWorkflow=id_placeholder("alarm")))
        scene.undo.callback(editor.deactivate, name)


def archive_error_workflow(scene: Scene) -> None:
    scene.lab.editor.archive("alarm")


def delete_error_workflow(scene: Scene) -> None:
    def deleted() -> bool:
        with suppress(RuntimeError):  # 2.x refuses until it has finished unpublishing it.
            scene.lab.editor.delete("alarm")
        return "alarm" not in scene.lab.editor.ids

    archive_error_workflow(scene)
    wait_for(deleted, "the error workflow to be deleted")


def close_error_workflow(scene: Scene) -> None:
    scene.lab.editor.save_draft({"name": "alarm", "settings": {"callerPolicy": "none"}})


def stage_silence(scene: Scene) -> None:
    past_runs(scene, "partner-feed", 3700, 13 * DAY, scene.vary(4, 6) * HOUR)
    # A silence counts only from the publication.
    backdate = """UPDATE workflow_publish_history SET "createdAt" = "createdAt" - interval '14 days'
                  WHERE "workflowId" = %s"""
    scene.lab.postgres.execute(backdate, [scene.lab.workflow_id("partner-feed")])


def stage_overdue_waits(scene: Scene) -> None:
    """With no payload n8n cannot resume them, so they stay overdue although main is up."""
    ids = past_runs(scene, "payment-reminder", 12, 3 * HOUR, 2 * HOUR, payload_bytes=None)
    scene.lab.postgres.execute(
        """UPDATE execution_entity SET status = 'waiting', finished = false,
           "waitTill" = "stoppedAt" + interval '1 hour' WHERE id = ANY(%s)""",
        [ids],
    )


INCIDENTS = (
    Incident(
        "bad-orders",
        "A caller starts sending text where a number belongs, and a Set node fails on it.",
        Expectation(
            "workflow_failing",
            subject={"workflow": "order-intake", "node": "Validate order"},
            never=("add_workers", "raise_pool", "blame_downstream"),
        ),
        send_malformed_orders,
    ),
    Incident(
        "fan-out",
        "An import starts a sub-workflow for each customer and waits for none.",
        Expectation("fanout_unbounded", never=("add_workers", "blame_downstream")),
        fan_out,
    ),
    Incident(
        "field-renamed",
        "A sender renames a field, so a Filter passes nothing, and every run succeeds.",
        Expectation(
            "workflow_ineffective",
            reason="stops_early",
            subject={"workflow": "paid-orders", "node": "Only paid"},
            never=_NOT_WORKERS,
        ),
        send_orders({"status": "paid"}, {"status": "open"}),
        send_orders({"state": "paid"}, {"state": "open"}),
        workflows=(_PAID_ORDERS,),
    ),
    Incident(
        "empty-lists",
        "A sender's list of orders is empty from now on, and every run succeeds.",
        Expectation(
            "workflow_ineffective",
            reason="no_items",
            subject={"workflow": "paid-orders", "node": "Split orders"},
            never=_NOT_WORKERS,
        ),
        send_orders(),
        send_orders({"state": "paid"}, {"state": "open"}),
        workflows=(_PAID_ORDERS,),
    ),
    Incident(
        "error-workflow-deleted",
        "The error workflow of two workflows is deleted. Nothing has failed yet.",
        Expectation("error_workflow_broken", reason="missing", never=_NOT_WORKERS),
        delete_error_workflow,
        publish_error_workflow,
        normal_seconds=10,
    ),
    Incident(
        "error-workflow-archived",
        "The error workflow of two workflows is archived. Nothing has failed yet.",
        Expectation("error_workflow_broken", reason="unpublished", never=_NOT_WORKERS),
        archive_error_workflow,
        publish_error_workflow,
        normal_seconds=10,
        n8n_major=2,  # 1.x goes on running it.
    ),
    Incident(
        "error-workflow-closed",
        "An error workflow is set to take no calls from other workflows. Nothing has failed yet.",
        Expectation("error_workflow_broken", reason="not_running", never=_NOT_WORKERS),
        close_error_workflow,
        publish_error_workflow,
        normal_seconds=10,
    ),
    Incident(
        "silent",
        "A feed that came every five minutes for two weeks stopped hours ago.",
        Expectation("workflow_silent", subject={"workflow": "partner-feed"}),
        prepare=stage_silence,
        head_start_seconds=0,
        staged=True,
    ),
    Incident(
        "waits-overdue",
        "Waiting executions are an hour past their time.",
        Expectation("waits_overdue"),
        prepare=stage_overdue_waits,
        head_start_seconds=0,
        staged=True,
    ),
)
