"""What is particular to SQLite: locks, the WAL, missing indexes, and leaving the file as it was."""

import json
import os
import shutil
import subprocess
import sys
from contextlib import closing
from importlib import resources
from pathlib import Path

import pytest

from lab.vitals import COMMAND
from n8n_vitals.collectors.runner import CollectionError
from n8n_vitals.collectors.sqlite import file, indexes, link
from n8n_vitals.collectors.tables import tracker
from n8n_vitals.settings import SqliteTarget
from tests.collectors.sqlite_staging import SqliteDatabase

pytestmark = pytest.mark.servers

about = pytest.approx

WRITER = """
import sqlite3, sys
connection = sqlite3.connect(sys.argv[1], isolation_level=None, timeout=float(sys.argv[2]))
for line in sys.stdin:
    try:
        connection.execute(line).fetchall()
        print("done", flush=True)
    except sqlite3.Error as error:
        print(error.sqlite_errorname, flush=True)
connection.close()
"""
INSERT = """INSERT INTO execution_entity (workflowId, status, mode, finished) VALUES ('w', 'new', 'x', 0)"""
ENDLESS = """WITH RECURSIVE up (n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM up)
             SELECT max(n) AS n FROM n8n.workflow_entity CROSS JOIN up"""


class OtherProcess:
    """Uses the file as n8n does. Locks work only between processes."""

    def __init__(self, path, patience_seconds=30):
        command = [sys.executable, "-c", WRITER, path, str(patience_seconds)]
        self.process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)

    def run(self, statement):
        print(statement, file=self.process.stdin, flush=True)
        return self.process.stdout.readline().strip()

    def close(self):
        if self.process.returncode is None:
            self.process.communicate()


@pytest.fixture
def database(tmp_path, n8n_version):
    database = SqliteDatabase(tmp_path, n8n_version)
    with closing(database.connection):
        database.workflow("w")
        yield database


@pytest.fixture
def n8n_with_wal(database):
    database.connection.close()
    with closing(OtherProcess(database.path)) as n8n:
        assert [n8n.run(statement) for statement in ("PRAGMA journal_mode = WAL", INSERT)] == ["done"] * 2
        yield n8n


def files(database):
    return {path.name: path.read_bytes() for path in database.path.parent.iterdir()}


def test_every_query_of_the_tables_is_written_for_both_databases():
    collectors = resources.files("n8n_vitals.collectors")
    code = "".join(file.read_text() for file in (collectors / "tables").iterdir() if file.is_file())
    on_postgres, on_sqlite = (
        {file.name.removesuffix(".sql") for file in (collectors / kind / "sql").iterdir()}
        for kind in ("postgres", "sqlite")
    )
    # These read an index and a table that n8n makes only on PostgreSQL.
    missing = {name for name in on_postgres - on_sqlite if f'"{name}"' in code}
    assert missing == {"open_by_workflow", "statistics_delta"}


def test_reading_changes_no_byte_and_leaves_n8n_free_to_fold_its_wal_in(database, n8n_with_wal, watching):
    before = files(database)
    assert len(before) == 3
    reading = watching.executions()
    assert (len(reading.open), reading.n8n_running, files(database) == before) == (1, True, True)

    n8n_with_wal.close()
    before = files(database)
    assert list(before) == ["database.sqlite"]
    reading = watching.executions()
    assert (len(reading.open), reading.n8n_running, files(database) == before) == (1, False, True)


def test_a_killed_n8n_shows_and_its_wal_is_still_read(database, n8n_with_wal, watching, watch, monkeypatch):
    assert watching.executions().n8n_running
    n8n_with_wal.run(INSERT)
    n8n_with_wal.process.kill()
    n8n_with_wal.close()
    before = files(database)
    reading = watching.executions()
    assert (len(reading.open), reading.n8n_running, files(database) == before) == (2, False, True)
    assert watch(database.env()).executions().n8n_running is False
    # A shared file system may pass no locks on, so there we must have seen one.
    monkeypatch.setattr(file, "_mounts", lambda: {Path("/"): b"ext4", database.path.parent: b"virtiofs"})
    assert watch(database.env()).executions().n8n_running is None
    assert watching.executions().n8n_running is False


