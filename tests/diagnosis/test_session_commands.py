"""Commands that end sessions or limit a role, run in a real PostgreSQL beside sessions that must survive."""

import socketserver
import struct
import threading
from contextlib import ExitStack, suppress
from dataclasses import replace

import psycopg
import pytest

from lab.processes import wait_for
from lab.servers import N8N_PASSWORD, PgBouncer
from n8n_vitals.model.readings.connections import Limit, Session
from tests.collectors.staging import Watch as Collectors
from tests.collectors.staging import grant
from tests.diagnosis.offered import AWKWARD
from tests.diagnosis.watch import Watch, advice, n8n_client, sessions, stranger

on_a_server = pytest.mark.servers
FULL = "server_connections_exhausted"


@pytest.fixture
def n8n_version():
    return "2.40.7"


@pytest.fixture
def connect(n8n_postgres):
    """Opens a session that has run these statements. The role AWKWARD is another application's."""
    role = psycopg.sql.Identifier(AWKWARD).as_string()
    n8n_postgres.execute(f"CREATE ROLE {role} LOGIN")
    with ExitStack() as stack:
        stack.callback(n8n_postgres.execute, f"DROP ROLE {role}")

        def session(*statements, name="", user="n8n", database="n8n"):
            connection = n8n_postgres.connect(database, user, application_name=name)
            stack.callback(connection.close)
            for statement in statements or ["SELECT 1"]:
                connection.execute(statement)
            return connection

        yield session


def read(environment):
    collectors = Collectors(environment)
    try:
        return collectors.samples("server")["sessions"]
    finally:
        collectors.collectors.close()


def diagnosed(reading, finding_id=FULL):
    return next(finding for finding in Watch().see(reading, seconds=20).findings if finding.id == finding_id)


def crowded(environment):
    """The finding for the sessions that the server has now, if it had room for no more."""
    reading = read(environment).reading
    used = reading.limits[0].used
    return diagnosed(replace(reading, limits=(Limit("server", used, used),)))


def assert_ends_only(postgres, preview, end, doomed, bystanders):
    pids = {connection.info.backend_pid for connection in doomed}
    wait_for(lambda: {row[0] for row in postgres.execute(preview)} == pids, "the preview to list them")
    postgres.psql(end)
    living = "SELECT FROM pg_stat_activity WHERE pid = ANY (%s)"
    wait_for(lambda: not postgres.execute(living, [list(pids)]), "the sessions to end")
    for connection in bystanders:
        connection.execute("SELECT 1")


@on_a_server
def test_postgres_nodes_lose_their_unused_sessions_and_nothing_else(n8n_postgres, connect):
    """They have n8n's login and address and no name. Only their database differs."""
    shop = {"database": "postgres"}
    bystanders = [
        connect('LISTEN "orders"', **shop),
        connect('LISTEN "n8n_channel_1"', **shop),
        connect("set timezone = 'UTC'; listen jobs", **shop),
        connect("SELECT pg_advisory_lock(1)", **shop),
        connect("BEGIN", "SELECT 1", **shop),
        connect(name="reports", **shop),
        connect(user=AWKWARD, **shop),
        connect(),
        psycopg.connect(n8n_postgres.url(database="postgres"), autocommit=True),
    ]
    unused = [connect(**shop) for _ in range(12)]
    with bystanders[-1]:
        _, preview, end = crowded(grant(n8n_postgres)).commands
        assert_ends_only(n8n_postgres, preview, end, unused, bystanders)


@on_a_server
def test_a_role_is_limited_only_if_that_binds_nobody_else(n8n_postgres, connect):
    environment = grant(n8n_postgres)
    for _ in range(8):
        connect(user=AWKWARD, name=AWKWARD)
    *_, preview, limit = crowded(environment).commands
    assert [(row[1], row[-1]) for row in n8n_postgres.execute(preview)] == [(AWKWARD, 8)]
    n8n_postgres.psql(limit)
    with pytest.raises(psycopg.OperationalError, match="too many connections for role"):
        connect(user=AWKWARD)
    connect()

    for sharer in (stranger(1, name="billing"), replace(stranger(1), listener="listening")):
        assert "ALTER ROLE" not in advice(diagnosed(sessions(stranger(85), sharer)))


@on_a_server
def test_only_the_sessions_that_a_stopped_trigger_left_are_ended(n8n_postgres, connect):
    bystanders = [
        *(connect("LISTEN a", database="postgres") for _ in range(3)),
        connect("LISTEN a; LISTEN b", 'UNLISTEN "a"', name="another program"),
        connect("UNLISTEN *"),
    ]
    left_open = [
        connect('UNLISTEN "a"'),
        connect('DROP TRIGGER IF EXISTS "n8n_trigger_1" ON t CASCADE', user=AWKWARD),
    ]
    finding = crowded(grant(n8n_postgres))
    assert finding.reason == "trigger_sessions" and finding.do[0].startswith("End the 2 sessions")
    assert_ends_only(n8n_postgres, *finding.commands[1:], left_open, bystanders)


@on_a_server
def test_only_the_old_transactions_of_the_leaking_client_are_ended(n8n_postgres, connect):
    opened = ("BEGIN ISOLATION LEVEL REPEATABLE READ", "SELECT 1")
    client = {"user": AWKWARD, "name": AWKWARD}
    bystanders = [connect(*opened), connect(*opened, **client, database="postgres"), connect(**client)]
    leak = connect(*opened, **client)
    old = Session(
        1, AWKWARD, AWKWARD, "local", "n8n", "other", "idle in transaction", 90, holds_snapshot=True
    )
    preview, end, *_ = diagnosed(sessions(notable=(old,)), "idle_in_transaction").commands

    assert n8n_postgres.execute(preview) == []
    as_if_later = (sql.replace("'60 seconds'", "'0 seconds'") for sql in (preview, end))
    assert_ends_only(n8n_postgres, *as_if_later, [leak], bystanders)


