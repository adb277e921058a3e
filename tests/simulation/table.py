"""Adds scores up into the tables that docs/simulation.md shows."""

from statistics import mean, median

from tests.simulation.judging import BAD_RUNS_ALLOWED
from tests.simulation.kinds import KINDS
from tests.simulation.system import WEEK

LAB_SECONDS = 25.0
MOST_WAITING_RATIO = 1.5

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


def _most(scores, test):
    return _share(scores, test), sum(map(test, scores)) >= 0.95 * len(scores)


def _none(scores, test):
    return _share(scores, test), not any(map(test, scores))


def _alarms(score, severity):
    return sum(worst == severity for worst, _ in score.false_alarms)


def _ratio(own, oracle):
    return own / oracle if oracle else float("inf") if own else 1.0


def _loop_targets(overloads):
    yield (
        "In a true overload, the fleet is within one worker or 20% of the oracle's after three steps",
        "95%",
        *_most(overloads, lambda loop: loop.near_oracle),
    )
    waits = [(loop.costs["signal"].waiting_hours, loop.costs["oracle"].waiting_hours) for loop in overloads]
    total, middle = _ratio(*map(sum, zip(*waits, strict=True))), median(_ratio(*pair) for pair in waits)
    yield (
        "Waiting in true overloads, against the oracle's",
        f"at most {MOST_WAITING_RATIO} times",
        f"{total:.2f} times in all; median {middle:.2f}",
        total <= MOST_WAITING_RATIO,
    )
    yield (
        "A true overload is stuck below the workers that would help",
        "none",
        *_none(overloads, lambda loop: loop.stuck),
    )


def targets(scores, lab_scores):
    """Rows of a measure, its target, the result and whether it is met."""
    incidents = [score for score in scores if score.is_incident]
    weeks = [score for score in scores if score.kind == "healthy-week"]
    nights = [score for score in scores if score.kind == "healthy-night"]
    harmful = [score for score in incidents if not score.averted]
    yield "The leading cause is right", "95%", *_most(harmful, lambda s: s.right)
    yield (
        "More workers are advised as a cure where they buy nothing",
        "never",
        *_none(incidents, lambda s: s.useless_workers),
    )
    yield (
        "The opposite lever, at medium or high confidence or by the scaling signal",
        "none",
        *_none(incidents, lambda s: s.opposite_levers),
    )
    if overloads := [score.loop for score in incidents if score.loop and score.loop.true_overload]:
        yield from _loop_targets(overloads)
    for name in BAD_RUNS_ALLOWED:
        if timed := [score for score in harmful if score.speed_target == name]:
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
        *_every(harmful, lambda s: s.openings == 1 and s.alert_fires),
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
    yield (
        "A check fails because of a bug in n8n-vitals",
        "never",
        *_none(scores + lab_scores, lambda s: s.bugs),
    )
    yield "Workers came so early that no finding was needed", "", _share(incidents, lambda s: s.averted), None
    pairs = [score for score in incidents if score.second_shown is not None]
    yield "A second fault that fails runs is shown too", "", _share(pairs, lambda s: s.second_shown), None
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
    "An autoscaler obeys the signal": lambda s: s.loop,
    "Someone follows the advice": lambda s: s.people == "advice",
    "Someone makes a harmless edit": lambda s: s.people == "edit",
    "Someone restarts the workers": lambda s: s.people == "restart",
    "Someone adds workers": lambda s: s.people == "more-workers",
}


def _saturates(loop):
    return loop.costs["signal"].calls_over_limit is not None


_LOOP_GROUPS = {
    "Overloads that workers cure": lambda loop: loop.true_overload and not _saturates(loop),
    "Overloads that workers help up to a limit": lambda loop: loop.true_overload and _saturates(loop),
    "Saturated services": lambda loop: not loop.true_overload and _saturates(loop),
    "Slow, hung or self-made work": lambda loop: not loop.true_overload and not _saturates(loop),
}


def _autoscalers(loops):
    yield "| Closed loops | Scaled by | Worker-hours | Hours of waiting | Calls in flight ÷ limit |"
    yield "| --- | --- | --- | --- | --- |"
    for name, belongs in _LOOP_GROUPS.items():
        group = [loop for loop in loops if belongs(loop)]
        for place, scaler in enumerate(group[0].costs if group else ()):
            costs = [loop.costs[scaler] for loop in group]
            calls = [cost.calls_over_limit for cost in costs if cost.calls_over_limit is not None]
            yield (
                f"| {'' if place else f'{name} ({len(group)})'} | {scaler} "
                f"| {sum(cost.worker_hours for cost in costs):,.1f} "
                f"| {sum(cost.waiting_hours for cost in costs):,.1f} "
                f"| {f'{mean(calls):.1f}' if calls else ''} |"
            )


def render(scores, lab_scores):
    lines = ["| Measure | Target | Result | |", "| --- | --- | --- | --- |"]
    for measure, target, result, met in targets(scores, lab_scores):
        lines.append(
            f"| {measure} | {target} | {result} | {({True: 'met', False: '**missed**', None: ''})[met]} |"
        )
    if loops := [score.loop for score in scores if score.loop]:
        lines += ["", *_autoscalers(loops)]
    lines += [
        "",
        "| Incidents | Cases | Right cause | Buys nothing | Opposite lever | Opens once and alerts |",
        "| --- | --- | --- | --- | --- | --- |",
    ]
    for name, belongs in _GROUPS.items():
        if group := [score for score in scores if score.is_incident and belongs(score)]:
            opposite = sum(bool(score.opposite_levers) for score in group)
            once = sum(score.openings == 1 and score.alert_fires for score in group)
            useless = sum(bool(score.useless_workers) for score in group)
            right = _share([score for score in group if not score.averted], lambda s: s.right)
            lines.append(f"| {name} | {len(group)} | {right} | {useless} | {opposite} | {once} |")
    return "\n".join(lines)
