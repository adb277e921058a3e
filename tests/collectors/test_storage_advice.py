"""From a real PostgreSQL to a storage finding, and the SQL that it offers back to that server."""

from dataclasses import replace

import pytest

from lab.install import DEFAULT_N8N
from lab.processes import wait_for
from lab.schema import load_n8n_schema
from lab.servers import Postgres
from tests.collectors.staging import grant, on_both_databases
from tests.diagnosis.watch import DAY, Watch, advice
from tests.ops.files import run

pytestmark = pytest.mark.servers


def commands_of(finding_id, reading, **deployment):
    return next(f.commands for f in Watch(**deployment).see(reading).findings if f.id == finding_id)


def pruning_commands(database, watch, **variables):
    watching = watch(database.env() | {f"EXECUTIONS_DATA_{name}": value for name, value in variables.items()})
    deployment = watching.settings.deployment
    fields = {
        name: getattr(deployment, name) for name in ("retention", "database", "database_type", "sources")
    }
    findings = Watch(**fields).see(watching.read("tables")["storage"]).findings
    return next(finding.commands for finding in findings if finding.id == "pruning_behind")


def ids(database):
    return {id for (id,) in database.execute("SELECT id FROM execution_entity")}


def add_exempt(database, ago):
    """Executions that n8n never prunes."""
    [annotated] = database.add(ago=ago)
    database.execute(f'INSERT INTO execution_annotations ("executionId") VALUES ({annotated})')
    return {annotated, *(database.add(status=status, ago=ago)[0] for status in ("waiting", "running", "new"))}


@pytest.mark.parametrize(
    ("variables", "kept"),
    [
        ({"MAX_AGE": "2160"}, 10_150),
        ({"MAX_AGE": "2160", "PRUNE_MAX_COUNT": "0"}, 10_150),
        ({"MAX_AGE": "336"}, 10_050),
        ({"PRUNE_MAX_COUNT": "10100"}, 10_100),
        ({"MAX_AGE": "336", "PRUNE_MAX_COUNT": "10000"}, 10_000),
    ],
)
def test_the_delete_takes_what_its_preview_counts_and_only_by_the_limits_given(
    database, watch, variables, kept
):
    exempt = add_exempt(database, 100 * DAY)
    runs = [*database.add(count=1100, ago=95 * DAY), *database.add(count=100, ago=60 * DAY)]
    runs += database.add(count=10_050, ago=DAY, every=20)
    preview, delete = pruning_commands(database, watch, **variables)

    assert database.execute(preview).fetchone()[0] == len(runs) - kept
    while database.execute(delete).rowcount:
        pass
    assert ids(database) == exempt | set(sorted(runs)[-kept:])


@pytest.mark.parametrize(
    "variables",
    [{"MAX_AGE": "2160"}, {"PRUNE_MAX_COUNT": "0"}, {"PRUNE": "true"}, {"PRUNE_SOFT_DELETE_INTERVAL": "30"}],
)
def test_one_variable_does_not_vouch_for_the_others(database, watch, variables):
    """n8n keeps 90 days with no count limit, and is up to date."""
    database.add(count=10_500, ago=60, every=700)
    assert pruning_commands(database, watch, **variables) == ()


def test_marked_executions_stay_for_the_buffer_that_was_given(database, watch):
    old, recent, unmarked = database.add(count=3, ago=5 * DAY)
    database.set([old], """"deletedAt" = now() - interval '4 days'""")
    database.set([recent], """"deletedAt" = now() - interval '2 days'""")
    assert pruning_commands(database, watch, MAX_AGE="336") == ()

    preview, delete = pruning_commands(database, watch, HARD_DELETE_BUFFER="72")
    assert database.execute(preview).fetchone()[0] == database.execute(delete).rowcount == 1
    assert ids(database) == {recent, unmarked}


@on_both_databases
def test_with_pruning_off_there_is_only_a_count_of_what_switching_it_on_would_delete(database, watch):
    add_exempt(database, 30 * DAY)
    database.add(count=2, ago=20 * DAY), database.add(count=8, ago=DAY)
    before = ids(database)
    for count_limit, expected in (("0", "2"), ("5", "5")):
        [count] = pruning_commands(database, watch, PRUNE="false", PRUNE_MAX_COUNT=count_limit)
        shown = run("sh", "-c", count) if hasattr(database, "path") else database.postgres.psql(count, "-At")
        assert shown.splitlines()[-1].partition("|")[0] == expected
    assert ids(database) == before


@pytest.mark.parametrize("on_command_line", [False, True])
def test_autovacuum_that_is_off_for_the_server_is_switched_on_there(watch, on_command_line):
    def settles_on(value):
        wait_for(lambda: server.execute("SHOW autovacuum") == [(value,)], f"autovacuum to be {value}")

    with Postgres(settings={"autovacuum": "off"} if on_command_line else {}) as server:
        load_n8n_schema(server, DEFAULT_N8N)
        server.psql("ALTER SYSTEM SET autovacuum = off; SELECT pg_reload_conf();")
        server.psql("ALTER TABLE execution_data SET (autovacuum_enabled = false)")
        settles_on("off")
        reading = watch(grant(server)).read("tables")["storage"]
        dead = tuple(replace(table, dead_rows=9000) for table in reading.tables[:2])
        [finding] = Watch().see(replace(reading, tables=dead)).findings
        server.psql("\n".join(finding.commands))

        assert finding.evidence[0].text == "Autovacuum is switched off for the whole server"
        assert ("command that starts PostgreSQL" in finding.do[0]) == on_command_line
        assert ("ALTER SYSTEM" in advice(finding)) != on_command_line
        settles_on("off" if on_command_line else "on")
        tuned = (
            "SELECT relname, reloptions[1] FROM pg_class WHERE relname ~ '^execution' AND reloptions > '{}'"
        )
        assert server.execute(tuned) == [("execution_data", "autovacuum_enabled=true")]


def test_the_vacuum_advice_covers_every_table_that_is_behind(database, on_postgres):
    reading = on_postgres.read("tables")["storage"]
    dead = tuple(replace(table, dead_rows=9000, autovacuum=False) for table in reading.tables[:2])
    for command in commands_of("vacuum_behind", replace(reading, tables=dead)):
        database.execute(command)
    tuned = (
        "SELECT relname FROM pg_class WHERE relkind = 'r' AND 'autovacuum_enabled=true' = ANY (reloptions)"
    )
    assert {name for (name,) in database.execute(tuned)} == {"execution_entity", "execution_data"}


def test_the_wal_and_other_databases_are_measured(database, on_postgres):
    reading = on_postgres.read("tables")["storage"]
    assert reading.wal_bytes >= 2**20
    assert (
        reading.other_databases_bytes
        >= database.execute("SELECT pg_database_size('template1')").fetchone()[0]
    )


def test_a_lock_that_blocks_the_reading_is_named(database, on_postgres):
    with database.postgres.connect(autocommit=False, application_name="migration") as holder:
        holder.execute("LOCK execution_data")
        message = on_postgres.samples("tables")["storage"].failure.message
        assert message.startswith(f"Session {holder.info.backend_pid} (migration, database user ")
    assert "holds an ACCESS EXCLUSIVE lock on execution_data" in message
