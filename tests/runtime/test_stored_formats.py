"""Files that an earlier release wrote still open. Add to formats/ with each new version; never renew one."""

import gzip
import json
from pathlib import Path

from lab.servers import MARKER
from n8n_vitals.history import recording, schema
from n8n_vitals.history.store import Store
from n8n_vitals.model.readings.queue import QueueReading
from n8n_vitals.replay import open_example, open_replay
from tests.runtime.builders import HOUR, T0, record, tick

FORMATS = Path(__file__).with_name("formats")
KINDS = {"queue", "fleet", "redis", "sessions", "executions", "payloads", "storage", "probes", "pooler"}


def assert_whole(history):
    then = history.at(T0 + 5)
    assert set(then.readings) == KINDS
    assert (then.report.bottleneck, then.reading(QueueReading).queues[0].waiting) == ("downstream", 12)
    assert history.series(["waiting"], T0, T0 + 5).values["waiting"] == (12, 12)
    assert history.workflow_totals(T0, T0 + 5).workflows["w1"].succeeded > 0
    assert history.workflow_runs("w1", T0, T0 + 5).traces
    assert history.incident("20261225T000000Z-downstream_throttling").finding.severity == "critical"
    assert history.changes(T0, T0 + 5)


def test_every_version_of_the_history_is_read_and_written_on(tmp_path):
    for version in range(1, schema.FORMAT_VERSION + 1):
        (folder := tmp_path / str(version)).mkdir()
        packed = (FORMATS / f"history-{version}.sqlite3.gz").read_bytes()
        (folder / schema.FILE_NAME).write_bytes(gzip.decompress(packed))

        store = record(Store(folder, 14, 5.0), [tick(T0 + HOUR)])

        assert (store.health.state, store.reader.span()) == ("ok", (T0, T0 + HOUR))
        assert_whole(store.reader)
        store.close()


def test_every_version_of_a_recording_is_replayed():
    for version in range(1, recording.VERSION + 1):
        assert_whole(open_replay(FORMATS / f"recording-{version}.jsonl.gz").history)


def test_the_bundled_example_opens_on_a_throttled_backlog():
    latest = open_example().latest()
    findings = [finding["id"] for finding in json.loads(latest.status_json)["findings"]]
    assert findings[0] == "downstream_throttling"
    assert "backlog_growing" in findings
    assert MARKER not in repr(latest)
