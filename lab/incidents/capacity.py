"""Incidents in which n8n itself is the limit."""

import math
from dataclasses import replace

from lab.builders import node, post, set_field, webhook
from lab.downstream import host
from lab.incidents.scene import Expectation, Incident, Scene, Step, normally
from lab.workflows import busy_expression

OTHERS_SHARE = 0.11
"""Of the slots, what normal traffic needs apart from the invoices."""

_BUSY = busy_expression("$('Webhook').first().json.body.ms / 4")
_HASH = {"action": "hash", "type": "SHA256", "value": f"{_BUSY} rounds", "dataPropertyName": "hash"}
_SIGNING = webhook(
    "catalog-sign",
    set_field("Normalise", "rounds", _BUSY),
    node("Hash products", "crypto", 1, _HASH),
    set_field("Add prices", "rounds", _BUSY),
    node("Hash prices", "crypto", 1, _HASH),
)
_STATUS_CHECK = webhook("render-status", post("Ask for status", f"http://{host('renderer')}/status"))


def overload(scene: Scene) -> None:
    scene.fill_slots("invoice-render", "renderer", scene.vary(1.1, 1.3))


def overload_with_slow_runs(scene: Scene) -> None:
    """The right count runs from the fewest workers that keep up to one more than leave a fifth free."""
    share = scene.vary(1.3, 1.45)
    scene.fill_slots("invoice-render", "renderer", share)
    busy_workers = (share + OTHERS_SHARE) * scene.shape.workers
    scene.right_workers = math.ceil(busy_workers), math.ceil(busy_workers / 0.8) + 1


def render_slowly(scene: Scene) -> None:
    """With few runs a second, a fleet of twice the size still fits a small machine."""
    scene.downstream["renderer"].seconds = scene.vary(3.8, 4.4)


def run_unsaved(scene: Scene) -> None:
    scene.traffic.steady("audit-trail", 0.5)


def overload_unsaved(scene: Scene) -> None:
    scene.fill_slots("audit-trail", "archive", scene.vary(1.1, 1.3))


def throttle_a_minor_workflow(scene: Scene) -> None:
    warehouse = scene.downstream["warehouse"]
    warehouse.error_status, warehouse.error_ratio = 429, scene.vary(0.4, 0.6)


def overload_and_throttle_another_path(scene: Scene) -> None:
    renderer = scene.downstream["renderer"]
    renderer.error_path, renderer.error_status, renderer.error_ratio = "/status", 429, 1
    overload(scene)


def compute_a_little(scene: Scene) -> None:
    scene.traffic.steady("catalog-dedupe", 0.3, ms=20)


def _compute_a_lot(workflow: str) -> Step:
    def cause(scene: Scene) -> None:
        seconds = scene.vary(0.7, 1.0)
        per_second = scene.vary(1.2, 1.35) * scene.shape.workers / seconds
        scene.traffic.steady(workflow, per_second, ms=round(seconds * 1000))

    return cause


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
        cure=Scene.follow_scaling_signal,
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
        "overload-and-429s-same-host",
        "An overload, while a tiny workflow gets instant 429s from another path of the same host.",
        replace(
            _too_few_slots("invoice-render"),
            beside=("downstream_throttling",),
            second="downstream_throttling",
        ),
        overload_and_throttle_another_path,
        normally("render-status", 0.3),
        workflows=(_STATUS_CHECK,),
        lasts_seconds=80,
    ),
    Incident(
        "overload-autoscaled",
        "An overload, with an autoscaler that obeys the signal. The backlog must drain.",
        replace(_too_few_slots("invoice-render"), throughout=False, drains=True),
        overload_with_slow_runs,
        render_slowly,
        lasts_seconds=120,
        autoscaled=True,
    ),
    Incident(
        "cpu-bound",
        "One workflow computes in the workers' event loop, which slows every HTTP call beside it.",
        Expectation(
            "worker_cpu_bound", ("self",), {"workflow": "catalog-dedupe"}, ("blame_downstream", "raise_pool")
        ),
        _compute_a_lot("catalog-dedupe"),
        prepare=compute_a_little,
    ),
    Incident(
        "cpu-bound-new",
        "A workflow of Set and Crypto nodes that has never run before fills the workers' event loop.",
        Expectation(
            "worker_cpu_bound", ("self",), {"workflow": "catalog-sign"}, ("blame_downstream", "raise_pool")
        ),
        _compute_a_lot("catalog-sign"),
        workflows=(_SIGNING,),
        lasts_seconds=80,
    ),
    Incident(
        "starvation",
        "Callers who wait for their answer keep every slot, and background jobs never get one.",
        Expectation("priority_starvation", ("self",), never=("blame_downstream", "raise_pool")),
        crowd_out_background_jobs,
    ),
)
