"""PostgreSQL as it is really run: TLS, sockets, other names, fewer grants and poolers."""

from contextlib import ExitStack

import psycopg
import pytest

from lab.install import DEFAULT_N8N
from lab.processes import wait_for
from lab.schema import load_n8n_schema
from lab.servers import MARKER, N8N_PASSWORD, PgBouncer, Postgres
from n8n_vitals.collectors.postgres import link
from n8n_vitals.settings import read_environment
from tests.collectors.staging import PASSWORD, Database, grant

pytestmark = pytest.mark.servers

on_2x = pytest.mark.parametrize("n8n_version", [DEFAULT_N8N])


def gaps_of(watching):
    samples = [sample for runner in ("server", "tables") for sample in watching.samples(runner).values()]
    assert [sample.failure for sample in samples if sample.failure] == []
    return {gap.name: gap.remedy for sample in samples for gap in sample.gaps}


def assert_reads_everything(watching, database):
    database.store(database.add("past", ago=3600))
    first = watching.samples("tables")
    assert [(s.failure, s.gaps) for s in first.values()] == [(None, ())] * 8
    assert first["backfill"].reading.workflows[0].traces[0].nodes
    assert [table.name for table in first["storage"].reading.tables][:2] == [
        "execution_entity",
        "execution_data",
    ]
    database.store(database.add("past", count=2))
    database.count("past", "production_success", 3)
    readings = watching.read("tables")
    assert (readings["executions"].tallies[0].succeeded, len(readings["payloads"].traces)) == (3, 2)
    assert watching.sessions().n8n_user == "n8n"


def test_the_shipped_role_reads_all_that_it_needs_and_nothing_else(database, on_postgres):
    assert_reads_everything(on_postgres, database)
    with database.postgres.connect(user="n8n_vitals") as ours:
        ours.execute("SET default_transaction_read_only = off")
        for statement in (
            "DELETE FROM execution_entity",
            "SELECT nextval('execution_entity_id_seq')",
            "SELECT FROM credentials_entity",
            'SELECT FROM "user"',
            'SELECT "staticData", "pinData" FROM workflow_entity',
        ):
            with pytest.raises(psycopg.errors.InsufficientPrivilege):
                ours.execute(statement)


@on_2x
def test_even_with_n8ns_own_login_nothing_can_be_written(database, watch):
    ours = link.PostgresLink(watch(database.postgres.env()).settings.postgres)
    database.add()
    with pytest.raises(Exception, match="read-only transaction"):
        ours.query(psycopg.sql.SQL("DELETE FROM execution_entity RETURNING id"))
    ours.close()


@on_2x
def test_a_unix_socket(database, watch):
    environment = database.postgres.env() | {"DB_POSTGRESDB_HOST": str(database.postgres.folder)}
    assert_reads_everything(watch(environment), database)
    url = f"postgresql://n8n@/n8n?host={database.postgres.folder}&port={database.postgres.port}"
    ours = [c for c in watch({"VITALS_POSTGRES_URL": url}).sessions().clients if c.owner == "vitals"]
    assert {client.client_address for client in ours} == {"local"}


def prefixed(database, schema, prefix):
    """Lets the staging code go on using the plain names."""
    database.execute(f'CREATE SCHEMA plain; SET search_path = plain, "{schema}"')
    for (name,) in database.execute(
        "SELECT tablename FROM pg_tables WHERE schemaname = %s", [schema]
    ).fetchall():
        database.execute(
            f'CREATE VIEW plain."{name.removeprefix(prefix)}" AS SELECT * FROM "{schema}"."{name}"'
        )
    return {"DB_POSTGRESDB_SCHEMA": schema, "DB_TABLE_PREFIX": prefix}


