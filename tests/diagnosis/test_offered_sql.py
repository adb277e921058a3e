"""The SQL that findings offer, run in a real PostgreSQL on n8n's tables."""

import re
import threading
from contextlib import ExitStack, suppress
from dataclasses import replace
from functools import cache
from pathlib import Path

import psycopg
import pytest

from lab.processes import wait_for
from lab.rejudge import reports_of, rounds_of
from n8n_vitals import diagnosis
from n8n_vitals.diagnosis import Analyst
from n8n_vitals.diagnosis.findings.advice import identifier
from n8n_vitals.history.recording import read_recording
from n8n_vitals.model.readings.connections import Limit, Session
from tests.collectors.staging import Watch as Collectors
from tests.collectors.staging import grant
from tests.diagnosis.watch import Watch, n8n_client, sessions, stranger

pytestmark = pytest.mark.servers

RECORDINGS = Path(__file__).parent.parent / "recordings"
SQL = re.compile(r"(SELECT|WITH|DELETE|UPDATE|ALTER|VACUUM|CREATE|DROP|REINDEX|ANALYZE|GRANT|SET)\s")
AWKWARD = """o'brien "ops" \\ 100%"""
"""A name for a role and an application that needs every kind of quoting."""


def statements(reports):
    findings = (finding for report in reports for finding in report.findings)
    return {
        (finding.id, command) for finding in findings for command in finding.commands if SQL.match(command)
    }


@cache
def offered():
    """By today's rules on each recording that had SQL, and on cases that no recording shows."""
    found = set()
    for path in RECORDINGS.glob("*.jsonl.gz"):
        if "healthy" not in path.name:
            recording = read_recording(path)
            if any(statements(tick.snapshot.report for tick in recording.ticks)):
                found |= statements(reports_of(rounds_of(recording), Analyst(recording.deployment)))
    other = {"user": AWKWARD, "name": AWKWARD}
    leak = Session(
        9, AWKWARD, AWKWARD, "10.0.0.50", "n8n", "other", "idle in transaction", 90, 90, holds_snapshot=True
    )
    waiter = Session(8, "n8n", "", "10.0.0.1", "n8n", "n8n", "active", 9, 9, blocked_by=(0,))
    for readings, failures in (
        ([sessions(stranger(90, **other))], {}),
        ([sessions(replace(stranger(90, **other), listener="abandoned"))], {}),
        ([sessions(notable=(leak,))], {}),
        ([sessions(n8n=[n8n_client(1, lock_waits=1)], notable=(waiter,))], {}),
        ([], {"executions": "locked"}),
        ([], {"sessions": "full", "executions": "full"}),
    ):
        new = statements([Watch().see(*readings, seconds=30, **failures)])
        assert new, (readings, failures)
        found |= new
    return sorted(found)


@pytest.mark.long
def test_every_statement_runs(n8n_postgres):
    roles = {role for _, sql in offered() for role in re.findall(r'ALTER ROLE ("(?:[^"]|"")+")', sql)}
    assert identifier(AWKWARD) in roles
    with n8n_postgres.connect() as connection:
        existing = {identifier(name) for (name,) in connection.execute("SELECT rolname FROM pg_roles")}
        for role in roles - existing:
            connection.execute(f"CREATE ROLE {role}")
        for _, sql in offered():
            if sql.startswith("VACUUM"):
                n8n_postgres.psql(sql)
                continue
            # A recorded process id may belong to another test's session today.
            with connection.transaction(force_rollback=True):
                connection.execute(re.sub(r"(pg_\w+_backend)\(\d+\)", r"\1(0)", sql))
        for role in roles - existing:
            connection.execute(f"DROP ROLE {role}")


@pytest.mark.long
def test_every_finding_that_can_offer_sql_is_among_those():
    modules = (Path(diagnosis.__file__).parent / "findings").glob("*.py")
    with_sql = {path.stem for path in modules if re.search(rf'"{SQL.pattern}', path.read_text())}
    assert len(with_sql) >= 5
    assert with_sql - {finding_id for finding_id, _ in offered()} == set()


def diagnosed(postgres, finding_id, change=lambda reading: reading):
    """The finding for the sessions that the server has now."""
    collectors = Collectors(grant(postgres))
    try:
        reading = change(collectors.sessions())
    finally:
        collectors.collectors.close()
    return next(finding for finding in Watch().see(reading, seconds=15).findings if finding.id == finding_id)


@pytest.mark.parametrize("n8n_version", ["2.40.7"])
def test_only_the_sessions_that_a_stopped_trigger_left_are_ended(n8n_postgres):
    last_statements = [
        "LISTEN a",
        'UNLISTEN "a"',
        'DROP TRIGGER IF EXISTS "n8n_trigger_1" ON t CASCADE',
        "SELECT 1",
    ]
    with ExitStack() as stack:
        connections = [n8n_postgres.connect(user="n8n", application_name=AWKWARD) for _ in last_statements]
        for connection, statement in zip(connections, last_statements, strict=True):
            stack.callback(connection.close)
            connection.execute(statement)
        finding = diagnosed(
            n8n_postgres,
            "server_connections_exhausted",
            lambda r: replace(r, limits=(Limit("server", 6, 6),)),
        )
        assert finding.reason == "trigger_sessions" and "Postgres Trigger nodes hold 3" in finding.summary
        n8n_postgres.execute(finding.commands[1].replace("%", "%%"), [])
        left = "SELECT query FROM pg_stat_activity WHERE application_name = %s ORDER BY 1"
        wait_for(
            lambda: n8n_postgres.execute(left, [AWKWARD]) == [("LISTEN a",), ("SELECT 1",)], "two to end"
        )


@pytest.mark.parametrize("n8n_version", ["2.40.7"])
def test_ending_the_named_session_frees_n8n_from_its_lock(n8n_postgres):
    def read():
        with suppress(psycopg.Error), n8n_postgres.connect(user="n8n") as n8n:
            n8n.execute("SELECT FROM tag_entity")

    holder = n8n_postgres.connect(application_name="migration")
    try:
        holder.execute("BEGIN; LOCK tag_entity")
        (waiting := threading.Thread(target=read, daemon=True)).start()
        long_wait = """SELECT FROM pg_stat_activity
                       WHERE wait_event_type = 'Lock' AND query_start < now() - interval '2 s'"""
        wait_for(lambda: n8n_postgres.execute(long_wait), "a lock wait")
        blockers, end = diagnosed(n8n_postgres, "lock_contention").commands
        assert [row[2] for row in n8n_postgres.execute(blockers)] == ["migration"]
        n8n_postgres.execute(end)
        wait_for(lambda: not waiting.is_alive(), "the waiting query")
    finally:
        holder.close()
