"""Incidents at the pace of most deployments: long runs, random arrivals, and many quiet workflows."""

from lab.builders import call, webhook
from lab.downstream import host
from lab.incidents.scene import Expectation, Incident, Lever, Scene

_QUIET = tuple(webhook(f"branch-{n + 1}-sync", call("Store figures", "archive")) for n in range(24))


def long_runs(scene: Scene) -> None:
    scene.downstream["llm"].seconds = 20
    scene.traffic.at_random("support-summary", 0.02 * scene.shape.slots)


def quiet_workflows(scene: Scene) -> None:
    for workflow in _QUIET:
        scene.traffic.at_random(workflow["name"], 1 / 30)


def slow_model(scene: Scene) -> None:
    scene.downstream["llm"].seconds *= scene.vary(4, 5)


def slow_archive(scene: Scene) -> None:
    scene.downstream["archive"].seconds *= scene.vary(6, 8)


def fail_carrier(scene: Scene) -> None:
    carrier = scene.downstream["carrier"]
    carrier.error_status, carrier.error_ratio = 503, 1


def _expect(finding: str, service: str, within_seconds: int) -> Expectation:
    never: tuple[Lever, ...] = ("add_workers", "raise_pool")
    return Expectation(
        finding, ("downstream",), {"host": host(service)}, never, within_seconds=within_seconds
    )


INCIDENTS = (
    Incident(
        "slow-long-runs",
        "A service that took 20 s becomes four times slower, under calls that arrive at random.",
        _expect("downstream_slow", "llm", 150),
        slow_model,
        long_runs,
        normal_seconds=100,
    ),
    Incident(
        "slow-many-workflows",
        "One host slows down behind 24 workflows that each run twice a minute.",
        _expect("downstream_slow", "archive", 60),
        slow_archive,
        quiet_workflows,
        workflows=_QUIET,
        normal_seconds=75,
    ),
    Incident(
        "failing-rare",
        "Every call gets 503, in a workflow that runs about once in 40 s.",
        _expect("downstream_failing", "carrier", 180),
        fail_carrier,
        lambda scene: scene.traffic.steady("parcel-pickup", 1 / 40),
        workflows=(webhook("parcel-pickup", call("Book pickup", "carrier")),),
    ),
)
