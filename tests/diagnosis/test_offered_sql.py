"""The SQL that findings offer, run in a real PostgreSQL on n8n's tables."""

import re
from functools import cache
from pathlib import Path

import pytest

from lab.rejudge import reports_of, rounds_of
from n8n_vitals import diagnosis
from n8n_vitals.diagnosis import Analyst
from n8n_vitals.diagnosis.findings.advice import identifier
from n8n_vitals.history.recording import read_recording
from n8n_vitals.model.catalogue import FINDING_TITLES
from tests.diagnosis.offered import AWKWARD, findings_with_commands

pytestmark = pytest.mark.servers

RECORDINGS = Path(__file__).parent.parent / "recordings"
SQL = re.compile(r"(SELECT|WITH|DELETE|UPDATE|ALTER|VACUUM|CREATE|DROP|REINDEX|ANALYZE|GRANT|SET)\s")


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
    found |= {(f.id, sql) for f in findings_with_commands() for sql in f.commands if SQL.match(sql)}
    return sorted(found)


@pytest.mark.long
def test_every_statement_runs(n8n_postgres):
    roles = {role for _, sql in offered() for role in re.findall(r'ALTER ROLE ("(?:[^"]|"")+")', sql)}
    assert identifier(AWKWARD) in roles
    with n8n_postgres.connect() as connection:
        existing = {identifier(name) for (name,) in connection.execute("SELECT rolname FROM pg_roles")}
        for role in roles - existing:
            connection.execute(f"CREATE ROLE {role}")
        for data_table in set(re.findall(r'"data_table_user_\w+"', str(offered()))):
            connection.execute(f"CREATE TABLE {data_table} ()")
        for _, sql in offered():
            # Neither can run in a transaction. The server's setting has a test on a server of its own.
            if sql.startswith(("VACUUM", "ALTER SYSTEM")):
                n8n_postgres.psql(sql * sql.startswith("VACUUM"))
                continue
            with connection.transaction(force_rollback=True):
                connection.execute(sql.replace("pg_terminate_backend(pid)", "pid"))
        for role in roles - existing:
            connection.execute(f"DROP ROLE {role}")


@pytest.mark.long
def test_every_finding_that_can_offer_sql_is_among_those():
    modules = (Path(diagnosis.__file__).parent / "findings").glob("*.py")
    with_sql = {
        path.stem
        for path in modules
        if re.search(rf"""["']{SQL.pattern}|_commands import""", path.read_text())
    }
    with_sql &= FINDING_TITLES.keys()
    assert len(with_sql) >= 5
    assert with_sql - {finding_id for finding_id, _ in offered()} == set()
