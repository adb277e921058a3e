"""Compares what n8n-vitals says with what an incident should make it say."""

from typing import Any

from lab.incidents.scene import Expectation, Lever


def is_right(status: Any, expect: Expectation) -> bool:
    """The leading finding, its reason, its subject and the bottleneck are all as expected."""
    if expect.finding is None:
        return bool(status["status"] == "ok")
    if not status["findings"]:
        return False
    leading = status["findings"][0]
    return (
        leading["id"] == expect.finding
        and expect.reason in (None, leading.get("reason"))
        and all(leading["subject"].get(name) == value for name, value in expect.subject.items())
        and (not expect.bottlenecks or status["bottleneck"] in expect.bottlenecks)
    )


def is_troubled(status: Any, expect: Expectation) -> bool:
    """A cure has not worked while this holds."""
    found = {finding["id"] for finding in status["findings"]}
    return status["status"] == "unknown" or bool(found & {expect.finding, "backlog_growing"})


def stray_findings(status: Any, expect: Expectation) -> set[str]:
    """Findings above `info` that are not true of this incident."""
    allowed = {expect.finding, *expect.beside, "backlog_growing"} if expect.finding else set()
    return {finding["id"] for finding in status["findings"] if finding["severity"] != "info"} - allowed


def opposite_levers(status: Any, scale: Any, expect: Expectation) -> set[Lever]:
    """The harmful moves that this status and scaling signal would lead someone to make."""
    ids = {finding["id"] for finding in status["findings"]} - set(expect.beside)
    # A service that really is in trouble is rightly the verdict until there is a backlog to blame on it.
    excused = any(name.startswith("downstream_") for name in expect.beside) and "backlog_growing" not in ids
    pulled: dict[Lever, bool] = {
        "add_workers": bool(ids & {"capacity_exhausted", "priority_starvation"})
        or (scale is not None and scale["desired_workers"] > max(scale["current_workers"], 1)),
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
