"""Scores today's diagnosis on the samples of recorded incidents, in seconds and with no n8n."""

import argparse
import json
import sys
from collections.abc import Iterable, Iterator
from dataclasses import asdict, replace
from pathlib import Path

from lab import score_table
from lab.incidents import INCIDENTS
from lab.trial import Outcome
from n8n_vitals.diagnosis import Analyst
from n8n_vitals.history.recording import Recording, read_recording
from n8n_vitals.model.deployment import Deployment
from n8n_vitals.model.readings import Sample
from n8n_vitals.model.readings.executions import BackfillReading
from n8n_vitals.model.report import Report
from n8n_vitals.outputs.status import status_json

Round = tuple[float, list[Sample]]


def rounds_of(recording: Recording) -> list[Round]:
    return [(tick.snapshot.report.sampled_at, list(tick.samples)) for tick in recording.ticks]


def without_payloads(rounds: Iterable[Round]) -> list[Round]:
    """As it would have been seen with VITALS_READ_PAYLOADS=false."""

    def blinded(sample: Sample) -> Sample:
        if not isinstance(sample.reading, BackfillReading):
            return sample
        pasts = tuple(
            replace(past, traces=tuple(replace(t, nodes=(), startup_seconds=None) for t in past.traces))
            for past in sample.reading.workflows
        )
        return replace(sample, reading=replace(sample.reading, workflows=pasts))

    return [(at, [blinded(s) for s in samples if s.collector != "payloads"]) for at, samples in rounds]


def reports_of(rounds: Iterable[Round], analyst: Analyst) -> Iterator[Report]:
    for at, samples in rounds:
        for sample in samples:
            analyst.observe(sample)
        yield analyst.tick(at)


def facts_of(recording: Path) -> Outcome:
    """What the lab did and when, from the JSON file beside a recording, with nothing judged yet."""
    facts = json.loads(recording.with_suffix("").with_suffix(".json").read_text())
    kept = ("incident", "n8n_version", "seed", "staged", "workers", "concurrency")
    times = ("started_at", "onset_at", "cure_at", "stopped_at")
    outcome = Outcome(expect=INCIDENTS[facts["incident"]].expect, **{key: facts[key] for key in kept + times})
    if right_workers := facts.get("right_workers"):
        outcome.right_workers = tuple(right_workers)
    return outcome


def score(outcome: Outcome, reports: Iterable[Report]) -> Outcome:
    for report in reports:
        at, status = report.sampled_at, json.loads(status_json(report))
        scale = next(map(asdict, report.scales), None)
        outcome.note(at, status, scale)
        if outcome.cure_at or at <= outcome.stopped_at:
            outcome.judge(at, status, scale)
    outcome.conclude()
    return outcome


def rejudge(path: Path, *, payloads: bool = True) -> Outcome:
    recording = read_recording(path)
    rounds = rounds_of(recording) if payloads else without_payloads(rounds_of(recording))
    deployment: Deployment = replace(recording.deployment, read_payloads=payloads)
    return score(facts_of(path), reports_of(rounds, Analyst(deployment)))


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m lab.rejudge", description=__doc__)
    parser.add_argument("recordings", nargs="+", type=Path, metavar="FILE.jsonl.gz")
    parser.add_argument("--verdicts", action="store_true", help="show every change of verdict")
    parser.add_argument("--no-payloads", dest="payloads", action="store_false", help="hide the payloads")
    options = parser.parse_args()
    missed = False
    for path in options.recordings:
        outcome = rejudge(path, payloads=options.payloads)
        result = score_table.summarise(outcome)
        missed |= bool(score_table.misses(outcome.incident, result))
        print(f"{outcome.incident:28} {outcome.n8n_version:9} {score_table.cell(outcome.incident, result)}")
        for at, verdict in outcome.verdicts if options.verdicts else ():
            print(f"  {at - outcome.onset_at:+5.0f} s  {verdict}")
    sys.exit(missed)


if __name__ == "__main__":
    main()
