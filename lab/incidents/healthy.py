"""Everything that looks like trouble and is not."""

from lab import service_workflows as flows
from lab.builders import call, chain, node, webhook
from lab.incidents.scene import Expectation, Incident, Scene

_RATES = {
    "support-summary": 0.08,
    "audit-trail": 0.25,
    "payment-capture": 0.1,
    "payment-reminder": 0.05,
    "order-fulfil": 0.2,
    "crm-update": 0.2,
}


_EVERY_20_SECONDS = {"rule": {"interval": [{"field": "seconds", "secondsInterval": 20}]}}
_MIXED = (
    flows.agent("support-agent"),
    flows.llm_chain("ticket-summary", flows.anthropic_model()),
    webhook("order-score", flows.score_order()),
    webhook("order-lookup", flows.query()),
    webhook("refund-approval", flows.ask_approval(), call("Refund", "erp")),
    flows.paging("order-export", "erp"),
)
_SCHEDULED = chain(
    "stock-check", node("Every 20 s", "scheduleTrigger", 1.2, _EVERY_20_SECONDS), call("Count stock", "erp")
)


def varied_traffic(scene: Scene) -> None:
    for workflow, per_second in _RATES.items():
        scene.traffic.steady(workflow, per_second)
    warehouse = scene.downstream["warehouse"]
    warehouse.error_status, warehouse.error_ratio = 404, 0.05


def busy_day(scene: Scene) -> None:
    def burst() -> None:
        scene.traffic.burst("invoice-render", round(scene.vary(4, 6) * scene.shape.slots))
        scene.pause(45)

    def busy_pool() -> None:
        links = [member.postgres_link for member in scene.lab.fleet.members.values()]
        for link in links:
            link.latency_seconds = 0.01
        scene.traffic.steady("order-intake", 3)
        scene.pause(40)
        scene.lab.normal_traffic()
        for link in links:
            link.latency_seconds = 0

    def rolling_restart() -> None:
        for worker in scene.lab.fleet.workers:
            worker.n8n.stop()
            worker.n8n.start()
            scene.pause(5)

    def day() -> None:
        while True:
            for event in (burst, busy_pool, rolling_restart):
                event()
                scene.pause(scene.vary(10, 20))

    scene.meanwhile(day)


def mixed_traffic(scene: Scene) -> None:
    for workflow in _MIXED:
        scene.traffic.at_random(workflow["name"], 0.15)
    scene.lab.add_workflows(_SCHEDULED)
    scene.undo.callback(scene.lab.editor.deactivate, _SCHEDULED["name"])


def ordinary_day(scene: Scene) -> None:
    def approvals() -> None:
        while True:
            scene.pause(scene.vary(5, 60))
            scene.lab.approve()

    def changing_questions() -> None:
        while True:
            scene.downstream.models.tool_calls = round(scene.vary(0, 3))
            scene.pause(scene.vary(2, 10))

    def rolling_restart() -> None:
        scene.pause(scene.vary(120, 240))
        for worker in scene.lab.fleet.workers:
            worker.n8n.stop()
            worker.n8n.start()

    for action in (approvals, changing_questions, rolling_restart):
        scene.meanwhile(action)


INCIDENTS = (
    Incident(
        "healthy",
        "Bursts that drain, long model calls, Wait nodes, sub-workflows, unsaved successes, a few 404s, "
        "a busy pool and rolling worker restarts.",
        Expectation(None, within_seconds=600),
        busy_day,
        prepare=varied_traffic,
    ),
    Incident(
        "healthy-agents",
        "Agents with tools, Code and Postgres nodes, a loop, a schedule, approvals by mail and a rolling "
        "restart, with calls that arrive at random.",
        Expectation(None, within_seconds=600),
        ordinary_day,
        prepare=mixed_traffic,
        workflows=_MIXED,
    ),
)
