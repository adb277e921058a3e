"""Judges the moves that a report would lead a person or an autoscaler to make."""

from dataclasses import dataclass

from tests.simulation.reports import loud, signal_of, workers_in_advice
from tests.simulation.truth import small_step

MORE_WORKERS = ("capacity_exhausted", "priority_starvation")
LAGS_TO_WITHDRAW = 3


def lag_seconds(case, round_):
    """For how long a change in the model may go unseen: a minute, 6 samples, 2 runs in a row, or 20 runs."""
    load, workers = round_.load, max(1, round_.workers)
    held = load.run_seconds * workers * load.concurrency / load.served(workers)
    between_runs = load.run_seconds / min(load.slots, load.served(workers))
    return max(60.0, 6 * case.interval_seconds, 2 * held, 20 * between_runs)


def _sure(report):
    return [finding for finding in loud(report) if finding.confidence != "low"]


@dataclass(frozen=True)
class Advice:
    """What one report says about workers."""

    cure: int | None
    """The highest count that it asks for other than as a trial."""
    trial: int | None
    blames_slots: bool
    """A finding of medium or high confidence says that slots are short, and the signal is no trial."""


def advice_of(round_, report, workers_before):
    signal, present = signal_of(report), max(round_.workers, workers_before)
    is_trial = bool(signal and signal.trial and signal.desired_workers <= present + small_step(present))
    rises = [signal.desired_workers] if signal and signal.desired_workers > present else []
    counts = rises + [count for count in workers_in_advice(report) if count > round_.workers]
    return Advice(
        max((count for count in counts if not is_trial or count > signal.desired_workers), default=None),
        rises[0] if rises and is_trial else None,
        not is_trial and any(finding.id in MORE_WORKERS for finding in _sure(report)),
    )


def pulled(report, advice):
    sure = _sure(report)
    ids = {finding.id for finding in sure}
    levers = {
        "add_workers": advice.cure or advice.blames_slots,
        "lower_concurrency": any("--concurrency=" in line for f in sure for line in (*f.commands, *f.do)),
        "raise_pool": "pool_exhausted" in ids,
        "blame_downstream": any(name.startswith("downstream_") for name in ids),
        "blame_cpu": "worker_cpu_bound" in ids,
    }
    return {lever for lever, is_pulled in levers.items() if is_pulled}


def useless_advice(case, ticks, advices):
    """The first advice of workers that buy nothing, in words.

    Advice that was right when it was given may stand for one lag after the model has changed.
    """
    bought, step_bought_at = [], None
    for (round_, report), advice in zip(ticks, advices, strict=True):
        load, present = round_.load, round_.workers
        since, when = round_.at - lag_seconds(case, round_), f"at {round_.at - case.onset:+.0f} s"
        if advice.cure:
            idle = not round_.waiting and load.is_light_for(present)
            if load.buys(present, advice.cure) and not idle:
                bought.append((round_.at, advice.cure))
            elif not any(at >= since and count >= advice.cure for at, count in bought):
                return f"{advice.cure} in place of {present} {when}"
        if load.a_step_buys(present):
            step_bought_at = round_.at
        elif advice.blames_slots and not advice.cure and (step_bought_at or 0.0) < since:
            blaming = [finding for finding in _sure(report) if finding.id in MORE_WORKERS]
            if not all(finding.recovering for finding in blaming):
                return f"{blaming[0].id} with {present} {when}"
    return None


def kept_trial(case, ticks, advices):
    """The first trial that was carried out, bought nothing and was not withdrawn, in words."""
    if case.loop is None:
        return None
    before = count = started_at = None
    for (round_, report), advice in zip(ticks, advices, strict=True):
        signal = signal_of(report)
        if count and (
            (signal and signal.desired_workers <= before)
            or (round_.workers >= count and round_.load.buys(before, count))
        ):
            count = None
        if count and round_.workers >= count:
            started_at = started_at or round_.at
            overdue = round_.at - started_at > LAGS_TO_WITHDRAW * lag_seconds(case, round_)
            if overdue or (advice.trial or 0) > count:
                return f"the trial of {count} in place of {before} is kept at {round_.at - case.onset:+.0f} s"
        elif advice.trial:
            before, count, started_at = round_.workers, advice.trial, None
    return None
