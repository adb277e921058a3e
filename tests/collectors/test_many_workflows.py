"""With many workflows each statement stays small, and the answers stay whole."""

import time

import pytest

from n8n_vitals.collectors.runner import CollectionError
from n8n_vitals.collectors.tables import backfill, workflows
from n8n_vitals.collectors.tables.base import Tables
from tests.collectors.staging import on_both_databases
from tests.collectors.test_triggers_collector import EVENTS, FEED, HOOK, fail_poll, publish

pytestmark = [pytest.mark.servers, on_both_databases]


@pytest.fixture
def sent(monkeypatch):
    """The name of each query, and how many rows came back."""
    log, query = [], Tables.query

    def logged(tables, name, **values):
        log.append((name, len(rows := query(tables, name, **values))))
        return rows

    monkeypatch.setattr(Tables, "query", logged)
    return log


def counted(watching):
    tallies = watching.executions().tallies
    return {it.workflow_id: (it.succeeded, it.failed) for it in tallies if it.succeeded or it.failed}


def test_only_changed_counts_are_fetched_and_a_change_with_an_old_time_is_not_missed(
    database, watching, sent
):
    for number in range(30):
        database.workflow(f"w{number}")
        database._count_in_place(f"w{number}", "production_success", 5, True)
    backdate = """UPDATE workflow_statistics SET "latestEvent" = now() - interval '2 hours'"""
    database.execute(backdate)
    watching.executions()

    sent.clear()
    database.count("w3", "production_success", 2)
    database.count("w4", "production_error", 1)
    assert counted(watching) == {"w3": (2, 0), "w4": (0, 1)}
    [rows] = [rows for name, rows in sent if name == "statistics"]
    assert rows <= 4

    database._count_in_place("w7", "production_success", 3, True)
    database.execute(backdate)
    assert counted(watching) == {"w7": (3, 0)}

    database.execute("""DELETE FROM workflow_statistics WHERE "workflowId" = 'w9'""")
    assert counted(watching) == {}
    database.count("w9", "production_success", 1)
    assert counted(watching) == {"w9": (1, 0)}


def test_the_list_comes_in_pages_and_active_workflows_still_go_first(database, watching, sent, monkeypatch):
    monkeypatch.setattr(workflows, "ROWS_A_QUERY", 3)
    monkeypatch.setattr(workflows, "MAX_WORKFLOWS", 6)
    for number in range(12):
        database.workflow(f"w{number:02}", active=number in (4, 9, 11))
    listed = watching.read("tables")["workflows"].workflows
    assert [workflow.id for workflow in listed] == ["w04", "w09", "w11", "w00", "w01", "w02"]
    assert max(rows for name, rows in sent if name == "workflows") == 3


def test_the_backfill_gives_every_last_start_at_once_and_takes_listeners_first(database, watch, monkeypatch):
    for name, value in {"LISTED_A_QUERY": 2, "WORKFLOWS_A_READING": 1, "MAX_WORKFLOWS": 2}.items():
        monkeypatch.setattr(backfill, name, value)
    monkeypatch.setattr(backfill, "BUDGET_SECONDS", 60)
    for name in ("a", "b", "c", "d"):
        publish(database, name, HOOK)
        database.add(name, ago=60)
        database.count(name, "production_success", 1)
    publish(database, "listener", EVENTS)
    database.add("listener", mode="trigger", ago=7200, run=0)
    database.add("paused", "waiting", mode="trigger", ago=600, run=0)
    database.add("paused", mode="manual", ago=5)

    watching = watch(database.env())
    first, second = (watching.read("tables")["backfill"] for _ in range(2))
    ages = {workflow_id: time.time() - at for workflow_id, at in first.last_start_at.items()}
    assert ages == pytest.approx({"listener": 7200, "paused": 600}, abs=60)
    assert [past.workflow_id for past in first.workflows] == ["listener"]
    assert (first.done, second.done, second.last_start_at) == (False, True, {})


def test_a_past_is_tried_again_after_a_timeout_but_not_for_ever(database, watching, monkeypatch):
    timeouts, query = {"once": 1, "always": 99}, Tables.query

    def slow_at_times(tables, name, **values):
        if name == "past_span" and timeouts[values["workflow"]]:
            timeouts[values["workflow"]] -= 1
            raise CollectionError("slow", "It took too long.")
        return query(tables, name, **values)

    monkeypatch.setattr(Tables, "query", slow_at_times)
    for name in timeouts:
        database.add(name)
    samples = (watching.samples("tables").get("backfill") for _ in range(7))
    pasts = [past for it in samples if it and it.reading for past in it.reading.workflows]
    assert ([past.workflow_id for past in pasts], timeouts["always"]) == (["once"], 96)


def test_polls_that_failed_before_the_start_are_not_lost_to_a_timeout(database, watching, monkeypatch):
    timeouts, query = ["stored_trigger_errors"], Tables.query

    def slow_once(tables, name, **values):
        if name in timeouts:
            timeouts.clear()
            raise CollectionError("slow", "It took too long.")
        return query(tables, name, **values)

    monkeypatch.setattr(Tables, "query", slow_once)
    publish(database, "w", FEED)
    fail_poll(database, "w", FEED, {"message": "Status code 503"}, ago=3600)
    assert watching.samples("tables")["triggers"].failure
    assert [len(watching.read("tables")["triggers"].failed_polls) for _ in range(2)] == [1, 0]
