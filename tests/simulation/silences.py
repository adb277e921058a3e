"""What a silence costs and buys: the false alarms of a healthy week, and the events missed before a true one.

It plays the senders of the healthy week through their rhythms alone, which is quick enough for a reading
every five seconds. Each sender is also stopped, in thought, at moments spread over its events.

python -m tests.simulation.silences [--triggers 500] SEED...
"""

import argparse
import math
from bisect import bisect
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from statistics import quantiles

from n8n_vitals.diagnosis.baselines.rhythm import Rhythm
from n8n_vitals.diagnosis.evidence.silences import POLLER_SECONDS, young_seconds
from tests.simulation.senders import DAY
from tests.simulation.trigger_week import Week, past_of

GRAIN = 5.0
STOPS = 12


@dataclass
class Score:
    false_alarms: list = field(default_factory=list)
    missed: defaultdict = field(default_factory=lambda: defaultdict(list))
    """By sender: for each stop, the events and the seconds until it is reported, or None if it never is."""


def _reported_at(rhythm, trigger, among):
    outlook = rhythm.outlook(GRAIN, among, young_seconds=young_seconds({trigger.kind}))
    if outlook.missed_at and trigger.kind == "poller" and rhythm.pauses:
        return max(outlook.missed_at, outlook.expected[0][0] + POLLER_SECONDS)
    return outlook.missed_at


def follow(week, source, among, score):
    events, first = source.events, bisect(source.events, week.start)
    past = past_of(source.workflow_id, events[:first], week.stored_from)
    is_stored = first and week.workflows[source.workflow_id].saves_successes
    rhythm = (
        Rhythm.of_stored(past, GRAIN) if is_stored else Rhythm(events[first - 1] if first else week.start)
    )
    rhythm.quiet_before_seconds = events[0] - week.stored_from if is_stored else 0.0
    sightings = Counter(math.ceil(at / GRAIN) * GRAIN for at in events[first:])
    stops = set(list(sightings)[:: max(1, len(sightings) // STOPS)][1:])
    outages = sorted(source.outages, reverse=True)
    for at, count in sightings.items():
        while outages and outages[-1][0] < at:
            rhythm.hold(min(at, outages.pop()[1]))
        is_overdue = rhythm.is_overdue(at - GRAIN, GRAIN, among)
        if is_overdue and (reported_at := _reported_at(rhythm, source.trigger, among) or at) <= at - GRAIN:
            day, is_sure = (
                (reported_at - week.start) / DAY,
                rhythm.outlook(GRAIN, among, young_seconds=0).is_sure,
            )
            score.false_alarms.append((source, day, is_sure and source.trigger.kind == "listener"))
        rhythm.fire(at, count, GRAIN)
        if at in stops and at < week.end - DAY:
            reported_at = _reported_at(rhythm, source.trigger, among)
            missed = reported_at and (bisect(events, reported_at) - bisect(events, at), reported_at - at)
            score.missed[source.sender].append(missed)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("seeds", type=int, nargs="+", metavar="SEED")
    parser.add_argument("--triggers", type=int, default=500)
    parser.add_argument("--most-events", type=int, default=10**7, help="leaves out busier triggers")
    options, score = parser.parse_args(), Score()
    for seed in options.seeds:
        week, before = Week(seed, options.triggers), len(score.false_alarms)
        for source in week.sources:
            if source.trigger.kind != "schedule" and len(source.events) <= options.most_events:
                follow(week, source, len(week.workflows), score)
        for source, day, is_critical in score.false_alarms[before:]:
            severity = "critical" if is_critical else "warning"
            print(
                f"seed {seed}, day {day:.2f}: {severity}, {source.workflow_id} ({source.sender})", flush=True
            )
    print(f"{len(score.false_alarms)} false alarms in {len(options.seeds)} weeks")
    print("sender: stops reported; missed events until then, quartiles")
    for sender, stops in sorted(score.missed.items()):
        events = [stop[0] for stop in stops if stop]
        quartiles = ", ".join(f"{q:.0f}" for q in quantiles(events)) if len(events) > 1 else ""
        print(f"  {sender}: {len(events)} of {len(stops)}; {quartiles}")


if __name__ == "__main__":
    main()
