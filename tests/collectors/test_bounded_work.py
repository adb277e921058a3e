"""A sample's work is counted by the servers themselves, in rows and list elements and not in time."""

import pytest
from psycopg.rows import namedtuple_row

from n8n_vitals.collectors.postgres.link import PostgresLink
from tests.collectors.staging import grant

pytestmark = pytest.mark.servers

ROWS = 60_000
ROWS_READ = """SELECT sum(pg_stat_get_xact_tuples_returned(oid))
               FROM pg_class
               WHERE oid = ANY (%(tables)s::regclass[])
                  OR oid IN (SELECT indexrelid FROM pg_index WHERE indrelid = ANY (%(tables)s::regclass[]))"""


@pytest.fixture
def rows_read(database, monkeypatch):
    """Runs the collectors' statements in one transaction of ours, whose counts can be read at once."""

    def command(_, statement):
        cursor = database.connection.cursor(row_factory=namedtuple_row).execute(statement)
        while cursor.nextset():
            pass
        return cursor.fetchall()

    def measure(work):
        tables = {"tables": ["execution_entity", "execution_data"]}
        with database.connection.transaction():
            [before] = database.execute(ROWS_READ, tables).fetchone()
            work()
            return database.execute(ROWS_READ, tables).fetchone()[0] - before

    monkeypatch.setattr(PostgresLink, "command", command)
    return measure


def test_no_sample_reads_a_large_table_even_with_stale_statistics(database, watch, rows_read):
    database.add(status="running", ago=90_000)
    database.execute("ALTER TABLE execution_entity SET (autovacuum_enabled = off); ANALYZE")
    database.add(count=ROWS, every=1, ago=600)
    # At this interval every collector is due in every round.
    watching = watch(grant(database.postgres) | {"VITALS_INTERVAL_SECONDS": "60"})
    first = rows_read(lambda: watching.read("tables"))
    assert first < (ROWS if database.major == 1 else 0) + 25_000  # On 1.x, one walk by primary key.
    rows_read(lambda: [watching.read("tables") for _ in range(3)])

    database.store(database.add(count=20))
    assert 20 < rows_read(lambda: watching.read("tables")) < 15_000
    watching.runner("tables").collectors.pop()  # Storage, which counts as far as n8n's limit of 10,000.
    database.store(database.add(count=20))
    assert 20 < rows_read(lambda: watching.read("tables")) < 300


def test_no_sample_reads_the_whole_queue(bull, on_redis):
    for priority in (100, 50):
        ids = range(priority * ROWS, (priority + 1) * ROWS)
        bull.client.rpush(bull.base + "wait", *reversed(ids))
        bull.client.zadd(bull.base + "priority", dict.fromkeys(ids, priority))
    bull.client.hset(f"{bull.base}{100 * ROWS}", mapping={"timestamp": 1, "priority": 100})
    before = bull.client.info("stats")["total_net_output_bytes"]
    queue = on_redis.queue()
    assert (queue.waiting, [job.id for job in queue.waiting_jobs]) == (2 * ROWS, [100 * ROWS])
    assert bull.client.info("stats")["total_net_output_bytes"] - before < 30_000
