"""An idle, real n8n whose main was killed seven times, six of them while it started, and then left to start.

The JSON file beside each recording has the times of the kills, and the time at which n8n took calls again.
"""

import json
from dataclasses import replace
from pathlib import Path

import pytest

from lab.rejudge import reports_of, rounds_of
from n8n_vitals.diagnosis import Analyst
from n8n_vitals.history.incidents import IncidentTracker
from n8n_vitals.history.recording import read_recording

FOLDER = Path(__file__).parents[1] / "recordings" / "crash-loops"


@pytest.mark.parametrize("urls", [True, False])
@pytest.mark.parametrize("name", ["sqlite-2.40.7", "regular-1.123.81", "queue-2.40.7"])
def test_it_is_one_incident_that_lasts_until_n8n_is_ready(name, urls):
    recording = read_recording(FOLDER / f"{name}.jsonl.gz")
    facts = json.loads((FOLDER / f"{name}.json").read_text())
    sources = tuple(source for source in recording.deployment.sources if urls or source != "n8n")
    rounds = [(at, [s for s in samples if s.source in sources]) for at, samples in rounds_of(recording)]
    # The recording ends a minute after the loop. n8n then stayed as it was.
    end, last = rounds[-1]
    rounds += [(at, [replace(s, at=at) for s in last]) for at in range(int(end) + 5, int(end) + 200, 5)]

    reports = list(reports_of(rounds, Analyst(replace(recording.deployment, sources=sources))))
    tracker = IncidentTracker(rounds[0][0])
    events = [(report.sampled_at, event) for report in reports for event in tracker.update(report)[1]]

    assert [event.kind for _, event in events if event.kind != "escalated"] == ["opened", "resolved"]
    resolved_at, resolved = events[-1]
    assert (resolved.incident.finding.id, resolved.incident.alert_level) == ("process_restarting", 3)
    assert resolved_at > facts["ready_at"]
    before = {r.status for r in reports[1:] if r.sampled_at < facts["killed_at"][0]}
    during = {r.status for r in reports if facts["killed_at"][2] < r.sampled_at < facts["ready_at"]}
    assert (before, "ok" in during, reports[-1].status) == ({"ok"}, False, "ok")
