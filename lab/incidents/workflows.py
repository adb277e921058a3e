"""Incidents of single workflows."""

from lab.incidents.scene import Expectation, Incident, Scene
from lab.incidents.staging import DAY, HOUR, past_runs


def send_malformed_orders(scene: Scene) -> None:
    scene.traffic.steady("order-intake", scene.vary(0.7, 1.2), amount="429 apples")


def fan_out(scene: Scene) -> None:
    customers = [{"number": number} for number in range(round(scene.vary(2.5, 3.5) * scene.shape.slots))]
    scene.traffic.burst("customer-import", 1, customers=customers)
    scene.traffic.steady("customer-import", 0.15, customers=customers)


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