def test_without_wal_n8n_shows_by_its_open_file_and_another_program_does_not(database, watching, tmp_path):
    def holder(name):
        program = shutil.copy(shutil.which("cat"), tmp_path / name)
        with database.path.open("rb") as held:
            return subprocess.Popen(
                ["cat"], executable=program, stdin=subprocess.PIPE, pass_fds=[held.fileno()]
            )

    with holder("backup"):
        assert watching.executions().n8n_running is None
        for _ in range(2):
            with holder("node"):
                assert watching.executions().n8n_running is True
            assert watching.executions().n8n_running is False


@pytest.mark.full
@pytest.mark.parametrize("mounted", ["folder", "folder after a stop", "file"])
def test_a_read_only_mount_is_enough_if_it_is_of_the_folder(
    database, n8n_with_wal, tmp_path_factory, mounted
):
    if mounted == "folder after a stop":
        n8n_with_wal.close()
    source, target = database.path.parent, tmp_path_factory.mktemp("mount")
    path = target / database.path.name
    if mounted == "file":
        source, target = database.path, path
        path.touch()
    script = 'mount --bind -o ro "$1" "$2" && ! touch "$2" && exec "$3" check --json --observe 0'
    command = ["unshare", "--map-root-user", "--mount", "sh", "-c", script, "sh", source, target, COMMAND]
    environment = {"PATH": os.environ["PATH"], "VITALS_SQLITE_PATH": str(path)}
    done = subprocess.run(command, env=environment, capture_output=True, text=True, check=False)
    errors = {state["error"] for state in json.loads(done.stdout)["collectors"].values()}
    if mounted == "file":
        assert ["mount the whole folder" in error for error in errors] == [True]
    else:
        assert errors == {None}


def test_a_read_that_would_hold_n8n_up_is_interrupted(database):
    reader = link.SqliteLink(SqliteTarget(database.path))
    with pytest.raises(CollectionError, match="stopped to spare n8n"):
        reader.query(ENDLESS)
    with closing(OtherProcess(database.path, patience_seconds=0)) as n8n:
        assert n8n.run(INSERT) == "done"
    assert reader.query("SELECT count(*) AS n FROM n8n.execution_entity")[0].n == 1


def test_the_file_is_not_locked_while_python_takes_the_rows(database, monkeypatch):
    database.add(count=3)
    with closing(OtherProcess(database.path, patience_seconds=0)) as n8n:
        monkeypatch.setitem(link._CONVERTERS, "bool", lambda _: n8n.run(INSERT))
        rows = link.SqliteLink(SqliteTarget(database.path)).query(
            'SELECT 1 AS "x:bool" FROM execution_entity'
        )
    assert [row.x for row in rows] == ["done"] * 3


def test_the_connection_cannot_write_to_the_file(database):
    before = files(database)
    with pytest.raises(CollectionError):
        link.SqliteLink(SqliteTarget(database.path)).execute("DELETE FROM n8n.workflow_entity")
    assert files(database) == before


def test_a_long_write_fails_the_reading_and_loses_no_count(database, watching, monkeypatch):
    monkeypatch.setattr(link, "LOCK_WAIT_SECONDS", 0.05)
    watching.executions()
    database.add(count=4)
    with closing(OtherProcess(database.path)) as n8n:
        n8n.run("BEGIN EXCLUSIVE")
        assert {sample.failure.kind for sample in watching.samples("tables").values()} == {"locked"}
    assert len(watching.executions().finished) == 4


