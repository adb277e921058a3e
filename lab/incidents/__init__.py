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

_UNLIKE_ON_1X = {
    "An unsaved run leaves no row": (
        "overload-unsaved slow-unsaved slow-unsaved-regular throttling-hidden-unsaved self-trigger-hidden "
        "slow-unsaved-sqlite"
    ),
    "A timeout ends no hung call": "hung timed-out timed-out-holding",
    "Task runners are optional": (
        "runners-busy runner-missing runner-missing-mixed runner-timeout runner-dies code-waits"
    ),
    "There are no pool gauges": "pool pool-uneven pool-everywhere",
    "The job of a killed worker runs again": "worker-killed worker-killed-busy",
    "There is no registry of processes": "main-crash-loop worker-crash-loop extra-main other-key",
    "Other records show a trigger's state": (
        "schedule-missed trigger-not-started trigger-not-started-sqlite switched-off listener-lost "
        "duplicate-runs healthy-deploys"
    ),
    "A workflow runs without being published": "error-workflow-deleted error-workflow-closed parent-stranded",
    "Data tables have another cap and measure": "data-tables-filling data-tables-full",
}


def scored_on(version: str) -> list[str]:
    """On 1.x, only the incidents in which n8n behaves differently."""
    unlike = " ".join(_UNLIKE_ON_1X.values()).split()
    names = unlike if version.startswith("1.") else INCIDENTS
    return [name for name in names if INCIDENTS[name].applies_to(version)]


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
