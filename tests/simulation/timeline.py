"""Shows each change of verdict in one case, beside the truth."""

from n8n_vitals.model.units import duration
from tests.simulation import causes
from tests.simulation.judging import score_of
from tests.simulation.reports import describe, loud, reports_of, signal_of


def heading(score):
    saved = "" if score.saved else ", unsaved"
    extras = "".join(f", {extra}" for extra in (score.loop and "closed loop", score.people) if extra)
    return (
        f"{score.kind} [{score.workflows} workflows, {score.per_second:.2g}/s of {score.run_seconds:.3g} s, "
        f"every {score.interval_seconds:.0f} s{saved}{extras}]"
    )


def _story(case):
    if case.incident:
        yield f"For {duration(case.incident.seconds)}, {case.incident.story}."
    if case.act:
        yield f"At {case.act.after_seconds:+.0f} s, {case.act.story}."
    if case.loop:
        who = "someone follows the advice" if case.loop.by_hand else "an autoscaler obeys the signal"
        yield (
            f"From {case.incident.fixed_fleet_seconds:+.0f} s, {who} every {case.loop.poll_seconds:.0f} s. "
            f"Workers take {case.loop.startup_seconds:.0f} s to start."
        )
    for at, workflow in case.edits:
        yield f"At {at - case.onset:+.0f} s, {workflow.id} is edited to take {workflow.mean_seconds:.3g} s."


def _fleet(round_, report, oracle):
    signal = signal_of(report)
    wanted = f"{signal.desired_workers}{' (trial)' * signal.trial}" if signal else "absent"
    return f"{round_.workers} workers, signal {wanted}" + (f", oracle {oracle.ordered}" if oracle else "")


def _truth(round_, held):
    load, names = round_.load, " or ".join(sorted(cause.findings[0] for cause in held))
    gain = "buys" if load.a_step_buys(round_.workers) else "buys nothing"
    return (
        f"{names}; a step {gain}",
        f"the load needs {load.slots:.3g} slots, and {load.served(round_.workers):.3g} can work",
    )


def show(case, played, every_round):
    ticks, system = list(reports_of(case, played)), case.system
    score = score_of(case, ticks, played.peers)
    print(f"{heading(score)}, {system.workers} × {system.concurrency} slots, n8n {system.n8n_major}.x")
    print(*_story(case), sep="\n")
    during = [round_ for round_ in played.rounds if round_.load]
    holding = causes.holding(case, during) if during else ()
    truths = {round_.at: _truth(round_, held) for round_, held in zip(during, holding, strict=True)}
    oracles = played.peers["oracle"].rounds if played.peers else [None] * len(ticks)
    fleet_before = verdict_before = truth_before = None
    for (round_, report), oracle in zip(ticks, oracles, strict=True):
        fleet, verdict = _fleet(round_, report, oracle), describe(report)
        truth, figures = truths.get(round_.at, (None, None))
        if truth and truth != truth_before:
            print(f"{round_.at - case.onset:+8.0f} s TRUTH: {truth}; {figures}")
        if every_round or (fleet, verdict) != (fleet_before, verdict_before):
            queue = f"{round_.bad_runs:4} bad {round_.waiting:4} waiting {round_.oldest_wait_seconds:5.0f} s"
            print(f"{round_.at - case.onset:+8.0f} s {queue}  {fleet}; {verdict}")
            if verdict != verdict_before and loud(report):
                print(f"{'':42}{loud(report)[0].summary}")
        fleet_before, verdict_before, truth_before = fleet, verdict, truth
    for name, cost in score.loop.costs.items() if score.loop else ():
        print(
            f"By the {name}: {cost.worker_hours:.2f} worker-hours, {cost.waiting_hours:.2f} hours of waiting."
        )
    print("; ".join(score.misses()) or "Nothing missed.")
