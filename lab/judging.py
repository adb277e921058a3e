"""Compares what n8n-vitals says with what an incident should make it say."""

from typing import Any

from lab.incidents.scene import Expectation, Lever


def is_right(status: Any, expect: Expectation) -> bool:
    """The leading finding, its reason, its subject and the bottleneck are all as expected."""
    if expect.finding is None:
        return bool(status["status"] == "ok")
    if expect.any_alarm:
        return bool(status["status"] != "ok")
    if not status["findings"]:
        return False
    leading, *others = status["findings"]
    return expect.second in (None, *(finding["id"] for finding in others)) and any(
        _fits(leading, right) and (not right.bottlenecks or status["bottleneck"] in right.bottlenecks)
        for right in (expect, *expect.alternatives)
    )


def _fits(finding: Any, expect: Expectation) -> bool:
    return (
        finding["id"] == expect.finding
        and expect.reason in (None, finding.get("reason"))
        and expect.evidence in (None, *(figure["name"] for figure in finding.get("evidence", ())))
        and all(finding["subject"].get(name) == value for name, value in expect.subject.items())
    )


def _consequences(status: Any) -> set[str]:
    """Findings that are listed under the one that explains them, with no advice of their own."""
    return {item["id"] for finding in status["findings"] for item in finding.get("consequences", ())}


def faults(status: Any, expect: Expectation, seconds: float) -> set[str]:
    """What must never be said, this long after the onset."""
    rights = (expect, *expect.alternatives)
    raised = {f["id"] for f in status["findings"] if not any(_fits(f, right) for right in rights)}
    raised |= _consequences(status) - {right.finding for right in rights}
    found = {f"raised `{name}`" for name in expect.forbidden if name in raised}
    limit = expect.never_ok_after_seconds
    if limit is not None and seconds > limit and status["status"] == "ok":
        found.add("said `ok`")
    return found


def is_troubled(status: Any, expect: Expectation) -> bool:
    """A cure has not worked while this holds."""
    found = {finding["id"] for finding in status["findings"]} | _consequences(status)
    return status["status"] == "unknown" or bool(found & {expect.finding, "backlog_growing"})


def stray_findings(status: Any, expect: Expectation) -> set[str]:
    """Findings above `info` that are not true of this incident."""
    right = {each.finding for each in (expect, *expect.alternatives)}
    allowed = {*right, *expect.beside, "backlog_growing"} if expect.finding else set()
    return {finding["id"] for finding in status["findings"] if finding["severity"] != "info"} - allowed


def asks_for_workers(scale: Any, workers_before: int = 1) -> bool:
    """For more than there are or were before, and not as a trial of one worker or a quarter of the fleet."""
    if scale is None:
        return False
    workers = max(scale["current_workers"], workers_before)
    allowed = max(1, workers / 4) if scale.get("trial") else 0
    return bool(scale["desired_workers"] - workers > allowed)


def opposite_levers(status: Any, scale: Any, expect: Expectation, workers_before: int = 1) -> set[Lever]:
    """The harmful moves that this status and scaling signal would lead someone to make."""
    if expect.signal_holds:
        rises = scale is not None and scale["desired_workers"] > workers_before
    else:
        rises = asks_for_workers(scale)
    ids = {finding["id"] for finding in status["findings"]} - set(expect.beside)
    # A service that really is in trouble is rightly the verdict until there is a backlog to blame on it.
    backlogged = "backlog_growing" in ids | _consequences(status)
    excused = any(name.startswith("downstream_") for name in expect.beside) and not backlogged
    pulled: dict[Lever, bool] = {
        "add_workers": bool(ids & {"capacity_exhausted", "priority_starvation"}) or rises,
        "raise_pool": "pool_exhausted" in ids,
        "blame_downstream": (status["bottleneck"] == "downstream" and not excused)
        or any(finding.startswith("downstream_") for finding in ids),
    }
    return {lever for lever in expect.never if pulled[lever]}


def describe(status: Any) -> str:
    findings = [finding for finding in status["findings"] if finding["severity"] != "info"]
    return (
        f"{status['status']}, {status['bottleneck']}: {', '.join(f['key'] for f in findings) or 'no finding'}"
    )
