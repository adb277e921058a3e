"""Files that an earlier release wrote still open. Add to formats/ with each new version; never renew one.

The two `lab-` files are what the first release stored while a real n8n ran: the history up to the moment
when a service slowed down, and a recording that goes on for 37 seconds.
"""

import gzip
import json
import sqlite3
import zlib
from contextlib import closing

import pytest

from lab.servers import MARKER
from n8n_vitals.diagnosis.assessor import Assessor
from n8n_vitals.history import codec, recording, schema
from n8n_vitals.history.export import export
from n8n_vitals.history.store import Store
from n8n_vitals.model.readings.queue import QueueReading
from n8n_vitals.replay import open_example, open_replay
from tests.runtime.builders import FORMATS, HOUR, T0, leaves, record, tick

KINDS = {"queue", "fleet", "redis", "sessions", "executions", "payloads", "storage", "probes", "pooler"}
NEVER_SHOWN = {
    ("reading", "server_version"),
    ("reading", "max_clients"),
    ("reading", "queues", 0, "workers_with_room"),
}
"""Stored by the first release, which used them for nothing. They are no longer collected."""


def assert_whole(history):
    then = history.at(T0 + 5)
    assert set(then.readings) == KINDS
    assert (then.report.bottleneck, then.reading(QueueReading).queues[0].waiting) == ("downstream", 12)
    assert history.series(["waiting"], T0, T0 + 5).values["waiting"] == (12, 12)
    assert history.workflow_totals(T0, T0 + 5).workflows["w1"].succeeded > 0
    assert history.workflow_runs("w1", T0, T0 + 5).traces
    assert history.incident("20261225T000000Z-downstream_throttling").finding.severity == "critical"
    assert history.changes(T0, T0 + 5)


def unpacked(name, folder):
    (folder / schema.FILE_NAME).write_bytes(gzip.decompress((FORMATS / f"{name}.sqlite3.gz").read_bytes()))
    return folder


@pytest.mark.parametrize("version", range(1, schema.FORMAT_VERSION + 1))
def test_every_version_of_the_history_is_read_and_written_on(tmp_path, version):
    record(Store(unpacked(f"history-{version}", tmp_path), 14, 5.0), [tick(T0 + HOUR)]).close()
    store = Store(tmp_path, 14, 5.0)

    assert (store.health.state, store.reader.span()) == ("ok", (T0, T0 + HOUR))
    assert_whole(store.reader)
    assert store.reader.deleted_workflow_names() == {"w0": "acme old"}
    store.close()


@pytest.mark.parametrize("version", range(1, schema.FORMAT_VERSION + 1))
def test_every_version_of_the_history_is_exported_without_being_changed(tmp_path, version):
    file = unpacked(f"history-{version}", tmp_path) / schema.FILE_NAME
    before = file.read_bytes()

    export(tmp_path, tmp_path / "out.jsonl.gz")

    history = open_replay(tmp_path / "out.jsonl.gz").history
    assert_whole(history)
    assert history.deleted_workflow_names() == {"w0": "acme old"}
    assert file.read_bytes() == before


@pytest.mark.parametrize("name", ["history-1", "lab-history-1", "history-2", "history-3"])
def test_no_stored_field_is_dropped_or_renamed(tmp_path, name):
    """A field that the code no longer knows would be passed over in silence."""
    kinds = {
        "SELECT data FROM samples": codec.SAMPLE,
        "SELECT data FROM reports": codec.REPORT,
        "SELECT data FROM runs": codec.RUNS,
        "SELECT data FROM incidents": codec.INCIDENT,
        "SELECT data FROM documents WHERE id IN (SELECT deployment FROM reports)": codec.DEPLOYMENT,
        "SELECT data FROM documents WHERE id IN (SELECT workflows FROM reports)": codec.WORKFLOWS,
    }
    with closing(sqlite3.connect(unpacked(name, tmp_path) / schema.FILE_NAME)) as db:
        for sql, its_codec in kinds.items():
            blobs = db.execute(sql).fetchall()
            assert blobs
            for (blob,) in blobs:
                stored = leaves(json.loads(zlib.decompress(blob)))
                read = leaves(json.loads(its_codec.to_json(its_codec.unpack(blob))))
                lost = {place for place, leaf in stored.items() if leaf not in (None, read.get(place))}
                assert lost <= NEVER_SHOWN


@pytest.mark.parametrize("old_process_runs", [False, True])
def test_the_baselines_of_the_first_release_are_used_after_an_upgrade(tmp_path, old_process_runs):
    with closing(sqlite3.connect(unpacked("lab-history-1", tmp_path) / "history.lock")) as lock:
        if old_process_runs:
            lock.execute("BEGIN EXCLUSIVE")
        store = Store(tmp_path, 14, 5.0)
        handover = store.handover()
        assert store.health.state == ("in_use" if old_process_runs else "ok")
        store.close()
    ticks = recording.read_recording(FORMATS / "lab-recording-1.jsonl.gz").ticks

    def usual_seconds(memory):
        assessor = Assessor(handover.last.deployment, memory)
        for one in ticks:
            if one.snapshot.report.sampled_at > handover.last.report.sampled_at + 10:
                report = assessor.assess(one.samples, one.snapshot.report.sampled_at).report
        return {load.workflow_id: load.baseline_seconds for load in report.workflows}[slowed]

    slowed = next(id for id, name in handover.last.workflow_names().items() if name == "inventory-sync")
    assert usual_seconds(handover.memory) == pytest.approx(0.58, rel=0.25)
    assert usual_seconds(None) != pytest.approx(0.58, rel=0.25)


def test_a_recording_of_the_first_release_has_totals_for_each_of_its_ticks():
    path = FORMATS / "lab-recording-1.jsonl.gz"
    history, (first, *ticks), runs = open_replay(path).history, recording.read_recording(path).ticks, 0
    for one in ticks:
        readings = [sample.reading for sample in one.samples if sample.collector == "executions"]
        runs += sum(tally.succeeded for reading in readings for tally in reading.tallies)
        totals = history.workflow_totals(first.snapshot.report.sampled_at, one.snapshot.report.sampled_at)
        assert sum(total.succeeded for total in totals.workflows.values()) == runs
    assert runs > 50


def test_every_version_of_a_recording_is_replayed():
    for version in range(1, recording.VERSION + 1):
        assert_whole(open_replay(FORMATS / f"recording-{version}.jsonl.gz").history)


def test_the_bundled_example_opens_on_a_throttled_backlog():
    latest = open_example().latest()
    findings = [finding["id"] for finding in json.loads(latest.status_json)["findings"]]
    assert findings[0] == "downstream_throttling"
    assert "backlog_growing" in findings
    assert MARKER not in repr(latest)
