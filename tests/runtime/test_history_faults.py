"""When the history file cannot be used, monitoring goes on, says so, and deletes nothing."""

import sqlite3
import subprocess
import sys
from contextlib import closing
from dataclasses import replace

import pytest

from n8n_vitals.history.incidents import IncidentTracker
from n8n_vitals.history.schema import FILE_NAME
from n8n_vitals.history.store import Store
from tests.runtime.builders import HOUR, T0, finding, many_workflows, outcomes, record, tick


def ticks(start, count=3):
    return [tick(T0 + start + 5 * n, outcomes(a=1), waiting=n) for n in range(count)]


@pytest.fixture
def open_store(tmp_path):
    stores = []
    yield lambda directory=tmp_path: stores.append(Store(directory, 14, 5.0)) or stores[-1]
    for store in stores:
        store.close()


def assert_goes_on(store, state, advice):
    record(store, ticks(HOUR))
    assert store.health.state == state
    assert advice in store.health.message
    assert store.reader.series(["waiting"], T0 + HOUR, T0 + HOUR + 60).values["waiting"] == (0, 1, 2)


def overwrite_everything(file):
    file.write_bytes(b"not a database" * 1000)


def overwrite_the_middle(file):
    content = file.read_bytes()
    file.write_bytes(content[:8192] + b"\xff" * 40960 + content[8192 + 40960 :])


def cut_off(file):
    file.write_bytes(file.read_bytes()[:20000])


def use_for_something_else(file):
    file.unlink()
    with closing(sqlite3.connect(file)) as db:
        db.execute("CREATE TABLE theirs (x)")


def stamp_as_newer(file):
    with closing(sqlite3.connect(file)) as db:
        db.execute("PRAGMA user_version = 99")


@pytest.mark.parametrize(
    ("spoil", "state", "advice"),
    [
        (overwrite_everything, "damaged", "Move it away"),
        (overwrite_the_middle, "damaged", "Move it away"),
        (cut_off, "damaged", "Move it away"),
        (use_for_something_else, "damaged", "another program's"),
        (stamp_as_newer, "newer", "Upgrade"),
    ],
)
def test_a_file_that_cannot_be_trusted_is_left_as_it_is(tmp_path, open_store, caplog, spoil, state, advice):
    file = tmp_path / FILE_NAME
    record(open_store(), ticks(0)).close()
    spoil(file)
    before = file.read_bytes()

    store = open_store()
    assert_goes_on(store, state, advice)
    assert file.read_bytes() == before
    assert len(caplog.records) == 1

    file.rename(tmp_path / "moved")
    assert record(store, ticks(2 * HOUR)).health.state == "ok"


@pytest.mark.parametrize("spoil", [overwrite_everything, overwrite_the_middle, cut_off, stamp_as_newer])
def test_a_file_that_is_restored_in_place_is_used_again_with_its_baselines(tmp_path, open_store, spoil):
    file = tmp_path / FILE_NAME
    record(open_store(), ticks(0)).close("learned")
    backup = file.read_bytes()
    spoil(file)
    store = record(open_store(), ticks(HOUR))
    file.write_bytes(backup[:30000])
    assert record(store, ticks(HOUR + 60)).health.state == "damaged"

    file.write_bytes(backup)
    record(store, ticks(2 * HOUR))

    assert (store.health.state, store.reader.span()) == ("ok", (T0, T0 + 2 * HOUR + 10))
    assert [store.take_restored_memory(), store.take_restored_memory()] == ["learned", None]


def test_a_file_that_is_swapped_for_another_is_not_written_unseen(tmp_path, open_store):
    record(open_store(tmp_path / "other"), ticks(0)).close()
    store = record(open_store(), ticks(HOUR))

    (tmp_path / "other" / FILE_NAME).rename(tmp_path / FILE_NAME)
    record(store, ticks(2 * HOUR, 10)).close()

    assert open_store().reader.span() == (T0, T0 + 2 * HOUR + 45)


