"""Export and replay: what was stored comes back, masked if asked, and anything else is refused."""

import gzip
import json
import re

import pytest
from click.testing import CliRunner

from n8n_vitals.history import recording
from n8n_vitals.history.export import export
from n8n_vitals.history.recording import RecordingError, read_recording
from n8n_vitals.history.store import Store
from n8n_vitals.model.readings.connections import Client, SessionsReading
from n8n_vitals.model.readings.queue import RedisReading
from n8n_vitals.replay import open_replay
from n8n_vitals_cli.main import main
from tests.runtime.builders import DAY, HOUR, T0, finding, outcomes, record, tick
from tests.runtime.everything import everything

TICKS = [everything(T0), everything(T0 + 5), tick(T0 + 10, RedisReading(used_bytes=1))]
HEADER = b'{"format": "n8n-vitals-recording", "version": 1}\n'


@pytest.fixture
def store(tmp_path):
    store = Store(tmp_path / "data", 14, 5.0)
    yield store
    store.close()


@pytest.fixture
def exported(store, tmp_path):
    def run(*flags):
        output = tmp_path / "out.jsonl.gz"
        result = CliRunner().invoke(
            main, ["export", "--data-dir", str(store.path.parent), "-o", str(output), *flags]
        )
        assert result.exit_code == 0, result.output
        return output

    return run


@pytest.mark.parametrize("stopped", [False, True])
def test_a_recording_holds_every_sample_and_report(store, exported, stopped):
    record(store, TICKS)
    if stopped:
        store.close()

    read = read_recording(exported())

    assert [(one.snapshot, one.samples) for one in read.ticks] == [
        (one.snapshot, one.samples) for one in TICKS
    ]
    assert [incident.ended_at for incident in read.incidents] == [T0 + 10, T0 + 10]
    assert read.changes == [*TICKS[0].changes, *TICKS[1].changes]


def test_replay_can_stop_the_clock_in_the_middle(store, exported):
    record(store, TICKS)
    source = open_replay(exported(), at=T0 + 7)

    assert (source.now(), source.latest().snapshot) == (T0 + 5, TICKS[1].snapshot)
    assert json.loads(source.latest().status_json)["bottleneck"] == "downstream"
    assert [incident.ended_at for incident in source.history.incidents(T0, T0 + 5)] == [None, None]
    assert b'n8n_vitals_queue_arrivals_total{queue="jobs"} 18.0' in source.latest().metrics


def test_a_thinned_stretch_replays_with_its_charts_and_totals_whole(store, exported):
    times = [T0 + offset for offset in range(0, 2 * HOUR + 1, 15)]
    trouble = (finding(),)
    record(
        store,
        [tick(at, outcomes(a=2), waiting=int(at) % 7, findings=trouble * (at < T0 + HOUR)) for at in times],
    )
    record(store, [tick(T0 + 3 * DAY)])
    start, end = T0 + 1800, T0 + 2 * HOUR

    history = open_replay(
        exported("--since", "2026-12-25T01:30+01:00", "--until", "2026-12-25 02:00")
    ).history

    assert history.span() == (start, end)
    assert history.series(["waiting"], start, end) == store.reader.series(["waiting"], start, end)
    assert history.workflow_totals(start, end).workflows["a"].succeeded == 720
    (incident,) = history.incidents(start, end)
    assert history.at(incident.peak_at).report.findings == trouble


def test_masking_leaves_no_name_in_any_field_or_sentence(store, exported):
    record(store, TICKS)
    assert gzip.decompress(exported().read_bytes()).count(b"acme") > 100

    output = exported("--mask")

    assert re.findall(r".{0,40}(?:acme|10\.9\.8).{0,20}", gzip.decompress(output.read_bytes()).decode()) == []
    snapshot = open_replay(output, at=T0).latest().snapshot
    leading = snapshot.report.findings[0]
    name, host = snapshot.workflow_names()["w1"], leading.subject["host"]
    assert (leading.summary, leading.key) == (
        f"{host} is rejecting calls from {name}",
        f"downstream_throttling:{host}",
    )
    assert snapshot.deployment.wait_limit_seconds("w1", name) == 600
    assert snapshot.report.flows == TICKS[0].snapshot.report.flows


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        (b"", "is not a recording"),
        (b"SQLite format 3\0", "not gzip-compressed"),
        (HEADER, "gzip it again"),
        (gzip.compress(b"[1, 2]\n"), "is not a recording"),
        (gzip.compress(bytes(10_000_000)), "is not a recording"),
        (gzip.compress(HEADER), "holds no report"),
        (gzip.compress(HEADER.replace(b"1}", b"99}")), "from a newer n8n-vitals"),
        (gzip.compress(HEADER + b'{"report": {"status": "fine"}}\n'), "damaged at line 2: report.status"),
        (gzip.compress(HEADER + b"[" * 100_000), "damaged at line 2"),
        (gzip.compress(HEADER + b" " * 40_000_000, 1), "more than a recording can hold"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_file_that_is_no_recording_is_refused_in_one_line(tmp_path, content, expected):
    (tmp_path / "file").write_bytes(content)
    result = CliRunner().invoke(main, ["replay", str(tmp_path / "file"), "--listen", "127.0.0.1:0"])
    assert result.exit_code == 2
    assert expected in result.output
    assert result.output.count("\n") == 1


def test_a_cut_off_or_oversized_recording_is_refused(store, exported, monkeypatch):
    record(store, TICKS)
    output = exported()
    output.write_bytes(output.read_bytes()[:-20])
    with pytest.raises(RecordingError, match="cut off"):
        open_replay(output)
    monkeypatch.setattr(recording, "MAX_FILE_BYTES", 100)
    with pytest.raises(RecordingError, match="larger than a recording can be"):
        open_replay(output)


def test_export_says_what_there_is_when_it_has_nothing_to_write(store, tmp_path):
    output = tmp_path / "out.jsonl.gz"
    with pytest.raises(RecordingError, match="There is no history"):
        export(tmp_path, output)
    with pytest.raises(RecordingError, match="still empty"):
        export(store.path.parent, output)
    record(store, TICKS)
    with pytest.raises(RecordingError, match="reaches from 2026-12-25T00:00:00Z to 2026-12-25T00:00:10Z"):
        export(store.path.parent, output, since=T0 + DAY)
    with pytest.raises(RecordingError, match="must not be the history itself"):
        export(store.path.parent, store.path)
    assert not output.exists()


def test_masking_knows_a_name_that_only_an_older_reading_holds(store, exported):
    holder = SessionsReading(clients=(Client(application_name="acme-etl"),))
    trouble = (finding("server_connections_exhausted", summary="acme-etl holds 40 connections"),)
    record(store, [tick(T0, holder, findings=trouble), tick(T0 + HOUR, findings=trouble)])

    read = read_recording(exported("--mask", "--since", str(T0 + HOUR)))

    assert read.incidents[0].finding.summary == "application-1 holds 40 connections"