@on_a_server
def test_a_blocker_is_ended_only_while_it_blocks(n8n_postgres, connect):
    def wait_behind(holder):
        def select():
            with suppress(psycopg.Error):
                n8n.execute("SELECT FROM tag_entity")

        holder.execute("BEGIN; LOCK tag_entity")
        (thread := threading.Thread(target=select, daemon=True)).start()
        return thread

    n8n, holder, environment = connect(), connect(name="migration", user="postgres"), grant(n8n_postgres)
    waiting = wait_behind(holder)
    long_wait = """SELECT FROM pg_stat_activity
                   WHERE wait_event_type = 'Lock' AND query_start < now() - interval '1.6 s'"""
    wait_for(lambda: n8n_postgres.execute(long_wait), "a lock wait")
    preview, end = diagnosed(read(environment).reading, "lock_contention").commands

    holder.execute("COMMIT")
    waiting.join(30)
    assert n8n_postgres.execute(end) == []

    waiting = wait_behind(holder)
    assert_ends_only(n8n_postgres, preview, end, [holder], [connect(name="migration", user="postgres")])
    wait_for(lambda: not waiting.is_alive(), "the waiting query")


@pytest.mark.parametrize(
    "blocker",
    [{"application_name": "pg_dump"}, {"application_name": "pg_restore"}, {"owner": "n8n", "verb": "ALTER"}],
)
def test_a_backup_or_a_migration_of_n8n_is_left_to_finish(blocker):
    holder = Session(9, "n8n", database="n8n", state="idle in transaction", state_seconds=90, **blocker)
    waiter = Session(8, "n8n", "", "10.0.0.1", "n8n", "n8n", "active", 9, 9, blocked_by=(9,))
    found = [
        diagnosed(sessions(n8n=[n8n_client(1, lock_waits=1)], notable=(holder, waiter)), "lock_contention")
    ]
    if "application_name" in blocker:
        found.append(
            diagnosed(sessions(notable=(replace(holder, holds_snapshot=True),)), "idle_in_transaction")
        )
    for finding in found:
        assert finding.do[0].startswith("Let ") and "terminate" not in advice(finding)


@on_a_server
@pytest.mark.parametrize("login", ["n8n.abcdefgh", "n8n@shop-db"])
def test_a_login_with_a_tenant_is_n8ns_role(n8n_postgres, connect, login):
    n8n_postgres.execute("ALTER TABLE execution_entity OWNER TO postgres")
    for _ in range(8):
        connect()
    finding = crowded(grant(n8n_postgres) | {"DB_POSTGRESDB_USER": login})
    assert finding.summary.endswith("n8n itself holds 8") and len(finding.commands) == 1


@on_a_server
def test_a_pooler_that_maps_the_login_to_a_role_is_asked_which(n8n_postgres, connect):
    pooler = PgBouncer(n8n_postgres, users={"postgres.abcdefgh": N8N_PASSWORD})
    pooler.target_port = f"{n8n_postgres.port} user=n8n"
    for _ in range(8):
        connect()
    with pooler:
        finding = crowded(pooler.env() | {"DB_POSTGRESDB_USER": "postgres.abcdefgh"})
    assert "n8n itself holds" in finding.summary and len(finding.commands) == 1


@on_a_server
@pytest.mark.parametrize("login", [None, "known-only-to-the-pooler"])
def test_nothing_is_ended_while_n8ns_role_is_a_guess(n8n_postgres, connect, login):
    """n8n logs in as a role that does not own its tables."""
    environment = {"VITALS_POSTGRES_URL": grant(n8n_postgres)["VITALS_POSTGRES_URL"]}
    for _ in range(8):
        connect(user=AWKWARD)
    finding = crowded(environment | ({"DB_POSTGRESDB_USER": login} if login else {}))
    assert "DB_POSTGRESDB_USER" in finding.do[0] and len(finding.commands) == 1


@pytest.mark.parametrize(
    "refusal",
    [
        "MaxClientsInSessionMode: max clients reached - in Session mode max clients are limited to pool_size",
        "(EMAXCONNSESSION) max clients reached in session mode",
        "Max client connections reached",
        "no more connections allowed (max_client_conn)",
        "client connections exceeded (max_db_client_connections)",
    ],
)
def test_a_pooler_that_has_no_room_is_full_and_not_unreachable(refusal):
    class Refuse(socketserver.BaseRequestHandler):
        def handle(self):
            while len(self.request.recv(1000)) == 8:  # It asks for encryption first.
                self.request.sendall(b"N")
            fields = f"SFATAL\0CXX000\0M{refusal}\0\0".encode()
            self.request.sendall(b"E" + struct.pack("!I", len(fields) + 4) + fields)

    with socketserver.TCPServer(("127.0.0.1", 0), Refuse) as pooler:
        threading.Thread(target=pooler.serve_forever, args=[0.01], daemon=True).start()
        failure = read(
            {"VITALS_POSTGRES_URL": f"postgresql://a:b@127.0.0.1:{pooler.server_address[1]}/c"}
        ).failure
        pooler.shutdown()
    assert failure.kind == "full" and "a pooler's limit" in failure.message


def test_a_refusal_while_the_server_has_room_blames_none_of_its_clients():
    [finding] = Watch().see(sessions(stranger(20)), seconds=20, executions="full").findings
    assert (finding.id, finding.severity) == (FULL, "critical")
    assert "pooler" in advice(finding) and "terminate" not in advice(finding)