def test_an_unwritable_directory_is_used_once_it_is_mended(tmp_path, open_store):
    (tmp_path / "data").write_text("a file in the directory's place")
    store = open_store(tmp_path / "data" / "vitals")
    assert_goes_on(store, "unwritable", "VITALS_DATA_DIR")

    (tmp_path / "data").unlink()
    record(store, ticks(2 * HOUR)).close()
    assert open_store(tmp_path / "data" / "vitals").reader.span() == (T0 + 2 * HOUR, T0 + 2 * HOUR + 10)


def test_a_full_disk_loses_nothing_that_was_stored(open_store):
    store = record(open_store(), ticks(0))
    store.reader.writer.db.execute("PRAGMA max_page_count = 1")
    record(store, [tick(T0 + HOUR - 5, workflows=many_workflows(2000))])
    assert_goes_on(store, "full", "Free some space")

    record(store, ticks(HOUR + 60))
    assert store.health.state == "ok"
    assert store.reader.span() == (T0, T0 + HOUR + 70)


def test_a_second_process_does_not_write_into_the_same_history(open_store):
    first = record(open_store(), ticks(0))
    assert_goes_on(open_store(), "in_use", "its own --data-dir")
    assert first.reader.span() == (T0, T0 + 10)


def test_a_process_that_replaces_a_running_one_takes_over_from_it(open_store):
    both = finding(), finding("main_down")
    old = record(open_store(), [replace(tick(T0, findings=both), memory="learned")])
    new = open_store()
    handover = new.handover()
    tracker = IncidentTracker(T0, handover.open_incidents)

    def go_on(seconds):
        one = tick(T0 + seconds, findings=both[:1])
        incidents, events = tracker.update(one.snapshot.report)
        new.write(replace(one, incidents=incidents))
        return [event.kind for event in events]

    assert (handover.memory, go_on(5), go_on(100)) == ("learned", [], ["resolved"])
    old.close()
    assert (go_on(130), new.health.state) == ([], "ok")
    ends = {incident.finding.id: incident.ended_at for incident in new.reader.incidents(T0, T0 + HOUR)}
    assert ends == {"capacity_exhausted": None, "main_down": T0}


def test_a_removed_file_is_started_again(tmp_path, open_store):
    store = record(open_store(), ticks(0))
    for file in tmp_path.iterdir():
        file.unlink()
    record(store, ticks(60, 10)).close()
    assert open_store().reader.span()[1] == T0 + 105


def test_baselines_and_open_incidents_outlast_a_restart(open_store):
    store = record(open_store(), [replace(tick(T0, findings=(finding(),)), memory='{"learned": 1}')])
    assert store.handover().memory == '{"learned": 1}'
    store.close('{"learned": 2}')

    store = record(open_store(), [tick(T0 + 30), tick(T0 + 35, findings=(finding(),)), tick(T0 + 40)])

    assert store.handover().memory == '{"learned": 2}'
    assert [(it.started_at, it.ended_at) for it in store.reader.incidents(T0, T0 + HOUR)] == [(T0, T0 + 40)]


WRITE_FOREVER = """
import itertools, pathlib, sys
from n8n_vitals.history.store import Store
from tests.runtime.builders import *
store = Store(pathlib.Path(sys.argv[1]), 14, 5.0)
for n in itertools.count():
    record(store, [tick(T0 + 5 * n, outcomes(a=1))])
    print(n, flush=True)
"""


def test_every_finished_tick_survives_kill_9(tmp_path, open_store, pytestconfig):
    command = [sys.executable, "-c", WRITE_FOREVER, tmp_path]
    with subprocess.Popen(command, cwd=pytestconfig.rootpath, stdout=subprocess.PIPE) as writer:
        assert [int(writer.stdout.readline()) for _ in range(50)][-1] == 49
        writer.kill()

    store = open_store()
    first, last = store.reader.span()
    assert store.health.state == "ok"
    assert last >= T0 + 5 * 49
    assert store.reader.workflow_totals(first, last).workflows["a"].succeeded == (last - first) / 5