def test_a_schema_and_prefix_that_need_quoting(database, watch):
    schema, prefix = "My Flows", "Prod-{1}%_"
    for (name,) in database.execute("SELECT tablename FROM pg_tables WHERE schemaname = 'public'").fetchall():
        database.execute(f'ALTER TABLE "{name}" RENAME TO "{prefix}{name}"')
    database.execute(f'ALTER SCHEMA public RENAME TO "{schema}"')
    environment = grant(database.postgres, f"schema={schema}", f"prefix={prefix}")
    assert_reads_everything(watch(environment | prefixed(database, schema, prefix)), database)


@pytest.mark.full
def test_a_schema_and_prefix_as_n8ns_own_migrations_make_them(postgres, n8n_version, watch):
    load_n8n_schema(postgres, n8n_version, schema="flows", table_prefix="prod_")
    database = Database(postgres, n8n_version)
    environment = grant(postgres, "schema=flows", "prefix=prod_")
    with database.connection:
        assert_reads_everything(watch(environment | prefixed(database, "flows", "prod_")), database)


def test_without_execution_data_all_but_the_traces_remain(database, watch):
    grant(database.postgres)
    watching = watch(grant(database.postgres, "payloads=false"))
    watching.read("tables")
    database.store(database.add(count=2))
    samples = watching.samples("tables")
    assert (samples["executions"].reading.tallies[0].succeeded, samples["payloads"].reading.traces) == (2, ())
    assert [gap.name for sample in samples.values() for gap in sample.gaps] == ["execution_data"]


def test_each_missing_grant_is_named_with_the_sql_that_mends_it(database, watch):
    environment = grant(database.postgres)
    database.execute('INSERT INTO execution_annotations ("executionId") VALUES (%s)', database.add())
    database.execute("DROP OWNED BY n8n_vitals; REVOKE ALL ON SCHEMA public FROM PUBLIC")
    database.execute("GRANT USAGE ON SCHEMA public TO n8n")  # Before PostgreSQL 15 it does not own it.
    watching = watch(environment)
    refusal = watching.samples("tables")["executions"].failure
    assert refusal.kind == "denied"
    database.execute(refusal.message.partition("Run: ")[2])
    watching.collectors.close()

    tables = {"execution_data", "execution_annotations", "workflow_entity", "workflow_statistics"}
    database.execute(f"REVOKE ALL ON {', '.join(tables)} FROM n8n_vitals")
    watching = watch(environment)
    gaps = gaps_of(watching)
    assert gaps.keys() - {"workflow_statistics_delta"} == tables
    database.add(count=2)
    reading = watching.executions()
    assert (reading.tallies[0].succeeded, reading.created, reading.outcomes_exact) == (2, 2, False)
    watching.collectors.close()
    database.execute("".join(gaps.values()))
    assert gaps_of(watch(environment)) == {}


@on_2x
def test_a_grant_that_is_revoked_while_it_runs_costs_one_reading(database, on_postgres):
    on_postgres.read("tables")
    database.execute("REVOKE SELECT ON execution_data FROM n8n_vitals")
    database.store(database.add())
    assert on_postgres.samples("tables")["executions"].failure.kind == "denied"
    assert on_postgres.executions().tallies[0].succeeded == 1


@pytest.fixture(scope="module")
def own_postgres(certificates):
    """With TLS, and rules that insist on it for the database `n8n`."""
    server = Postgres()
    for setting, name in (("cert", "server.crt"), ("key", "server.key"), ("ca", "ca.crt")):
        server.settings[f"ssl_{setting}_file"] = server.add_file(name, (certificates / name).read_text())
    rules = """local all all trust
               hostssl n8n n8n 127.0.0.1/32 scram-sha-256
               hostssl postgres n8n 127.0.0.1/32 cert
               local replication all trust"""
    server.settings |= {"ssl": "on", "hba_file": server.add_file("hba", rules)}
    with server:
        load_n8n_schema(server)
        yield server


