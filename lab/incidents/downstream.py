"""Incidents in which a service that the workflows call is the limit."""

import threading
from dataclasses import replace

from lab.builders import call, webhook
from lab.downstream import host
from lab.incidents.scene import Expectation, Incident, Scene, Step, normally
from lab.vitals import Vitals


def throttle_batches(scene: Scene) -> None:
    """On average the warehouse could cope; it is the number of calls at once that it refuses."""
    scene.downstream["warehouse"].admits = 2 * scene.shape.workers
    batch, every_seconds = scene.shape.slots + 2, scene.vary(6, 8)

    def send_batches() -> None:
        while True:
            scene.traffic.burst("inventory-sync", batch)
            scene.pause(every_seconds)

    scene.meanwhile(send_batches)


def lower_concurrency(scene: Scene, _: Vitals) -> None:
    scene.lab.arrange(replace(scene.shape, concurrency=2), gently=True)


def _throttle(workflow: str, service: str) -> Step:
    def cause(scene: Scene) -> None:
        limited = scene.downstream[service]
        limited.admits = 2 if scene.shape.slots < 15 else 3
        scene.traffic.steady(workflow, scene.vary(1.5, 1.8) * limited.admits / limited.seconds)

    return cause


def throttle_and_restart_workers(scene: Scene) -> None:
    _throttle("shipping-label", "carrier")(scene)

    def restart() -> None:
        scene.pause(scene.vary(40, 45))
        for worker in scene.lab.fleet.workers:
            worker.n8n.stop()
        scene.lab.arrange(scene.shape)

    scene.meanwhile(restart)


def _slow_down(service: str, per_second: float) -> Step:
    def cause(scene: Scene) -> None:
        scene.downstream[service].seconds = scene.vary(1.3, 1.6) * scene.shape.slots / per_second

    return cause


def store_events_quickly(scene: Scene) -> None:
    scene.downstream["archive"].seconds = 0.1
    scene.traffic.steady("audit-trail", 1)


def store_events_slowly(scene: Scene) -> None:
    scene.downstream["archive"].seconds = 3


def refuse_every_contact(scene: Scene) -> None:
    scene.downstream["crm"].admits = 0


def serve_one_at_a_time(scene: Scene) -> None:
    warehouse = scene.downstream["warehouse"]
    warehouse.lanes = threading.Semaphore()
    scene.traffic.steady("inventory-sync", scene.vary(1.7, 2.0) / warehouse.seconds)


def answer_503(scene: Scene) -> None:
    erp = scene.downstream["erp"]
    erp.error_status, erp.error_ratio = 503, scene.vary(0.7, 1.0)


def never_answer(scene: Scene) -> None:
    scene.downstream["warehouse"].seconds = 3600


def call_own_webhook(scene: Scene) -> None:
    """Once the callers hold every slot, the executions that they wait for can never start.

    Those go first in the queue, so it takes a moment's delay on the way for the callers to get every slot."""
    scene.downstream["n8n"].seconds = 2 * scene.downstream["renderer"].seconds
    scene.traffic.burst("loan-offer", 2 * scene.shape.slots)
    scene.fill_slots("loan-offer", "bureau", 0.8)


def _expect(finding: str, workflow: str, node: str, service: str) -> Expectation:
    subject = {"workflow": workflow, "node": node, "host": host(service)}
    return Expectation(finding, ("downstream",), subject, ("add_workers", "raise_pool"))


_SLOW_WAREHOUSE = _expect("downstream_slow", "inventory-sync", "Call warehouse", "warehouse")
_REGULAR = {"regular": True, "concurrency": 20}
_CONTACT_SYNC = webhook(
    "contact-sync",
    call("Write contact", "crm", onError="continueRegularOutput"),
    saveDataSuccessExecution="none",
)

