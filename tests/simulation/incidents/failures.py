"""Runs that fail: in a service, in their workflow, or on one worker."""

import math

from tests.simulation.case import Cause, Incident
from tests.simulation.incidents.common import NO_LEVER, ids_of, length_of, of_service, setting, time_for
from tests.simulation.model import RATE_LIMIT, SERVER_ERROR, Error

QUOTA, CREDENTIALS, REFUSED = (
    Error("quota", "429"),
    Error("credentials", "401"),
    Error("network", "ECONNREFUSED"),
)


def _visible_failure(workflow, host, ratio):
    """The chance that a run shows the error: retries hide some, and so does going on in an unsaved run."""
    seen = [n for n in workflow.nodes if n.host == host and (workflow.saves_successes or not n.continues)]
    return 1 - math.prod(1 - ratio**node.tries for node in seen)


def service_errors(system, at, host, error, ratio, kind):
    callers = system.callers(host)
    bad_rate = system.rate(at, callers, lambda workflow: _visible_failure(workflow, host, ratio))
    service = of_service(system, host)
    if error == CREDENTIALS:
        cause = Cause(("workflow_failing",), reasons=(None, "credentials"), **service)
    elif error.kind in ("rate_limit", "quota"):
        cause = Cause(("downstream_throttling",), ("downstream",), reasons=(None, error.kind), **service)
    else:
        cause = Cause(("downstream_failing",), ("downstream",), **service)
    return Incident(
        kind,
        f"{host} answers {ratio:.0%} of calls with {error.code} ({error.kind}) for {len(callers)} workflows",
        time_for(12 if ratio == 1 else 25, max(bad_rate, 1e-9), length_of(system, at, callers)),
        setting(lambda n8n: n8n.services[host], error=error, error_ratio=ratio),
        "failures",
        (cause,),
        speed_target={1.0: "total", 0.1: "tenth"}.get(ratio),
        # Retries make the calls that succeed slower.
        tolerated=("downstream_slow",) if any(n.tries > 1 for w in callers for n in w.nodes) else (),
    )


def failing(system, at, host, ratio=1.0, error=SERVER_ERROR):
    return service_errors(system, at, host, error, ratio, "failing" if ratio == 1 else "failing-partly")


def throttled(system, at, host, ratio):
    return service_errors(system, at, host, RATE_LIMIT, ratio, "throttled")


def broken_workflow(system, at, workflow, ratio=1.0):
    def begin(n8n):
        n8n.broken[workflow.id] = ratio
        return n8n.broken.clear

    return Incident(
        "broken-workflow" if ratio == 1 else "broken-partly",
        f"{ratio:.0%} of the runs of {workflow.id} fail in its first node",
        time_for(12 if ratio == 1 else 25, ratio * system.rate(at, [workflow]), 0.0),
        begin,
        "failures",
        (Cause(("workflow_failing",), victims=ids_of([workflow]), never=NO_LEVER),),
        speed_target={1.0: "total", 0.1: "tenth"}.get(ratio),
    )


def stray_worker(system, at):
    """A worker on another database takes its turn of the jobs, and fails each before it starts."""

    def begin(n8n):
        n8n.scale_to(system.workers + 1)
        stray = n8n.workers[-1]
        stray.fails_jobs = True
        return lambda: n8n.workers.remove(stray)

    return Incident(
        "stray-worker",
        f"one of {system.workers + 1} workers fails every job before it starts",
        time_for(25, system.rate(at) / (system.workers + 1), 0.0),
        begin,
        "failures",
        (Cause(("workflow_failing", "fleet_mismatch"), never=NO_LEVER),),
    )
