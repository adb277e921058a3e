"""Incidents in which n8n itself is the limit."""

from dataclasses import replace

from lab.incidents.scene import Expectation, Incident, Scene
from lab.vitals import Vitals

_MOST_WORKERS = 6  # What a small machine can start.


def overload(scene: Scene) -> None:
    scene.fill_slots("invoice-render", "renderer", scene.vary(1.1, 1.3))


def follow_scaling_signal(scene: Scene, vitals: Vitals) -> None:
    def autoscale() -> None:
        while True:
            shape = scene.lab.fleet.shape
            if (scale := vitals.scale()) and scale["desired_workers"] != shape.workers:
                workers = min(scale["desired_workers"], _MOST_WORKERS)
                scene.lab.arrange(replace(shape, workers=workers), gently=True)
            scene.pause(5)

    scene.meanwhile(autoscale)


def run_unsaved(scene: Scene) -> None:
    scene.traffic.steady("audit-trail", 0.5)


def overload_unsaved(scene: Scene) -> None:
    scene.fill_slots("audit-trail", "archive", scene.vary(1.1, 1.3))


def throttle_a_minor_workflow(scene: Scene) -> None:
    warehouse = scene.downstream["warehouse"]
    warehouse.error_status, warehouse.error_ratio = 429, scene.vary(0.4, 0.6)


def compute_a_little(scene: Scene) -> None:
    scene.traffic.steady("catalog-dedupe", 0.3, ms=20)


def compute_a_lot(scene: Scene) -> None:
    seconds = scene.vary(0.7, 1.0)
    per_second = scene.vary(1.2, 1.35) * scene.shape.workers / seconds
    scene.traffic.steady("catalog-dedupe", per_second, ms=round(seconds * 1000))


def crowd_out_background_jobs(scene: Scene) -> None:
    scene.traffic.callers("credit-check", round(scene.vary(1.7, 2.0) * scene.shape.slots))


def _too_few_slots(workflow: str) -> Expectation:
    return Expectation(
        "capacity_exhausted", ("self",), {"workflow": workflow}, ("blame_downstream", "raise_pool")
    )


INCIDENTS = (
    Incident(
        "overload",
        "More invoices arrive than the slots can render.",
        _too_few_slots("invoice-render"),
        overload,
        cure=follow_scaling_signal,
    ),
    Incident(
        "overload-unsaved",
        "An overload by a workflow that saves no successes.",
        _too_few_slots("audit-trail"),
        overload_unsaved,
        prepare=run_unsaved,
    ),
    Incident(
        "overload-cold",
        "n8n-vitals is installed in the middle of an overload.",
        _too_few_slots("invoice-render"),
        overload,
        head_start_seconds=25,
    ),
    Incident(
        "overload-regular",
        "An overload in regular mode, with no Redis.",
        _too_few_slots("invoice-render"),
        overload,
        shape={"regular": True},
    ),
    Incident(
        "overload-and-429s",
        "An overload, while a minor workflow gets the 429s it always gets.",
        replace(_too_few_slots("invoice-render"), beside=("downstream_throttling",)),
        overload,
        prepare=throttle_a_minor_workflow,
    ),
    Incident(
        "cpu-bound",
        "One workflow computes in the workers' event loop, which slows every HTTP call beside it.",
        Expectation(
            "worker_cpu_bound", ("self",), {"workflow": "catalog-dedupe"}, ("blame_downstream", "raise_pool")
        ),
        compute_a_lot,
        prepare=compute_a_little,
    ),
    Incident(
        "starvation",
        "Callers who wait for their answer keep every slot, and background jobs never get one.",
        Expectation("priority_starvation", ("self",), never=("blame_downstream", "raise_pool")),
        crowd_out_background_jobs,
    ),
)