def test_no_statement_reads_much_of_a_large_table(database, watch, monkeypatch):
    database.set(database.add(status="waiting", ago=90_000), """"waitTill" = now() - interval '1 hour'""")
    database.add(count=30_000, every=1, ago=31_000)
    database.set(database.add(count=30_000, every=1, ago=600), '"deletedAt" = now()')
    monkeypatch.setattr(indexes, "PAST_RUNS", 5000)
    monkeypatch.setattr(indexes, "BUDGET_SECONDS", 60)
    monkeypatch.setattr(tracker, "WALK_BUDGET_SECONDS", 60)
    steps, execute = [], link.SqliteLink._execute

    def counting(self, connection, statement):
        """In hundreds of SQLite's own steps. A scan of the table takes at least three for each row."""
        counted = []
        connection.set_progress_handler(lambda: counted.append(1) or False, 100)
        rows = execute(self, connection, statement)
        steps.append((len(counted) * 100, statement))
        return rows

    monkeypatch.setattr(link.SqliteLink, "_execute", counting)
    watching = watch(database.env() | {"VITALS_INTERVAL_SECONDS": "60"})
    assert watching.executions().overdue_waits == 1
    assert max(steps)[0] < 300_000, max(steps)[1]
    steps.clear()
    database.store(database.add(count=20))
    watching.read("tables")
    assert 0 < max(steps)[0] < 170_000, max(steps)[1]


def test_space_is_measured_and_the_last_day_is_estimated_by_workflow(database, watching):
    database.add("old", count=500, ago=90_000)
    database.add("small", count=6000, ago=5000), database.add("large", count=3000)
    database.execute(
        """INSERT INTO execution_data ("executionId", "workflowData", data)
           SELECT id, '{}',
                  hex(zeroblob(CASE "workflowId" WHEN 'large' THEN 500 WHEN 'old' THEN 5000 ELSE 100 END))
           FROM execution_entity"""
    )
    database.execute('DELETE FROM execution_data WHERE "executionId" <= 500')
    reading = watching.read("tables")["storage"]
    assert reading.sqlite.file_bytes == reading.database_bytes == database.path.stat().st_size
    assert reading.sqlite.free_bytes == about(500 * 10_000, rel=0.05)
    assert [table.total_bytes for table in reading.tables] == [
        reading.database_bytes - reading.sqlite.free_bytes
    ]
    assert reading.sqlite.disk_free_bytes == about(shutil.disk_usage(database.path.parent).free, rel=0.2)
    assert reading.last_day_executions == about(9000, rel=0.02)
    assert reading.last_day_bytes == about({"large": 3_006_000, "small": 1_212_000}, rel=0.05)


@pytest.mark.parametrize("replace", [shutil.copyfile, shutil.move])
def test_a_restored_file_is_followed_from_its_own_ids(database, watching, tmp_path, replace):
    database.set(database.add(status="waiting"), """"waitTill" = '3000-01-01'""")
    shutil.copy(database.path, tmp_path / "backup")
    database.finish([1])
    database.add(count=2000)
    assert watching.executions().open_counts == ()
    replace(tmp_path / "backup", database.path)
    with closing(OtherProcess(database.path)) as n8n:
        n8n.run(INSERT)
    reading = watching.executions()
    assert ([count.status for count in reading.open_counts], reading.created) == (["new", "waiting"], 1)


def test_a_prefix_and_a_path_with_odd_characters_are_read_as_they_are(database, watch, tmp_path):
    database.add(status="running")
    for table in ("execution_entity", "execution_data", "workflow_entity", "workflow_statistics"):
        database.execute(f"""ALTER TABLE {table} RENAME TO "it's_{table}" """)
    path = shutil.copy(database.path, tmp_path / "it's 100% a?b#c ü.db")
    environment = {"VITALS_SQLITE_PATH": str(path)}
    assert "DB_TABLE_PREFIX=it's_" in watch(environment).samples("tables")["executions"].failure.message
    assert len(watch(environment | {"DB_TABLE_PREFIX": "it's_"}).executions().open) == 1


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (None, "does not exist"),
        (b"", "has no table execution_entity"),
        (b'{"encryptionKey": "s3cr3tmark3r"}', "is not a SQLite database"),
    ],
)
def test_a_wrong_file_is_named_and_the_right_one_is_read_once_it_is_there(database, watch, content, words):
    path = database.path.with_name("other")
    if content is not None:
        path.write_bytes(content)
    watching = watch({"VITALS_SQLITE_PATH": str(path)})
    message = watching.samples("tables")["executions"].failure.message
    assert words in message and str(path) in message and "VITALS_SQLITE_PATH" in message
    assert (path.read_bytes() if path.exists() else None) == content
    shutil.copy(database.path, path)
    assert watching.executions().open == ()