def test_tls_with_pem_text_in_an_env_file(own_postgres, certificates, watch, tmp_path):
    pem = {name: (certificates / name).read_text() for name in ("ca.crt", "client.crt", "client.key")}
    escaped = pem["client.crt"].replace("\n", "\\n")
    (tmp_path / ".env").write_text(
        f'DB_POSTGRESDB_SSL_CA="{pem["ca.crt"]}"\nDB_POSTGRESDB_SSL_CERT={escaped}\n'
        f"DB_POSTGRESDB_SSL_KEY_FILE={certificates}/client.key\n",
        newline="\r\n",
    )
    environment = read_environment(tmp_path / ".env")
    by_certificate = {"DB_POSTGRESDB_DATABASE": "postgres", "DB_POSTGRESDB_PASSWORD": ""}
    assert watch(environment | own_postgres.env() | by_certificate).sessions().database == "postgres"
    database = Database(own_postgres, DEFAULT_N8N)
    with database.connection:
        assert_reads_everything(watch(environment | own_postgres.env()), database)


@pytest.mark.parametrize(
    ("settings", "refusal"),
    [
        ({"DB_POSTGRESDB_SSL_REJECT_UNAUTHORIZED": "false"}, None),
        ({"DB_POSTGRESDB_SSL_ENABLED": "true", "NODE_EXTRA_CA_CERTS": "{}/ca.crt"}, None),
        ({"VITALS_POSTGRES_URL": "postgres://127.0.0.1?sslmode=verify-full&sslrootcert={}/ca.crt"}, None),
        ({"DB_POSTGRESDB_SSL_ENABLED": "true"}, "DB_POSTGRESDB_SSL_CA"),
        ({"DB_POSTGRESDB_SSL_CA_FILE": "{}/stranger.crt"}, "DB_POSTGRESDB_SSL_CA"),
        ({"DB_POSTGRESDB_SSL_CA": "-----BEGIN CERTIFICATE-----"}, "DB_POSTGRESDB_SSL_CA"),
        (
            {
                "DB_POSTGRESDB_SSL_CA_FILE": "{}/ca.crt",
                "DB_POSTGRESDB_HOST": "db.internal",
                "VITALS_POSTGRES_URL": "postgres://db.internal?hostaddr=127.0.0.1",
            },
            "does not match",
        ),
        ({"DB_POSTGRESDB_SSL_CA_FILE": "{}/ca.crt", "DB_POSTGRESDB_DATABASE": "postgres"}, "_SSL_CERT"),
        ({"VITALS_POSTGRES_URL": "postgres://127.0.0.1?sslmode=disable"}, "pg_hba.conf"),
    ],
)
def test_tls_trusts_what_n8n_trusts(own_postgres, certificates, watch, settings, refusal):
    settings = {name: value.replace("{}", str(certificates)) for name, value in settings.items()}
    failure = watch(own_postgres.env() | settings).samples("server")["sessions"].failure
    assert failure is None if refusal is None else refusal in failure.message


def test_an_administrator_who_is_no_superuser_gets_all_but_pg_monitor(own_postgres, watch):
    own_postgres.execute("CREATE ROLE cloud_admin LOGIN CREATEROLE IN ROLE n8n")
    with pytest.raises(RuntimeError, match="pg_monitor"):
        grant(own_postgres, user="cloud_admin")
    on_socket = f"postgres://n8n_vitals@/n8n?host={own_postgres.folder}&port={own_postgres.port}"
    with own_postgres.connect(user="n8n"):
        assert gaps_of(watch({"VITALS_POSTGRES_URL": on_socket})).keys() == {"pg_monitor"}


def test_a_server_that_tracks_no_activity_shows_no_busy_pool(own_postgres, watch):
    own_postgres.execute("ALTER DATABASE n8n SET track_activities = off")
    with own_postgres.connect(user="n8n") as worker:
        worker.execute("SELECT")
        sample = watch(own_postgres.env()).samples("server")["sessions"]
    own_postgres.execute("ALTER DATABASE n8n RESET track_activities")
    [client] = [client for client in sample.reading.clients if client.owner == "n8n"]
    assert (sample.reading.states_visible, client.states, client.idle_seconds) == (False, {"unknown": 1}, ())
    assert "pg_track_activities" in [gap.name for gap in sample.gaps]


