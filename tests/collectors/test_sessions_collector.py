import threading
from contextlib import ExitStack, suppress

import psycopg
import pytest

from lab.processes import wait_for
from lab.servers import MARKER
from n8n_vitals.collectors.postgres import sessions
from tests.collectors.staging import grant

pytestmark = [pytest.mark.servers, pytest.mark.parametrize("n8n_version", ["2.40.7"])]


@pytest.fixture
def connect(database):
    with ExitStack() as stack:

        def connect(name, user="n8n", **options):
            connection = database.postgres.connect(user=user, application_name=name, **options)
            stack.callback(connection.close)
            return connection

        yield connect


def in_background(connection, statement):
    def run():
        with suppress(psycopg.Error):
            connection.execute(statement)

    thread = threading.Thread(target=run, daemon=True)
    thread.start()
    return thread


def clients(reading):
    return {client.application_name: client for client in reading.clients}


def test_sessions_are_told_apart_by_owner_and_state(connect, on_postgres):
    connect("worker"), connect("worker").execute(f"BEGIN; SELECT '{MARKER}'")
    connect("psql"), connect("report", "postgres"), connect("elsewhere", database="postgres")
    reading = on_postgres.sessions()
    owners = {name: client.owner for name, client in clients(reading).items() if name}
    assert owners == {
        "worker": "n8n",
        "psql": "other",
        "report": "other",
        "elsewhere": "other",
        "n8n-vitals": "vitals",
    }
    worker = clients(reading)["worker"]
    assert (worker.states, worker.client_address) == ({"idle": 1, "idle in transaction": 1}, "local")
    assert reading.longest_seconds.keys() == {"idle", "idle in transaction"}
    assert reading.limits[0].used == sum(client.sessions for client in reading.clients)
    assert (reading.n8n_user, reading.states_visible, reading.via_pooler) == ("n8n", True, False)


def test_without_a_configured_user_the_tables_owner_is_n8n(database, watch):
    environment = {"VITALS_POSTGRES_URL": grant(database.postgres)["VITALS_POSTGRES_URL"]}
    assert watch(environment).sessions().n8n_user == "n8n"


def test_database_and_role_limits_are_shown_where_set(database, connect, on_postgres):
    connect("worker"), connect("worker", database="postgres")
    database.execute("ALTER DATABASE n8n CONNECTION LIMIT 30; ALTER ROLE n8n CONNECTION LIMIT 20")
    try:
        limits = on_postgres.sessions().limits
    finally:
        database.execute("ALTER ROLE n8n CONNECTION LIMIT -1")
    assert [(limit.scope, limit.usable) for limit in limits] == [
        ("server", 97),
        ("database", 30),
        ("role", 20),
    ]
    assert limits[2].used == 2


@pytest.mark.parametrize(
    "statement", ["LOCK execution_entity", f"UPDATE execution_entity SET mode = '{MARKER}'"]
)
def test_the_root_blocker_comes_first_with_its_verb_only(database, connect, on_postgres, statement):
    database.add()
    blocker = connect("migration", "postgres")
    blocker.execute("BEGIN"), blocker.execute(statement)
    threads = [
        in_background(connect("worker"), "UPDATE execution_entity SET finished = true") for _ in range(3)
    ]
    waiting = "SELECT count(*) FROM pg_stat_activity WHERE wait_event_type = 'Lock'"
    wait_for(lambda: database.execute(waiting).fetchone() == (3,), "three waiters")
    reading = on_postgres.sessions()
    blocker.execute("ROLLBACK")
    for thread in threads:
        thread.join()
    root, *waiters = reading.notable
    assert (root.application_name, root.state, root.blocked_by) == ("migration", "idle in transaction", ())
    assert root.verb == statement.split()[0]
    assert [waiter.waits_for for waiter in waiters] == ["execution_entity"] * 3
    assert any(root.pid in waiter.blocked_by for waiter in waiters)
    assert clients(reading)["worker"].lock_waits == 3


def test_old_transactions_are_notable(connect, on_postgres, monkeypatch):
    monkeypatch.setattr(sessions, "NOTABLE_SECONDS", 0.05)
    connect("idle")
    connect("leak").execute("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT pg_sleep(0.1)")
    [leak] = [session for session in on_postgres.sessions().notable if session.owner == "n8n"]
    assert (leak.application_name, leak.holds_snapshot) == ("leak", True)
    assert leak.transaction_seconds >= 0.1


def test_extra_looks_are_taken_only_at_a_client_that_uses_all_its_sessions(database, connect, on_postgres):
    connect("calm").execute("BEGIN")
    wait_for(lambda: clients(on_postgres.sessions())["calm"].quiet_seconds > 0.3, "the session to rest")
    assert len(clients(on_postgres.sessions())["calm"].idle_seconds) == 1
    busy = connect("busy")
    thread = in_background(busy, "SELECT pg_sleep(60)")
    wait_for(lambda: clients(on_postgres.sessions())["busy"].states == {"active": 1}, "the query to start")
    found = clients(on_postgres.sessions())
    busy.cancel(), thread.join()
    assert len(found["busy"].idle_seconds) > 1
    assert (set(found["busy"].idle_seconds), found["busy"].quiet_seconds) == ({0.0}, 0.0)
    assert found["calm"].turnaround_seconds == found["calm"].idle_seconds
    assert found["calm"].idle_seconds[-1] > found["calm"].idle_seconds[0] > 0.3


def test_without_pg_monitor_counts_hold_and_the_grant_is_named(database, connect, on_postgres):
    database.execute("REVOKE pg_monitor FROM n8n_vitals")
    connect("worker"), connect("worker")
    sample = on_postgres.samples("server")["sessions"]
    worker = clients(sample.reading)["worker"]
    assert (worker.owner, worker.states, worker.quiet_seconds, worker.idle_seconds) == (
        "n8n",
        {"unknown": 2},
        None,
        (),
    )
    assert not sample.reading.states_visible
    database.execute(sample.gaps[0].remedy)
    sample = on_postgres.samples("server")["sessions"]
    assert (sample.reading.states_visible, sample.gaps) == (True, ())


def test_n8ns_own_login_sees_n8ns_sessions_and_not_ours_among_them(database, connect, watch):
    connect("worker")
    watching = watch(database.postgres.env())
    watching.read("tables")
    reading = watching.sessions()
    assert reading.states_visible
    assert [(c.application_name, c.owner, c.sessions) for c in reading.clients if c.user == "n8n"] == [
        ("worker", "n8n", 1),
        ("n8n-vitals", "vitals", 2),
    ]


def test_a_trigger_nodes_sessions_are_no_part_of_n8ns_pool(connect, on_postgres):
    connect("main").execute("SELECT 1"), connect("main").execute("UNLISTEN *")
    connect("main").execute(f'LISTEN "{MARKER}"'), connect("main").execute("LISTEN orders")
    connect("main").execute('UNLISTEN "orders"')
    connect("main").execute('DROP TRIGGER IF EXISTS "n8n_trigger_7" ON "public"."orders" CASCADE')
    found = {
        (c.owner, c.listener): c.sessions
        for c in on_postgres.sessions().clients
        if c.application_name == "main"
    }
    assert found == {("n8n", None): 2, ("other", "listening"): 2, ("other", "abandoned"): 2}
