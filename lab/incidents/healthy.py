"""Everything that looks like trouble and is not."""

from lab.incidents.scene import Expectation, Incident, Scene

_RATES = {
    "support-summary": 0.08,
    "audit-trail": 0.25,
    "payment-capture": 0.1,
    "payment-reminder": 0.05,
    "order-fulfil": 0.2,
    "crm-update": 0.2,
}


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


INCIDENTS = (
    Incident(
        "healthy",
        "Bursts that drain, long model calls, Wait nodes, sub-workflows, unsaved successes, a few 404s, "
        "a busy pool and rolling worker restarts.",
        Expectation(None, within_seconds=600),
        busy_day,
        prepare=varied_traffic,
    ),
)