@on_2x
def test_a_neighbour_in_another_encoding_does_not_break_the_sessions(database, on_postgres):
    database.execute("CREATE DATABASE legacy ENCODING LATIN1 TEMPLATE template0")
    with ExitStack() as stack:
        stack.callback(database.execute, "DROP DATABASE legacy WITH (FORCE)")
        for statement in ("SELECT 'é", f"SELECT '{'é' * 99}", f"SELECT 'é{MARKER}ñ"):
            neighbour = stack.enter_context(database.postgres.connect("legacy", autocommit=False))
            neighbour.execute(f"{statement}' -- ñ")
        assert [c.sessions for c in on_postgres.sessions().clients if c.database == "legacy"] == [3]


@pytest.fixture
def pooler(database):
    grant(database.postgres)
    with PgBouncer(database.postgres, {"default_pool_size": 1}, {"n8n_vitals": PASSWORD}) as pooler:
        yield pooler


def test_through_pgbouncer_in_transaction_mode_nothing_is_left_in_the_session(database, pooler, watch):
    watching = watch(pooler.env())
    assert_reads_everything(watching, database)
    sessions = watching.sessions()
    assert sessions.via_pooler
    assert [(c.owner, c.application_name) for c in sessions.clients if c.user == "n8n"] == [("n8n", "")]
    with psycopg.connect(pooler.url(), autocommit=True) as worker:  # On the one server connection we used.
        changed = "SELECT name FROM pg_settings WHERE setting <> reset_val AND source = 'session'"
        assert worker.execute(changed).fetchall() == []
        assert worker.execute("SELECT FROM pg_prepared_statements").fetchall() == []
        worker.execute("DELETE FROM execution_entity")


@on_2x
def test_a_saturated_pooler_is_measured_and_is_no_dead_database(pooler, watch, monkeypatch):
    console = {"VITALS_PGBOUNCER_URL": pooler.url("n8n_vitals", "pgbouncer")}
    own_role = watch(pooler.env() | console | {"VITALS_POSTGRES_URL": pooler.url("n8n_vitals")})
    with ExitStack() as stack:
        holder, waiter = (stack.enter_context(psycopg.connect(pooler.url())) for _ in range(2))
        holder.execute("SELECT")
        waiter.pgconn.send_query(b"SELECT")
        stack.callback(waiter.close)
        wait_for(lambda: own_role.read("pgbouncer")["pooler"].clients_waiting, "a client to wait")
        reading = own_role.read("pgbouncer")["pooler"]
        assert (reading.mode, reading.pool_size) == ("transaction", 1)
        assert (reading.clients_waiting, reading.servers_active, reading.servers_idle) == (1, 1, 0)
        assert reading.max_wait_seconds > 0
        assert [c.states for c in own_role.sessions().clients if c.owner == "n8n"] == [
            {"idle in transaction": 1}
        ]

        monkeypatch.setattr(link, "DEADLINE_SECONDS", 0.3)
        failure = watch(pooler.env()).samples("server")["sessions"].failure
        assert (failure.kind, "VITALS_POSTGRES_URL" in failure.message) == ("slow", True)


@on_2x
@pytest.mark.parametrize("login", [f"n8n:wrong-{MARKER}", f"nobody:{N8N_PASSWORD}"])
def test_a_refusal_by_the_poolers_console_names_its_url(pooler, watch, login):
    console = {"VITALS_PGBOUNCER_URL": f"postgres://{login}@{pooler.host}:{pooler.port}"}
    failure = watch(pooler.env() | console).samples("pgbouncer")["pooler"].failure
    assert (failure.kind, "VITALS_PGBOUNCER_URL" in failure.message) == ("auth", True)
