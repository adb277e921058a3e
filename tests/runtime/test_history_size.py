"""History stores what changed, keeps its whole span within its size, and levels off."""

import gzip
import random
from dataclasses import replace

import pytest

from n8n_vitals.history import store as store_module
from n8n_vitals.history.export import export
from n8n_vitals.history.store import Store
from n8n_vitals.model.readings.executions import Workflow, WorkflowsReading
from n8n_vitals.replay import open_replay
from tests.runtime.builders import DAY, HOUR, T0, finding, many_workflows, outcomes, record, tick


@pytest.fixture
def store(tmp_path):
    store = Store(tmp_path, 14, 5.0)
    yield store
    store.close()


def list_bytes(store):
    both = "SELECT data FROM documents UNION ALL SELECT data FROM workflow_changes"
    return store.reader.writer.db.execute(f"SELECT total(length(data)) FROM ({both})").fetchone()[0]


def edited(reading, index, **changes):
    workflows = list(reading.workflows)
    workflows[index] = replace(workflows[index], **changes)
    return WorkflowsReading(tuple(workflows))


def test_an_edit_among_2000_workflows_costs_the_size_of_one_also_after_a_restart(store, tmp_path):
    workflows = many_workflows(2000)
    before = list_bytes(record(store, [tick(T0, workflows=workflows)]))
    record(store, [tick(T0 + 5, workflows=edited(workflows, 7, version="v2"))]).close()

    again = record(Store(tmp_path, 14, 5.0), [tick(T0 + 60), tick(T0 + 65, workflows=workflows)])

    assert list_bytes(again) - before < 600 < before / 20
    versions = [again.reader.at(T0 + n).workflows.workflows[7].version for n in (0, 5, 65)]
    assert versions == ["v1", "v2", "v1"]
    again.close()


@pytest.mark.parametrize("seed", range(3))
def test_every_past_list_comes_back_from_history_and_from_a_recording(store, tmp_path, seed):
    rng, current, lists = random.Random(seed), many_workflows(1100 if seed == 0 else 40), []
    for n in range(60):
        index = rng.randrange(len(current.workflows))
        current = rng.choice(
            [
                current,
                edited(current, index, name=f"Renamed {n}"),
                WorkflowsReading(current.workflows[:index] + current.workflows[index + 1 :]),
                WorkflowsReading((*current.workflows, Workflow(f"new{n}", f"New {n}"))),
            ]
        )
        lists.append(current if rng.random() < 0.9 else WorkflowsReading())
    record(store, [tick(T0 + 5 * n, workflows=one) for n, one in enumerate(lists)])
    export(tmp_path, tmp_path / "out.jsonl.gz", since=T0 + 50)

    for history in (store.reader, open_replay(tmp_path / "out.jsonl.gz").history):
        for n in range(10, 60):
            assert set(history.at(T0 + 5 * n).workflows.workflows) == set(lists[n].workflows)


def test_a_deleted_workflow_keeps_its_last_name_until_it_is_back(store, tmp_path):
    kept, gone = Workflow("a", "Orders"), Workflow("b", "acme import")
    lists = [(kept, replace(gone, name="Draft")), (kept, gone), (), (kept,), (kept,)]
    record(store, [tick(T0 + HOUR * n, workflows=WorkflowsReading(one)) for n, one in enumerate(lists)])
    assert store.reader.deleted_workflow_names() == {"b": "acme import"}

    export(tmp_path, output := tmp_path / "out.jsonl.gz", since=T0 + 4 * HOUR, mask=True)
    assert list(open_replay(output).history.deleted_workflow_names()) == ["b"]
    assert b"acme" not in gzip.decompress(output.read_bytes())

    record(store, [tick(T0 + 5 * HOUR, workflows=WorkflowsReading((kept, gone)))])
    assert store.reader.deleted_workflow_names() == {}


def test_totals_are_exact_at_every_tick_that_is_kept(store, tmp_path):
    times = range(0, 1500, 5)
    record(store, [tick(T0 + n, outcomes(a=1), findings=(finding(),) * (n >= 925)) for n in times])
    record(store, [tick(T0 + 3 * DAY)])
    export(tmp_path, tmp_path / "out.jsonl.gz", since=T0, until=T0 + HOUR)

    for history in (store.reader, open_replay(tmp_path / "out.jsonl.gz").history):
        kept = sorted({history.at(T0 + n).report.sampled_at for n in times})
        assert len(kept) > 120
        for start, end in [(T0, at) for at in kept] + [(at, kept[-1]) for at in kept]:
            totals = history.workflow_totals(start, end)
            assert (totals.start, totals.end) == (start, end)
            assert totals.workflows["a"].succeeded == (end - start) / 5


def test_totals_state_the_span_that_they_cover(store):
    record(store, [tick(T0 + 5 * n, outcomes(a=1)) for n in range(4)])
    totals = store.reader.workflow_totals(T0 - 7 * DAY, T0 + 17)
    assert (totals.start, totals.end, totals.observed_seconds) == (T0, T0 + 15, 15)


@pytest.mark.long
def test_two_weeks_of_totals_stay_when_only_a_few_copies_fit(store, monkeypatch):
    """As at 20,000 workflows, with a two-hundredth of them and of the room."""
    monkeypatch.setattr(store_module, "MAX_FILE_BYTES", store_module.MAX_FILE_BYTES // 200)
    rng, workflows, end = random.Random(1), many_workflows(100), T0 + 16 * DAY
    ids = [workflow.id for workflow in workflows.workflows]
    for at in range(int(T0), int(end) + 1, 3600):
        runs = {id: rng.randint(1, 999) for id in ids[1:]}
        record(store, [tick(float(at), outcomes(**runs, **{ids[0]: 1}), workflows=workflows)])

    assert store.reader.writer.db.execute("SELECT count(*) FROM totals").fetchone()[0] < 200
    for days in (1, 7, 14):
        totals = store.reader.workflow_totals(end - days * DAY, end)
        assert totals.end - totals.start == pytest.approx(days * DAY, rel=0.06)
        assert totals.workflows[ids[0]].succeeded == (totals.end - totals.start) / 3600
