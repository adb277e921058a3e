"""Cases in which a page could say something false: about another moment, another finding, or unread data."""

from dataclasses import replace

import pytest
from playwright.sync_api import expect

from n8n_vitals.model.deployment import Deployment
from n8n_vitals.model.readings.connections import (
    Client,
    Limit,
    Probe,
    ProbesReading,
    Session,
    SessionsReading,
)
from n8n_vitals.model.readings.executions import (
    Execution,
    ExecutionsReading,
    NodeTrace,
    PayloadsReading,
    Step,
    Tally,
    Trace,
    Workflow,
    WorkflowsReading,
)
from n8n_vitals.model.readings.queue import Job, Queue, QueueReading
from n8n_vitals.model.readings.storage import SqliteSpace, StorageReading, Table
from n8n_vitals.model.report import CollectorState, SlotAccount, SlotTerm
from n8n_vitals.replay import open_replay
from n8n_vitals.settings import load_settings
from tests.dashboard.documents import read
from tests.dashboard.sources import RECORDINGS, Playback, during, pages_of, replay_of
from tests.diagnosis.watch import DAY, Watch, n8n_client, sessions
from tests.runtime.builders import T0, finding, outcomes, tick

ORDERS, REFUNDS = (
    finding(
        "workflow_failing", key=f"workflow_failing:{name}", summary=f"{name} is failing", do=(f"Fix {name}.",)
    )
    for name in ("orders", "refunds")
)


def incident_path(source, key):
    return next(
        f"/incidents/{one.id}" for one in source.history.incidents(0, 2 * T0) if one.finding.key == key
    )


def failing(*ticks):
    return Playback(replay_of([tick(T0 + 5 * step, findings=found) for step, found in enumerate(ticks)]))


def test_a_workflow_opened_from_its_incident_has_the_failures_of_that_moment():
    source = open_replay(RECORDINGS / "failing-1.123.81-seed1.jsonl.gz")
    incident = read(source, pages_of(source)[-1])
    link = next(link for link in incident.find("verdict").iter("a") if "/workflows/" in link.get("href"))
    failures = read(source, link.get("href")).find("figures")[1]
    assert int(failures[1].text) >= 6


def test_an_incident_is_about_its_own_finding():
    source = failing((), (REFUNDS, ORDERS))
    page = read(source, incident_path(source, ORDERS.key))
    assert (page.text("summary"), "refunds" in page.text("verdict")) == ("orders is failing", False)
    assert "refunds is failing" in page.text("others")
    assert "Fix orders." in page.find("copy-report").get("data-copy")


def test_an_ended_incident_is_told_in_the_past_tense():
    source = failing((), (ORDERS,), (ORDERS,), ())
    page = read(source, incident_path(source, ORDERS.key))
    text = page.find("copy-report").get("data-copy")
    assert text.startswith("**Ended incident: ")
    assert "ended at 2026-12-25T00:00:15Z, after 10 s" in text
    assert not any(words in text + page.text("verdict") for words in ("n8n is", "What to do"))
    earlier = read(source, "/", at="10s").find("copy-report").get("data-copy")
    assert earlier.startswith("**At 2026-12-25T00:00:05Z, n8n was in a warning state.**")


@pytest.mark.servers
def test_an_open_incidents_page_shows_its_end(serve, visit):
    source = failing((), (ORDERS,))
    page = visit(serve(source), incident_path(source, ORDERS.key))
    expect(page.locator("#incident")).to_contain_text("Still open")
    source.replay = failing((), (ORDERS,), ()).replay
    page.evaluate("document.dispatchEvent(new Event('visibilitychange'))")
    expect(page.locator("#incident")).to_contain_text("Ended at")


def test_without_redis_an_empty_table_does_not_mean_an_empty_queue():
    page = read(replay_of([tick(T0, ExecutionsReading(), flows=())]), "/queue")
    assert all("Unknown" in page.text(id) for id in ("waiting", "running"))


def test_the_downstream_box_shows_the_rejected_calls():
    assert "429" in read(during("downstream_throttling"), "/").text("stage-downstream")


def test_the_slot_account_adds_up_as_it_is_shown():
    terms = (
        SlotTerm("service", 10.04, "api.example.com"),
        SlotTerm("arrivals", 2.04),
        SlotTerm("compute", -0.46),
    )
    account = SlotAccount("jobs", 3.04, 14.66, (*terms, SlotTerm("slots_lost", 10)))
    page = read(replay_of([tick(T0, slot_accounts=(account,))]), "/queue")
    assert [(row[0], row[2]) for row in page.rows("account-jobs")] == [
        ("", "3.0 slots"),
        ("+", "10.1 slots"),
        ("+", "2.0 slots"),
        ("−", "0.4 slots"),
    ]
    assert "Needed now 14.7 slots" in page.text("account-jobs")


