"""What is read for stranded parents, doubled events and earlier pauses."""

import time

import pytest

from lab.servers import MARKER
from n8n_vitals.collectors.payloads.events import event_digest
from n8n_vitals.collectors.payloads.flatted import parse_flatted
from n8n_vitals.collectors.tables import parents
from n8n_vitals.model.readings import SLOW_INTERVALS_SECONDS
from tests.collectors.staging import flatted, on_both_databases, payload, task


@pytest.fixture(autouse=True)
def in_each_round(monkeypatch):
    monkeypatch.setitem(SLOW_INTERVALS_SECONDS, "parents", 0.0)


def link(child):
    return {"subExecution": {"executionId": str(child), "workflowId": "child"}}


def waiting_for(database, *children, each=False, passed_on=False):
    """As n8n stores a parent, which ran its sub-workflow once or for each item."""
    run = task(time.time(), 0.1, [{"secret": MARKER}] * len(children), executionStatus="waiting")
    if each or passed_on:
        for item, child in zip(run["data"]["main"][0], children, strict=True):
            item["metadata"] = link(child)
    if not passed_on:
        run["metadata"] = {"subExecutionsCount": len(children)} | ({} if each else link(children[0]))
    ids = database.add("parent", "waiting", ago=600)
    database.set(ids, """"waitTill" = '3000-01-01 00:00:00.000'""")
    database.store(ids, payload({"Run it": [run]}))
    return ids[0]


def child(database, status, ago=60):
    return database.add("child", status, mode="integrated", ago=ago)[0]


@pytest.mark.servers
@on_both_databases
def test_only_a_parent_whose_children_have_all_ended_is_stranded(database, watching):
    ended = {status: child(database, status) for status in ("success", "error", "crashed", "canceled")}
    stranded = {waiting_for(database, id): (id, status) for status, id in ended.items()}
    last = child(database, "success", ago=30)
    stranded[waiting_for(database, ended["error"], last, each=True)] = last, "success"
    for status in ("waiting", "running", "new"):
        waiting_for(database, child(database, status))
        waiting_for(database, ended["success"], child(database, status), each=True)
    waiting_for(database, child(database, "success", ago=1))
    waiting_for(database, ended["success"], passed_on=True)
    database.set([waiting_for(database, ended["success"])], "mode = 'manual'")
    damaged = database.add("parent", "waiting")
    database.set(damaged, """"waitTill" = '3000-01-01 00:00:00.000'""")
    database.store(damaged, "not JSON")

    reading = watching.read("tables")["parents"]
    assert {it.id: (it.child_id, it.child_status) for it in reading.stranded} == stranded
    assert (reading.count, reading.stranded[0].node) == (5, "Run it")
    assert reading.stranded[0].age_seconds == pytest.approx(30, abs=10)
    assert MARKER not in repr(reading)


@pytest.mark.servers
@on_both_databases
def test_a_child_that_was_not_saved_or_was_deleted_has_ended(database, watching, monkeypatch):
    unsaved = child(database, "running")
    database.set([unsaved], '"deletedAt" = "createdAt"')
    ids = {waiting_for(database, unsaved), waiting_for(database, 999_999)}
    assert watching.read("tables")["parents"].count == 0
    monkeypatch.setattr(parents, "RESUME_SECONDS", 0)
    stranded = watching.read("tables")["parents"].stranded
    assert {(it.id, it.child_status) for it in stranded} == {(id, None) for id in ids}
    database.set(list(ids), "status = 'canceled'")
    assert watching.read("tables")["parents"].count == 0


@pytest.mark.servers
@on_both_databases
def test_many_waiting_parents_are_read_a_few_at_a_time(database, watching, monkeypatch):
    monkeypatch.setattr(parents, "PAYLOADS_A_READING", 10)
    ended = child(database, "success")
    for _ in range(25):
        waiting_for(database, ended)
    readings = [watching.read("tables")["parents"] for _ in range(3)]
    assert [(it.count, len(it.stranded)) for it in readings] == [(10, 10), (20, 20), (25, 20)]


@pytest.mark.servers
@on_both_databases
def test_the_backfill_finds_the_pause_between_two_batches(database, watching):
    database.add("other", ago=9000)
    database.add("import", count=60, every=2, ago=3000)
    database.add("import", count=60, every=2)
    past = next(it for it in watching.read("tables")["backfill"].workflows if it.workflow_id == "import")
    assert 2000 < max(end - start for start, end in past.quiet_at) < 2900
    assert time.time() - past.stored_since_at == pytest.approx(9000, abs=10)


def digest(*items):
    return event_digest(parse_flatted(flatted(task(0, 0, items))))


def test_the_digest_of_an_event_follows_its_data_and_not_its_delivery():
    events = [{"a": 1}, {"a": 2}, {"b": 1}, {"a": "1"}, {"a": [1]}, {"a": {"b": 1}}, {"a": True}, {"a": None}]
    assert len({digest(event) for event in events} | {digest({"a": 1}, {"a": 1})}) == len(events) + 1
    call = {"body": {"order": MARKER}, "webhookUrl": "https://n8n.example/webhook/in"}
    assert digest(call | {"headers": {"id": "1"}}) == digest(call | {"headers": {"id": "2"}}) is not None
    assert digest({"headers": {"id": "1"}}) != digest({"headers": {"id": "2"}})


def test_data_that_is_too_large_or_circular_has_no_digest():
    circle = {}
    circle["self"] = circle
    assert [digest({"rows": list(range(5000))}), digest(circle), digest()] == [None] * 3
