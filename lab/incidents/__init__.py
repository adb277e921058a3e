"""Every incident that the lab can cause, by name."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager

from lab.deployment import Lab
from lab.incidents import (
    capacity,
    connections,
    consumers,
    downstream,
    healthy,
    intake,
    limits,
    listeners,
    models,
    nodes,
    processes,
    real_pace,
    runaways,
    storage,
    triggers,
    workflows,
)
from lab.incidents.scene import Scene

_MODULES = (
    capacity,
    downstream,
    limits,
    real_pace,
    models,
    nodes,
    connections,
    consumers,
    processes,
    workflows,
    listeners,
    triggers,
    intake,
    runaways,
    storage,
    healthy,
)

INCIDENTS = {incident.name: incident for module in _MODULES for incident in module.INCIDENTS}


@contextmanager
def ongoing(lab: Lab, name: str) -> Iterator[Scene]:
    """Causes an incident on top of normal traffic, and returns to normal traffic afterwards."""
    try:
        with Scene(lab, INCIDENTS[name]) as scene:
            lab.arrange(scene.shape)
            scene.prepare()
            scene.cause()
            yield scene
    finally:
        # After Ctrl-C the lab is about to close, and nobody wants to wait for its backlog.
        if not isinstance(sys.exception(), KeyboardInterrupt):
            lab.settle(forget=False)
            lab.normal_traffic()