def test_a_recovering_finding_and_its_reason_are_shown():
    cause = finding("downstream_throttling", bottleneck="downstream", reason="rate_limit", recovering=True)
    page = read(replay_of([tick(T0, findings=(cause,))]), "/")
    assert all(words in page.text("verdict") for words in ("The cause has ended", "Reason: rate limit"))
    assert "Recovering" in page.text("stage-downstream")


@pytest.mark.parametrize(("pool", "needed"), [({}, 8), ({"pool_size_by_role": {"worker": 2}}, 2)])
def test_the_budget_counts_what_n8n_is_seen_to_hold(pool, needed):
    shared_address = sessions(n8n=[n8n_client(1, sessions=24, states={"idle": 24})])
    report = Watch(**pool).see(shared_address)
    assert report.budget.pool_sizes["worker"].value == needed
    page = read(replay_of([tick(T0, shared_address, budget=report.budget)]), "/connections")
    assert sum(int(row[-1]) for row in page.rows("budget")) == report.budget.needed == 24 + 10


def test_a_server_with_free_connections_is_not_called_full_while_its_finding_lingers():
    reading = SessionsReading(100, (Limit("server", 97, 18),))
    source = replay_of([tick(T0, reading, findings=(finding("server_connections_exhausted"),))])
    assert "full" not in read(source, "/connections").text("server").lower()


def test_leaked_sessions_are_one_row_and_a_known_process_has_its_role():
    leaked = tuple(Session(pid, "bi", "reports", state="idle in transaction") for pid in range(44))
    reading = SessionsReading(
        clients=(Client("n8n", "", "10.0.0.1", owner="n8n", sessions=2),), notable=leaked
    )
    probes = ProbesReading((Probe("10.0.0.1:5678", role="main"),))
    page = read(replay_of([tick(T0, reading, probes)]), "/connections")
    [row] = page.rows("blockers")
    assert (row[0], row[2][:11]) == ("reports", "44 sessions")
    assert page.rows("holders")[0][0].startswith("main 10.0.0.1")


def test_a_sub_workflow_shows_its_time_and_is_linked_both_ways():
    parent = Workflow("p", "Parent", steps=(Step("Run it", kind="subworkflow", target_workflow_id="c"),))
    readings = (
        QueueReading((Queue(active=1, elapsed_seconds=5, active_jobs=(Job(1, 1, "p"),)),)),
        ExecutionsReading(
            elapsed_seconds=5, tallies=(Tally("c", 1, run_buckets={8: 1}, run_sum_seconds=30),)
        ),
        PayloadsReading(
            (Trace(Execution(1, "p"), nodes=(NodeTrace("Run it", kind="subworkflow", seconds=30),)),)
        ),
    )
    workflows = WorkflowsReading((parent, Workflow("c", "Child")))
    source = replay_of([tick(T0 + 5 * step, *readings, workflows=workflows) for step in range(3)])
    child = read(source, "/workflows/c")
    assert (child.text("parents"), "Total run time 60 s" in child.text()) == ("Sub-workflow of Parent", True)
    assert read(source, "/workflows/p").find("nodes").find(".//a").get("href") == "/workflows/c"
    assert "in its parent's slot" in read(source, "/workflows").text("workflow-c")


def test_a_deleted_workflow_keeps_its_name():
    kept = Workflow("w2", "Kept")
    before, after = WorkflowsReading((Workflow("w1", "Old import"), kept)), WorkflowsReading((kept,))
    ticks = [tick(T0 + 5 * step, outcomes(w1=1), workflows=before) for step in range(2)]
    source = replay_of([*ticks, tick(T0 + 10, outcomes(), workflows=after)])
    assert read(source, "/workflows").text("workflow-w1").startswith("Old import deleted")
    assert read(source, "/workflows/w1").text("title").startswith("Old import w1 Deleted in n8n")


def test_crashed_runs_are_errors():
    fine, crashed = Execution(1, "w1", "success"), Execution(2, "w1", "crashed")
    readings = (
        replace(outcomes(w1=1), finished=(fine, crashed)),
        PayloadsReading((Trace(fine, 0, (NodeTrace("A"),)),)),
    )
    page = read(replay_of([tick(T0, outcomes(w1=0)), tick(T0 + 5, *readings)]), "/workflows/w1")
    assert page.rows("errors") == [["The execution crashed", "–", "–", "1"]]


