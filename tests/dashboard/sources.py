"""What the dashboard is given to show: recordings of real incidents, and ticks that are spelt out."""

import dataclasses
from functools import cache
from pathlib import Path

from lab.rejudge import facts_of
from n8n_vitals.history import schema
from n8n_vitals.history.incidents import IncidentTracker
from n8n_vitals.history.reader import Reader
from n8n_vitals.history.recording import read_recording
from n8n_vitals.history.writer import Writer
from n8n_vitals.model.snapshot import HistoryHealth
from n8n_vitals.outputs.publisher import Publisher
from n8n_vitals.replay import Replay, open_replay
from tests.runtime.builders import T0
from tests.runtime.everything import everything

RECORDINGS = Path(__file__).parent.parent / "recordings"

HOSTILE = """<planted x="1">'&amp;</script><img src=planted> **a** [b](/planted) `c` %{y} {{ 7*7 }} @all"""


class Playback:
    """A recording, shown as if it were live. A test moves it on, or lets it go stale."""

    is_replay = False
    silences = None
    name = ""

    def __init__(self, replay):
        self.replay, self.late_seconds = replay, 0

    @property
    def history(self):
        return self.replay.history

    @property
    def report(self):
        return self.latest().snapshot.report

    def now(self):
        return self.replay.now() + self.late_seconds

    def latest(self):
        return self.replay.latest()

    def fetch_execution(self, execution_id):
        return self.replay.fetch_execution(execution_id)


@cache
def _reports(path):
    return read_recording(path).reports


def _leads(report, finding_id):
    return any(finding.id == finding_id and finding.bottleneck for finding in report.findings)


@cache
def recording_of(finding_id):
    """The first recording of an incident with this cause: its path, a healthy time and a bad one."""
    for path in sorted(RECORDINGS.glob("*.jsonl.gz")):
        if facts_of(path).expect.finding != finding_id:
            continue
        bad = [report.sampled_at for report in _reports(path) if _leads(report, finding_id)]
        calm = [
            report.sampled_at
            for report in _reports(path)
            if bad and report.sampled_at < bad[0] and report.status == "ok" and len(report.headroom) > 1
            if not any(flow.waiting for flow in report.flows)
        ]
        if calm:
            return path, calm[-1], bad[-1]
    raise LookupError(f"No recording in {RECORDINGS} goes from health to {finding_id}")


@cache
def before(finding_id):
    path, calm, _ = recording_of(finding_id)
    return open_replay(path, calm)


@cache
def during(finding_id):
    path, _, bad = recording_of(finding_id)
    return open_replay(path, bad)


def replay_of(ticks, latest=None, health=None):
    writer, tracker = Writer(schema.open_temporary()), IncidentTracker(T0)
    for tick in ticks:
        writer.write(dataclasses.replace(tick, incidents=tracker.update(tick.snapshot.report)[0]))
    publication = Publisher("").publish(latest or ticks[-1].snapshot, health or HistoryHealth(), {})
    return Replay(publication, Reader(writer, 5.0, on_error=_raise))


def _raise(error):
    raise error


def _renamed(value):
    if isinstance(value, str):
        return value.replace("acme", HOSTILE)
    if isinstance(value, tuple):
        return tuple(map(_renamed, value))
    if isinstance(value, dict):
        return {_renamed(key): _renamed(item) for key, item in value.items()}
    if dataclasses.is_dataclass(value):
        fields = {field.name: _renamed(getattr(value, field.name)) for field in dataclasses.fields(value)}
        return type(value)(**fields)
    return value


@cache
def hostile():
    """Every name that n8n, PostgreSQL or the operator can choose holds markup of every kind."""
    return replay_of([_renamed(everything(T0 + 5 * step)) for step in range(12)])


def _slowest_runs(source):
    workflows = source.latest().snapshot.workflow_names()
    return [
        run for id in workflows for run in source.history.run_log.notable_runs(id, 0, source.now()).slowest
    ]


def pages_of(source):
    """The path of every kind of page, where this source has one."""
    report = source.latest().snapshot.report
    incidents = sorted(source.history.incidents(0, source.now()), key=lambda it: not it.finding.bottleneck)
    return [
        *(
            "/",
            "/triggers",
            "/queue",
            "/workflows",
            "/connections",
            "/storage",
            "/incidents",
            "/plan",
            "/setup",
        ),
        *("/failures", "/report", "/executions"),
        *(f"/executions/{run.id}" for run in _slowest_runs(source)[:1]),
        *("/runbooks/", "/runbooks/server_connections_exhausted"),
        *(f"/workflows/{load.workflow_id}" for load in report.workflows[:1]),
        *(f"/incidents/{incident.id}" for incident in incidents[:1]),
    ]