INCIDENTS = (
    Incident(
        "throttling",
        "Stock updates come in batches, and the warehouse answers 429 to all but a few at once.",
        _expect("downstream_throttling", "inventory-sync", "Call warehouse", "warehouse"),
        throttle_batches,
        cure=lower_concurrency,
    ),
    Incident(
        "throttling-retries",
        "The carrier answers 429, and the node's retries fill the slots.",
        _expect("downstream_throttling", "shipping-label", "Buy label", "carrier"),
        _throttle("shipping-label", "carrier"),
        prepare=normally("shipping-label", 0.5),
    ),
    Incident(
        "throttling-restart",
        "The same, and then all workers are restarted. The signal must not rise.",
        replace(
            _expect("downstream_throttling", "shipping-label", "Buy label", "carrier"),
            beside=("no_workers",),
            throughout=False,
            signal_holds=True,
        ),
        throttle_and_restart_workers,
        prepare=normally("shipping-label", 0.5),
        lasts_seconds=130,
    ),
    Incident(
        "throttling-hidden",
        "The CRM answers 429 to a node that continues on error, so every execution succeeds.",
        _expect("downstream_throttling", "crm-update", "Update contact", "crm"),
        _throttle("crm-update", "crm"),
        prepare=normally("crm-update", 0.5),
    ),
    Incident(
        "throttling-hidden-unsaved",
        "The same for every call, in regular mode, under a workflow that saves no successes.",
        replace(
            _expect("downstream_failing", "contact-sync", "Write contact", "crm"),
            bottlenecks=(),
            evidence="quick_ratio",
        ),
        refuse_every_contact,
        prepare=normally("contact-sync", 1),
        shape=_REGULAR,
        workflows=(_CONTACT_SYNC,),
        normal_seconds=40,
    ),
    Incident(
        "slow",
        "The warehouse takes many times longer over each call, at the same rate of calls.",
        _SLOW_WAREHOUSE,
        _slow_down("warehouse", 2.5),
        prepare=normally("inventory-sync", 2.5),
    ),
    Incident(
        "slow-under-load",
        "The warehouse serves one call at a time, so it slows as concurrency rises.",
        _SLOW_WAREHOUSE,
        serve_one_at_a_time,
    ),
    Incident(
        "slow-unsaved",
        "A service slows down under a workflow that saves no successes.",
        replace(_SLOW_WAREHOUSE, subject={"workflow": "audit-trail"}),
        _slow_down("archive", 1.5),
        prepare=normally("audit-trail", 1.5),
    ),
    Incident(
        "slow-unsaved-regular",
        "In regular mode, a call of such a workflow goes from 0.1 s to 3 s, and no run has to wait.",
        replace(_expect("downstream_slow", "audit-trail", "Store event", "archive"), bottlenecks=()),
        store_events_slowly,
        prepare=store_events_quickly,
        shape=_REGULAR,
        normal_seconds=40,
    ),
    Incident(
        "slow-cold",
        "n8n-vitals is installed while the warehouse is already slow.",
        _SLOW_WAREHOUSE,
        _slow_down("warehouse", 2.5),
        prepare=normally("inventory-sync", 2.5),
        head_start_seconds=25,
    ),
    Incident(
        "slow-subworkflow",
        "A service slows down that only a sub-workflow calls much.",
        _expect("downstream_slow", "reserve-stock", "Reserve item", "erp"),
        _slow_down("erp", 2.6),
        prepare=normally("order-fulfil", 2),
    ),
    Incident(
        "failing",
        "The ERP answers 503.",
        _expect("downstream_failing", "order-intake", "Create order", "erp"),
        answer_503,
    ),
    Incident(
        "hung",
        "The warehouse accepts calls and never answers.",
        Expectation(
            "slots_hung",
            ("downstream", "self"),
            {"workflow": "inventory-sync"},
            ("add_workers", "raise_pool"),
            within_seconds=90,
        ),
        never_answer,
        prepare=normally("inventory-sync", 1.2),
    ),
    Incident(
        "self-call",
        "A workflow calls a webhook of its own n8n, until the callers hold every slot.",
        Expectation("slots_hung", ("self",), {"workflow": "loan-offer"}, ("raise_pool",), within_seconds=90),
        call_own_webhook,
        prepare=normally("loan-offer", 0.3),
    ),
)
