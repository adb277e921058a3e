"""The runbooks' commands, pasted into a real psql and redis-cli."""

import os
import re
import threading
from contextlib import ExitStack, closing

import psycopg
import pytest

from lab import install
from lab.processes import wait_for
from n8n_vitals.model.catalogue import FINDING_TITLES
from tests.ops.files import code_blocks, run

FOLDER = install.ROOT / "dashboard/n8n_vitals_dashboard/runbooks"
RUNBOOKS = {path.stem: path for path in sorted(FOLDER.glob("*.md"))}
SECTIONS = ["Meaning", "Impact", "How to confirm", "What to do", "What not to do", "How to tell it worked"]

# What the reader puts in. The role is one that no other test uses, and no process has the id 0.
FILLED_IN = {"pid": "0", "role": "runbook_example", "workflow-id": "w1", "id": "7", "size": "1gb"}
FILLED_IN |= {"address": "127.0.0.1", "count": "20", "hours": "1"}


def pasted(id, language, having="", **values):
    blocks = (block for block in code_blocks(RUNBOOKS[id], language) if having in block)
    return [re.sub(r"<([a-z-]+)>", lambda found: (FILLED_IN | values)[found[1]], block) for block in blocks]


def in_shell(redis_server, script):
    client = install.conda("redis-server") / "redis-cli"
    with_our_server = f'redis-cli() {{ "{client}" -e -p {redis_server.port} "$@"; }}\n{script}'
    return run("bash", "-ec", with_our_server, env={"PATH": os.defpath})


def rows(postgres, script):
    return [line.split("|") for line in postgres.psql(script, "-At").splitlines()]


def test_every_finding_has_a_runbook_in_the_same_order_with_links_that_lead_somewhere():
    assert RUNBOOKS.keys() == FINDING_TITLES.keys()
    for id, path in RUNBOOKS.items():
        text = path.read_text()
        assert text.startswith(f"# {FINDING_TITLES[id]}\n")
        assert re.findall(r"^## (.*)", text, re.MULTILINE) == SECTIONS, id
        assert set(re.findall(r"\]\((.*?)\)", text)) <= RUNBOOKS.keys(), id


@pytest.mark.servers
def test_all_sql_runs_on_n8ns_tables(n8n_postgres):
    blocks = [block for id in RUNBOOKS for block in pasted(id, "sql")]

    assert len(blocks) > 20
    n8n_postgres.psql("\n".join(["CREATE ROLE runbook_example;", *blocks, "DROP ROLE runbook_example;"]))
    n8n_postgres.psql("ALTER SYSTEM RESET autovacuum;")


@pytest.mark.servers
def test_all_redis_commands_run(redis_server):
    blocks = [block for id in RUNBOOKS for block in pasted(id, "sh", having="redis-cli")]

    assert len(blocks) > 10
    for block in blocks:
        assert in_shell(redis_server, block)


@pytest.mark.servers
def test_resuming_the_queue_keeps_every_job_in_order(redis_server):
    (resume,) = pasted("queue_paused", "sh", having="EVAL")
    with redis_server.client() as redis:
        redis.rpush("bull:jobs:paused", 3, 2, 1)
        redis.set("bull:jobs:meta-paused", 1)

        assert in_shell(redis_server, resume * 2).split() == ["3", "3"]
        assert (redis.keys(), redis.lrange("bull:jobs:wait", 0, -1)) == (["bull:jobs:wait"], ["3", "2", "1"])

        redis.rpush("bull:jobs:paused", 5, 4)
        in_shell(redis_server, resume)
        assert redis.lrange("bull:jobs:wait", 0, -1) == ["5", "4", "3", "2", "1"]


@pytest.mark.servers
def test_ending_unused_sessions_spares_listeners_and_lock_holders(postgres):
    with ExitStack() as stack:
        unused, *bystanders = (
            stack.enter_context(closing(psycopg.connect(postgres.url(), autocommit=True))) for _ in range(4)
        )
        bystanders.append(stack.enter_context(postgres.connect(user="n8n")))
        statements = ('LISTEN "a"', "SELECT pg_advisory_lock(1)", "BEGIN", "SELECT 1", "SELECT 1")
        for connection, statement in zip((*bystanders, unused), statements, strict=True):
            connection.execute(statement)
        preview, end = (
            sql.replace("5 seconds", "0 seconds")
            for sql in pasted("server_connections_exhausted", "sql", having="pg_locks", role="n8n")
        )

        assert [row[0] for row in rows(postgres, preview)] == [str(unused.info.backend_pid)]
        assert rows(postgres, end) == [["t"]]
        for connection in bystanders:
            connection.execute("SELECT 1")


@pytest.mark.servers
def test_the_lock_query_names_the_blocker_and_the_remedy_frees_n8n(postgres):
    postgres.execute("CREATE TABLE executions ()")
    with closing(postgres.connect(application_name="migration")) as holder, postgres.connect() as n8n:
        holder.execute("BEGIN; LOCK executions")
        waiting = threading.Thread(target=n8n.execute, args=["SELECT FROM executions"], daemon=True)
        waiting.start()
        (query,) = pasted("lock_contention", "sql", having="AS blocked_by")
        ((pid, blocks, blocked_by, _, application, *_),) = wait_for(
            lambda: rows(postgres, query), "a lock wait"
        )

        assert (blocks, blocked_by, application) == ("1", "{}", "migration")
        (innocent,) = pasted("lock_contention", "sql", having="terminate", pid=str(n8n.info.backend_pid))
        assert rows(postgres, innocent) == []
        postgres.psql(*pasted("lock_contention", "sql", having="terminate", pid=pid))
        wait_for(lambda: not waiting.is_alive(), "the waiting query")
        assert rows(postgres, query) == []


@pytest.mark.servers
def test_the_batched_delete_takes_only_what_n8n_marked_over_an_hour_ago(n8n_postgres):
    n8n_postgres.psql("""
        SET session_replication_role = replica;  -- So that no workflow is needed.
        INSERT INTO execution_entity (id, "workflowId", finished, mode, status, "deletedAt")
        VALUES (1, 'w1', true, 'webhook', 'success', now() - interval '2 hours'),
               (2, 'w1', true, 'webhook', 'success', now()),
               (3, 'w1', false, 'webhook', 'waiting', NULL);
        INSERT INTO execution_data ("executionId", data, "workflowData")
        SELECT id, '[]', '{}' FROM execution_entity;
        INSERT INTO binary_data ("fileId", "sourceType", "sourceId", data, "fileSize")
        SELECT gen_random_uuid(), 'execution', id, '', 0 FROM execution_entity;
    """)
    count, delete = pasted("pruning_behind", "sql", having="<hours>")

    assert rows(n8n_postgres, count)[0][0] == "1"
    assert rows(n8n_postgres, delete * 2) == [["1"], ["0"]]
    for ids in (
        "id FROM execution_entity",
        '"executionId" FROM execution_data',
        '"sourceId" FROM binary_data',
    ):
        assert rows(n8n_postgres, f"SELECT {ids} ORDER BY 1") == [["2"], ["3"]]
