"""What a fault must have done to count as an incident. All of it is read from the model alone."""

from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class Damage:
    """From the onset up to one round."""

    ended_badly: int = 0
    """Runs that the fault failed or slowed."""
    with_errors: int = 0
    """Of them, those with an error."""
    bad_seconds: float = 0.0
    usual_seconds: float = 0.0
    """What they took, and what they would have taken."""
    overdue: int = 0
    refused: int = 0
    missed: int = 0
    heap_bytes: float = 0.0


def _waits(case, round_, jobs):
    return round_.waiting >= jobs and round_.oldest_wait_seconds >= case.system.max_wait_seconds / 2


def _is_backed_up(case, round_):
    """Workers that only move the jobs into a saturated service's own line do not end a backlog.

    Nor do those that an autoscaler feeds to work which makes itself.
    """
    if case.loop and round_.load.futile:
        return True
    moved = case.fleet_changes and round_.load.exceeds_limit and round_.in_line >= max(10, round_.load.limit)
    return moved or _waits(case, round_, 10)


def _is_slow(damage):
    least = max(2 * damage.usual_seconds, damage.usual_seconds + damage.ended_badly)
    return damage.ended_badly >= 15 and damage.bad_seconds >= least


HARMS = {
    "failures": lambda case, r: r.damage.ended_badly >= (6 if case.incident.speed_target == "total" else 15),
    "slowness": lambda case, r: _is_slow(r.damage),
    "backlog": _is_backed_up,
    "slowness or backlog": lambda case, r: _is_slow(r.damage) or _is_backed_up(case, r),
    "wait": lambda case, r: _waits(case, r, 1),
    "hanging": lambda case, r: r.damage.overdue >= 0.8 * case.system.slots,
    "refusals": lambda case, r: r.damage.refused >= 15,
    "crashes": lambda case, r: r.damage.ended_badly >= 3,
    "silence": lambda case, r: r.damage.missed >= 2,
    "memory": lambda case, r: r.damage.heap_bytes >= 0.9 * case.system.heap_limit_bytes,
}


def is_harmed(case, round_):
    return HARMS[case.incident.harm](case, round_)


def is_valid(case, played):
    """The healthy time was healthy, and the fault did harm: by its end, or before workers were added."""
    if played.worst_wait_seconds >= case.system.max_wait_seconds / (4 if case.incident else 1.5):
        return False
    if case.incident is None:
        return True
    during = [round_ for round_ in played.rounds if case.onset <= round_.at <= case.end]
    return any(is_harmed(case, round_) for round_ in (during if case.fleet_changes else during[-1:]))
