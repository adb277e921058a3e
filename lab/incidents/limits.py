"""Incidents that look like too few slots, because a service is only a little slower, or slows bit by bit."""

import threading
import time
from dataclasses import replace

from lab.builders import call, webhook
from lab.downstream import host
from lab.incidents.capacity import render_slowly
from lab.incidents.scene import Expectation, Incident, Scene

RAMP_SECONDS = 180

_STORE = call("Store order", "archive")
_ARCHIVING = webhook("order-archive", _STORE)
_TIMED_STORE = _STORE | {"parameters": _STORE["parameters"] | {"options": {"timeout": 30_000}}}


def render_in_three_seconds(scene: Scene) -> None:
    scene.downstream["renderer"].seconds = scene.vary(2.8, 3.3)
    scene.fill_slots("invoice-render", "renderer", 0.2)


def _saturate(scene: Scene, share: float, load: float) -> None:
    """The renderer serves this share of the slots at once, and is asked for `load` times what it can do."""
    renderer, lanes = scene.downstream["renderer"], round(share * scene.shape.slots)
    renderer.lanes = threading.Semaphore(lanes)
    scene.traffic.steady("invoice-render", load * lanes / renderer.seconds)


def saturate_below_the_slots(scene: Scene) -> None:
    _saturate(scene, scene.vary(0.72, 0.78), scene.vary(1.3, 1.45))


def saturate_and_add_workers(scene: Scene) -> None:
    saturate_below_the_slots(scene)
    scene.right_workers = 1, scene.shape.workers

    def add_workers() -> None:
        scene.pause(scene.vary(45, 55))
        scene.set_workers(scene.shape.workers + 2)

    scene.meanwhile(add_workers)


def saturate_at_the_slots(scene: Scene) -> None:
    """Other workflows hold a slot or two, so one more worker helps a little, and any further one does not."""
    _saturate(scene, 1, scene.vary(1.5, 1.65))
    scene.right_workers = scene.shape.workers, scene.shape.workers + 1


def archive_orders(scene: Scene) -> None:
    scene.downstream["archive"].seconds = scene.vary(1.9, 2.1)
    scene.fill_slots("order-archive", "archive", 0.15)


def archive_orders_at_random(scene: Scene) -> None:
    """The calls bunch, so the slots fill and empty several times before they stay full."""
    scene.downstream["archive"].seconds = seconds = scene.vary(1.9, 2.1)
    scene.traffic.at_random("order-archive", 0.18 * scene.shape.slots / seconds)


def slow_down_and_edit(scene: Scene) -> None:
    """The traffic rises a minute after the edit, when the workflows are sure to have been listed again."""
    scene.downstream["archive"].seconds *= scene.vary(3.9, 4.3)
    scene.undo.callback(scene.lab.editor.publish_edit, _ARCHIVING)

    def on_call() -> None:
        scene.pause(scene.vary(35, 40))
        scene.lab.editor.publish_edit(webhook("order-archive", _TIMED_STORE))
        scene.pause(60)
        scene.fill_slots("order-archive", "archive", scene.vary(1.4, 1.6))

    scene.meanwhile(on_call)


def slow_down_gradually(scene: Scene) -> None:
    archive, began = scene.downstream["archive"], time.monotonic()
    usual, worst = archive.seconds, scene.vary(13.5, 14.5)

    def ramp() -> None:
        while archive.seconds < worst:
            archive.seconds = min(worst, usual + (worst - usual) * (time.monotonic() - began) / RAMP_SECONDS)
            scene.pause(1)

    scene.meanwhile(ramp)


_SLOW_ARCHIVE = Expectation(
    "downstream_slow",
    ("downstream",),
    {"workflow": "order-archive", "node": "Store order", "host": host("archive")},
    ("add_workers", "raise_pool"),
)
_SATURATED = replace(
    _SLOW_ARCHIVE,
    subject={"workflow": "invoice-render", "node": "Render PDF", "host": host("renderer")},
    within_seconds=90,
    reason="saturated",
)

INCIDENTS = (
    Incident(
        "saturated",
        "The renderer serves three quarters as many calls at once as there are slots, and more arrive.",
        _SATURATED,
        saturate_below_the_slots,
        render_in_three_seconds,
        shape={"concurrency": 6},
        lasts_seconds=100,
    ),
    Incident(
        "saturated-workers-added",
        "The same, and someone adds two workers. The signal must go back to the count before.",
        _SATURATED,
        saturate_and_add_workers,
        render_in_three_seconds,
        shape={"concurrency": 6},
        lasts_seconds=170,
    ),
    Incident(
        "saturated-autoscaled",
        "The renderer serves as many calls at once as there are slots, and an autoscaler obeys the signal. "
        "That must end at no more workers than help.",
        replace(_SATURATED, never=("raise_pool",), beside=("capacity_exhausted",), within_seconds=180),
        saturate_at_the_slots,
        render_slowly,
        lasts_seconds=220,
        autoscaled=True,
    ),
    Incident(
        "slow-edited",
        "A service becomes four times slower. A timeout is set on its node, and then the traffic rises.",
        # Until the traffic rises, slots are to spare.
        replace(_SLOW_ARCHIVE, bottlenecks=("downstream", "none")),
        slow_down_and_edit,
        archive_orders,
        workflows=(_ARCHIVING,),
        lasts_seconds=165,
    ),
    Incident(
        "slow-gradually",
        "A service slows from 2 s to 14 s in three minutes, until the load exceeds the slots.",
        replace(_SLOW_ARCHIVE, within_seconds=RAMP_SECONDS),
        slow_down_gradually,
        archive_orders_at_random,
        workflows=(_ARCHIVING,),
        lasts_seconds=RAMP_SECONDS + 40,
    ),
)
