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

# Those whose evidence is read by other queries on SQLite, or which n8n stores differently there.
_ALSO_ON_SQLITE = (
    "feeds-down",
    "trigger-not-started",
    "webhook-unregistered",
    "switched-off",
    "listener-lost",
    "parent-stranded",
    "field-renamed",
    "error-workflow-deleted",
    "data-tables-filling",
    "data-tables-full",
    "slow-unsaved-regular",
    "throttling-hidden-unsaved",
)
INCIDENTS |= {
    incident.name: incident for incident in (INCIDENTS[name].on_sqlite() for name in _ALSO_ON_SQLITE)
}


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
