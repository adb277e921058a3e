"""Silences are in the history, and those of an earlier release's silences.json are moved there."""

import gzip
import json
import sqlite3
from contextlib import closing
from dataclasses import asdict, replace

import pytest

from n8n_vitals.history.schema import FILE_NAME
from n8n_vitals.history.store import Store
from n8n_vitals.model.silences import Silence
from tests.runtime.builders import FORMATS, HOUR, T0, record, tick

FIRST = Silence("a1", "vacuum_behind", None, 'Büro said "{later}"', T0, T0 + HOUR)
SECOND = Silence("b2", "workflow_failing", "workflow_failing:w1", "Known", T0, T0 + 2 * HOUR)
RELEASED = json.dumps([asdict(FIRST), asdict(SECOND)], indent=2, ensure_ascii=False)


def with_until(value):
    return json.dumps([asdict(FIRST) | {"until": value}, asdict(SECOND)]).encode()


@pytest.fixture
def open_store(tmp_path):
    stores = []
    yield lambda: stores.append(Store(tmp_path, 14, 5.0)) or stores[-1]
    for store in stores:
        store.close()


@pytest.mark.parametrize(
    ("content", "expected", "is_damaged"),
    [
        (RELEASED.encode(), (FIRST, SECOND), False),
        (RELEASED.encode("utf-8-sig"), (FIRST, SECOND), False),
        (RELEASED.replace("\n", "\r\n").encode("utf-16"), (FIRST, SECOND), False),
        (with_until(FIRST.until * 1000), (FIRST, SECOND), False),
        (with_until("2026-12-25T01:00:00Z"), (FIRST, SECOND), False),
        (RELEASED[:-40].encode(), (FIRST,), True),
        (RELEASED[:-1].encode() + b"\0" * 50, (FIRST, SECOND), True),
        *((with_until(bad), (SECOND,), True) for bad in (1e300, float("nan"), None, "soon", T0 * 1e6)),
        (b"\xff\x00\x9c{{{" * 50, (), True),
        (b"[]", (), False),
        (b"", (), False),
    ],
    ids=range(15),
)
def test_every_whole_silence_of_the_old_file_is_kept_and_the_file_is_not_touched(
    tmp_path, open_store, caplog, content, expected, is_damaged
):
    (tmp_path / "silences.json").write_bytes(content)
    store = open_store()
    assert store.silences.active(T0) == expected
    assert ("is damaged" in caplog.text) == is_damaged

    third = replace(SECOND, id="c3", subject="w3", until=T0 + 3 * HOUR)
    store.silences.add(third)
    store.silences.end(FIRST.id)
    store.close()
    assert open_store().silences.active(T0) == (*(it for it in expected if it != FIRST), third)
    assert (tmp_path / "silences.json").read_bytes() == content


def test_a_silence_that_the_earlier_release_sets_during_the_update_holds_and_is_kept(tmp_path, open_store):
    (tmp_path / FILE_NAME).write_bytes(gzip.decompress((FORMATS / "history-2.sqlite3.gz").read_bytes()))
    with closing(sqlite3.connect(tmp_path / "history.lock")) as lock:
        lock.execute("BEGIN EXCLUSIVE")
        store = open_store()
        (tmp_path / "silences.json").write_text(RELEASED)
        assert record(store, [tick(T0 + 10)]).silences.active(T0) == (FIRST, SECOND)
        with pytest.raises(OSError, match="another release"):
            store.silences.end(FIRST.id)
    record(store, [tick(T0 + 15)]).close()
    (tmp_path / "silences.json").unlink()
    assert open_store().silences.active(T0) == (FIRST, SECOND)


def test_silences_outlast_a_history_that_is_removed_while_we_run(tmp_path, open_store):
    store = open_store()
    store.silences.add(FIRST)
    for file in tmp_path.iterdir():
        file.unlink()
    record(store, [tick(T0 + 30 * n) for n in range(3)]).close()
    assert open_store().silences.active(T0) == (FIRST,)
