"""A setting that is well formed but wrong keeps the process up, and is named wherever an operator looks."""

import html
import json
import socket
from contextlib import ExitStack

import pytest

from lab.install import DEFAULT_N8N
from lab.processes import wait_for
from lab.schema import load_n8n_schema
from lab.servers import MARKER, Postgres, Redis
from tests.collectors.staging import Bull, Database
from tests.faults.served import FIGURES, Served

pytestmark = pytest.mark.servers

POSTGRES, TABLES, REDIS = ("sessions", "tables"), ("tables",), ("redis",)
WRONG = f"wrong-{MARKER}"
PROOF = {"redis": "queue", "sessions": "sessions", "tables": "storage"}

CASES = {
    # The settings, with {places} for ports; what goes unread; what the message must say.
    "postgres host": ({"DB_POSTGRESDB_PORT": "{closed}"}, POSTGRES, "PostgreSQL", "DB_POSTGRESDB_HOST"),
    "postgres password": (
        {"DB_POSTGRESDB_PASSWORD": WRONG},
        POSTGRES,
        "PostgreSQL",
        "DB_POSTGRESDB_PASSWORD",
    ),
    "postgres database": (
        {"DB_POSTGRESDB_DATABASE": "n9n"},
        POSTGRES,
        "PostgreSQL",
        "DB_POSTGRESDB_DATABASE",
    ),
    "postgres schema": (
        {"DB_POSTGRESDB_SCHEMA": "flows"},
        TABLES,
        "PostgreSQL",
        "DB_POSTGRESDB_SCHEMA=public",
    ),
    "table prefix": ({"DB_TABLE_PREFIX": "n8n_"}, TABLES, "PostgreSQL", "DB_TABLE_PREFIX"),
    "redis host": ({"QUEUE_BULL_REDIS_PORT": "{closed}"}, REDIS, "Redis", "QUEUE_BULL_REDIS_HOST"),
    "redis password": ({"QUEUE_BULL_REDIS_PASSWORD": WRONG}, REDIS, "Redis", "QUEUE_BULL_REDIS_PASSWORD"),
    "redis database": ({"QUEUE_BULL_REDIS_DB": "3"}, ("queue",), "Redis", "QUEUE_BULL_REDIS_DB=0"),
    "queue prefix": ({"QUEUE_BULL_PREFIX": "prod"}, ("queue",), "Redis", "QUEUE_BULL_PREFIX=bull"),
}


@pytest.fixture(scope="module")
def servers():
    with ExitStack() as stack:
        postgres = stack.enter_context(Postgres())
        redis = stack.enter_context(Redis(password=f"redis-{MARKER}"))
        closed = stack.enter_context(socket.socket())
        closed.bind(("127.0.0.1", 0))
        load_n8n_schema(postgres, DEFAULT_N8N)
        database = Database(postgres, DEFAULT_N8N)
        stack.enter_context(database.connection)
        database.add()
        bull = Bull(redis.client())
        bull.listen("main"), bull.listen("worker"), bull.add()
        yield postgres, redis, closed.getsockname()[1]


@pytest.fixture(scope="module")
def trials(servers, side_by_side):
    postgres, redis, closed = servers

    def trial(case):
        wrong, unread, source, setting = CASES[case]
        wrong = {name: value.format(closed=closed) for name, value in wrong.items()}
        with Served(postgres.env() | redis.env() | {"VITALS_INTERVAL_SECONDS": "0.5"} | wrong) as vitals:
            wait_for(lambda: setting in vitals.logged(), f"{setting} in the log")
            others = [PROOF[connection] for connection in FIGURES if connection not in unread]
            vitals.until(lambda now: all(map(now.up, others)), "the other sources")
            wait_for(lambda: setting in json.dumps(vitals.status()), f"{setting} in the API")
            wait_for(lambda: setting in html.unescape(vitals.get("/")), f"{setting} on the page")

            now = vitals.metrics()
            assert not now.ok
            if unread == ("queue",):
                assert [
                    series for series in now if series.startswith(("queue_jobs", "workers", "slots"))
                ] == []
            else:
                assert now.figures(*unread) == []
                assert now[f'source_up{{source="{"redis" if source == "Redis" else "postgres"}"}}'] == 0
            assert any(source in line and setting in line for line in vitals.logged().splitlines())
            assert len(vitals.logged().splitlines()) < 8
            vitals.assert_discreet()

    return side_by_side(trial)


@pytest.mark.parametrize("case", CASES)
def test_it_stays_up_and_names_the_setting(trials, request, case):
    trials[request.node.nodeid].result()


def test_the_redis_of_another_n8n_is_a_wrong_setting_and_no_outage(servers):
    postgres, _, _ = servers
    with Redis() as other:
        bull = Bull(other.client())
        bull.listen("main"), bull.listen("worker")
        for execution_id in (901, 902, 903):
            bull.add(data={"executionId": str(execution_id), "workflowId": "theirs"})
        with Served(postgres.env() | other.env() | {"VITALS_INTERVAL_SECONDS": "0.5"}) as vitals:
            wait_for(lambda: "different n8n" in vitals.status()["summary"], "the verdict")

            status = vitals.status()
            assert "QUEUE_BULL_REDIS_HOST" in status["summary"] and "DB_POSTGRESDB_HOST" in status["summary"]
            assert status["status"] == "unknown"
            assert "different n8n" in vitals.get("/") and "CRITICAL" not in vitals.logged().upper()