def test_totals_state_the_span_that_they_cover():
    source = replay_of([tick(T0 + 5 * step, outcomes(w1=1)) for step in range(37)])
    for path in ("/workflows", "/workflows/w1"):
        assert read(source, path, range="7d").text("covered").startswith("These figures cover 3 min")
    assert read(source, "/workflows", range="2m").find("covered") is None


def storage_page(disk_bytes, **fields):
    """100 MB are stored, and 10 MB more each day, which retention would stop at 141 MB."""
    tables = (Table("execution_data", 10**8),)
    reading = StorageReading(tables, 10**8, 10 * DAY, last_day_bytes={"w1": 10**7}, **fields)
    watch = Watch(disk_bytes=disk_bytes)
    report = watch.see(reading)
    figures = {"growth": report.growth, "pruning_lag_seconds": report.pruning_lag_seconds}
    return read(replay_of([tick(T0, reading, deployment=watch.deployment, **figures)]), "/storage")


def test_the_forecast_levels_off_only_while_pruning_works():
    assert storage_page(None).rows("forecast")[-1] == ["90 days", "141 MB"]
    assert storage_page(None, oldest_prunable_seconds=20 * DAY).rows("forecast")[-1] == ["90 days", "1 GB"]


def test_no_forecast_is_larger_than_the_disk_and_it_says_what_it_counts():
    roomy, tight = storage_page(239 * 10**6), storage_page(239 * 10**6, wal_bytes=119 * 10**6)
    assert "Not expected" in roomy.text("figures")
    assert "does not count the write-ahead log, other databases" in roomy.text("counted")
    assert "Disk full in 2 days 219 MB of 239 MB" in tight.text("figures")
    assert {row[1] for row in tight.rows("forecast")} == {"Disk full by then"}
    assert "room for only 120 MB" in tight.text("forecast")


def test_storage_names_the_lock_that_keeps_it_from_reading():
    locked = {"storage": CollectorState("postgres", False, error="Session 7 (migration) holds a lock.")}
    assert "Session 7" in read(replay_of([tick(T0, collectors=locked)]), "/storage").text("storage-error")


def test_a_setting_that_is_given_with_its_default_value_is_configured():
    given = {
        "VITALS_POSTGRES_URL": "postgresql://127.0.0.1/n8n",
        "EXECUTIONS_TIMEOUT": "-1",
        "EXECUTIONS_DATA_SAVE_ON_SUCCESS": "all",
        "N8N_CONCURRENCY_PRODUCTION_LIMIT": "-1",
        "DB_POSTGRESDB_POOL_SIZE": "2",
        "EXECUTIONS_DATA_PRUNE_MAX_COUNT": "10000",
        "EXECUTIONS_DATA_MAX_AGE": "336",
        "EXECUTIONS_DATA_HARD_DELETE_BUFFER": "1",
    }
    for assumed in (0, 2, 7):
        environment = dict(list(given.items())[: len(given) - assumed])
        source = replay_of([tick(T0, deployment=load_settings(environment).deployment, flows=())])
        assert [row[2] for row in read(source, "/setup").rows("facts")].count("Assumed") == assumed


def test_on_sqlite_no_page_speaks_of_what_it_does_not_have():
    deployment = Deployment("regular", ("sqlite",), database_type="sqlite")
    storage = StorageReading((Table("all", 10**6),), 2 * 10**6, sqlite=SqliteSpace(2 * 10**6, 10**6))
    source = replay_of([tick(T0, storage, ExecutionsReading(), deployment=deployment)])
    for path in ("/", "/queue", "/workflows", "/storage", "/incidents", "/setup"):
        page = read(source, path)
        assert "/connections" not in page.values("href")
        # Storage says when to move to PostgreSQL.
        foreign = ["Redis", "PgBouncer", "TOAST", *["PostgreSQL"] * (path != "/storage")]
        assert [word for word in foreign if word in page.text()] == [], path


def test_in_regular_mode_the_checks_of_queue_mode_are_not_listed_as_skipped():
    assert "no_workers" not in Watch(mode="regular", sources=("postgres",)).see().unjudged


@pytest.mark.servers
@pytest.mark.parametrize("path", ["/incidents", "/connections", "/workflows", "/"])
def test_on_a_phone_no_column_is_cut_off(serve, visit, path):
    page = visit(serve(Playback(during("lock_contention"))), path, viewport={"width": 360, "height": 740})
    wide = "(tables) => tables.filter((it) => it.scrollWidth > it.clientWidth).map((it) => it.ariaLabel)"
    assert page.locator(".scroll").evaluate_all(wide) == []
