"""Adds scores up into the tables that docs/simulation.md shows."""

from statistics import median

from tests.simulation.generator import KINDS
from tests.simulation.judging import BAD_RUNS_ALLOWED
from tests.simulation.system import WEEK

LAB_SECONDS = 25.0

_SPEEDS = {
    "total": "A total failure is named by its 3rd bad run",
    "tenth": "A rise from no failures to one in ten is named by its 10th",
    "slowdown": "A 4-fold slowdown is named within 10 affected runs",
}


def _share(scores, test):
    count = sum(map(bool, map(test, scores)))
    return f"{count} of {len(scores)} ({count / len(scores):.1%})" if scores else "not run"


def _median(values):
    """What never happened counts as the largest."""
    middle = median(float("inf") if value is None else value for value in values)
    return "never" if middle == float("inf") else f"{middle:.0f}"


def _every(scores, test):
    return _share(scores, test), all(map(test, scores))


def _none(scores, test):
    return _share(scores, test), not any(map(test, scores))


def _alarms(score, severity):
    return sum(worst == severity for worst, _ in score.false_alarms)


def targets(scores, lab_scores):
    """Rows of a measure, its target, the result and whether it is met."""
    incidents = [score for score in scores if score.is_incident]
    weeks = [score for score in scores if score.kind == "healthy-week"]
    nights = [score for score in scores if score.kind == "healthy-night"]
    right = sum(score.right for score in incidents) >= 0.95 * len(incidents)
    yield "The leading cause is right", "95%", _share(incidents, lambda s: s.right), right
    yield (
        "The opposite lever, at medium or high confidence or by the scaling signal",
        "none",
        *_none(incidents, lambda s: s.opposite_levers),
    )
    for name in BAD_RUNS_ALLOWED:
        if timed := [score for score in incidents if score.speed_target == name]:
            result, met = _every(timed, lambda s: s.in_time)
            yield _SPEEDS[name], "all", f"{result}; median {_median(s.bad_runs for s in timed)}", met
    if lab_scores:
        seconds = _median(score.seconds for score in lab_scores)
        met = seconds != "never" and float(seconds) <= LAB_SECONDS
        result = f"{seconds} s, of {len(lab_scores)}"
        yield "Median time to the right cause at the lab's pace", f"{LAB_SECONDS:.0f} s", result, met
    yield (
        "It opens once, and for long enough for its alert",
        "all",
        *_every(incidents, lambda s: s.openings == 1 and s.alert_fires),
    )
    if healthy := weeks + nights:
        critical = _none(healthy, lambda s: _alarms(s, "critical"))
        yield "Healthy weeks and nights with a critical finding", "none", *critical
    if weeks:
        rate = sum(_alarms(s, "warning") for s in weeks) / (sum(s.healthy_seconds for s in weeks) / WEEK)
        result = f"{rate:.2f}; the worst of {len(weeks)} has {max(_alarms(s, 'warning') for s in weeks)}"
        yield "Warnings in a healthy week", "at most 1", result, rate <= 1
    if nights:
        rate = 7 * sum(_alarms(s, "warning") for s in nights) / len(nights)
        yield "Warnings in seven nightly batches, sampled every 5 s", "at most 1", f"{rate:.2f}", rate <= 1
    wrong = _share(incidents, lambda s: s.wrong_causes)
    yield "Another cause leads at some time, at medium or high confidence", "", wrong, None
    yield (
        "A finding in the healthy time before the fault",
        "",
        _share(incidents, lambda s: s.false_alarms),
        None,
    )
    followed = [score for score in incidents if score.closed is not None]
    yield "It closes after the failures end", "", _share(followed, lambda s: s.closed), None


_GROUPS = {
    **{f"`{kind}`": lambda s, kind=kind: s.kind == kind for kind in KINDS},
    "Under 1 run a minute": lambda s: s.per_second < 1 / 60,
    "1 to 60 runs a minute": lambda s: 1 / 60 <= s.per_second < 1,
    "Over 1 run a second": lambda s: s.per_second >= 1,
    "Runs of over a minute": lambda s: s.run_seconds > 60,
    "Over 100 workflows": lambda s: s.workflows > 100,
    "All successes saved": lambda s: s.saved,
    "Some or no successes saved": lambda s: not s.saved,
    "Sampled every 5 s": lambda s: s.interval_seconds <= 5,
}


def render(scores, lab_scores):
    lines = ["| Measure | Target | Result | |", "| --- | --- | --- | --- |"]
    for measure, target, result, met in targets(scores, lab_scores):
        lines.append(
            f"| {measure} | {target} | {result} | {({True: 'met', False: '**missed**', None: ''})[met]} |"
        )
    lines += [
        "",
        "| Incidents | Right cause | Opposite lever | Opens once and alerts |",
        "| --- | --- | --- | --- |",
    ]
    for name, belongs in _GROUPS.items():
        if group := [score for score in scores if score.is_incident and belongs(score)]:
            opposite = sum(bool(score.opposite_levers) for score in group)
            once = sum(score.openings == 1 and score.alert_fires for score in group)
            lines.append(f"| {name} | {_share(group, lambda s: s.right)} | {opposite} | {once} |")
    return "\n".join(lines)
