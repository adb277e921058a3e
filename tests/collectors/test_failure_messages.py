"""Each way of not getting in has its own kind and names its own setting. `Watch` checks for passwords."""

import socket
import threading
from contextlib import suppress

import pytest
import redis

from lab.processes import wait_for
from lab.servers import MARKER, Redis
from tests.collectors.staging import PASSWORD, Bull, allow, grant

pytestmark = pytest.mark.servers

WRONG = f"wrong-{MARKER}"


def failure(watching, runner):
    [first, *_] = failures = [sample.failure for sample in watching.samples(runner).values()]
    assert all(failures) and "\n" not in first.message
    return first.kind, first.message


@pytest.mark.parametrize(
    ("settings", "kind", "words"),
    [
        ({"DB_POSTGRESDB_USER": WRONG}, "auth", "DB_POSTGRESDB_USER"),
        ({"DB_POSTGRESDB_PASSWORD": ""}, "auth", "DB_POSTGRESDB_PASSWORD"),
        ({"DB_POSTGRESDB_HOST": "empty..label"}, "unreachable", "DB_POSTGRESDB_HOST"),
        ({"DB_POSTGRESDB_HOST": "{folder}/none"}, "unreachable", "DB_POSTGRESDB_HOST"),
        ({"DB_POSTGRESDB_SSL_ENABLED": "true"}, "unreachable", "DB_POSTGRESDB_SSL_ENABLED"),
        ({"VITALS_POSTGRES_URL": f"postgres://n8n:{WRONG}@127.0.0.1"}, "auth", "VITALS_POSTGRES_URL"),
        ({"VITALS_POSTGRES_URL": "postgres://n8n@127.0.0.1/n9n"}, "missing", "VITALS_POSTGRES_URL"),
        (
            {"VITALS_POSTGRES_URL": "postgres://127.0.0.1?sslmode=require"},
            "unreachable",
            "VITALS_POSTGRES_URL",
        ),
    ],
)
def test_postgresql_refusals(shared_postgres, watch, settings, kind, words):
    settings = {
        name: value.replace("{folder}", str(shared_postgres.folder)) for name, value in settings.items()
    }
    watching = watch(shared_postgres.env() | settings)
    for runner in ("server", "tables"):
        found, message = failure(watching, runner)
        assert (found, words in message, "PostgreSQL" in message) == (kind, True, True), message


@pytest.mark.parametrize(
    ("settings", "kind", "words"),
    [
        ({"QUEUE_BULL_REDIS_PASSWORD": ""}, "auth", "QUEUE_BULL_REDIS_PASSWORD"),
        ({"QUEUE_BULL_REDIS_USERNAME": WRONG}, "auth", "QUEUE_BULL_REDIS_USERNAME"),
        ({"QUEUE_BULL_REDIS_DB": "99"}, "missing", "QUEUE_BULL_REDIS_DB"),
        ({"QUEUE_BULL_REDIS_HOST": "empty..label"}, "unreachable", "QUEUE_BULL_REDIS_HOST"),
        ({"VITALS_REDIS_URL": f"redis://:{WRONG}@127.0.0.1"}, "auth", "VITALS_REDIS_URL"),
        ({"QUEUE_BULL_REDIS_CLUSTER_NODES": "127.0.0.1:{port}"}, "error", "QUEUE_BULL_REDIS_CLUSTER_NODES"),
    ],
)
def test_redis_refusals(watch, settings, kind, words):
    with Redis(password=PASSWORD) as server:
        settings = {name: value.replace("{port}", str(server.port)) for name, value in settings.items()}
        found, message = failure(watch(server.env() | settings), "redis")
    assert (found, words in message, "Redis" in message) == (kind, True, True), message


def test_a_server_that_quotes_our_login_back_gives_no_password_away(watch):
    with Redis(["--rename-command", "AUTH", ""]) as server:
        kind, message = failure(watch(server.env() | {"QUEUE_BULL_REDIS_PASSWORD": PASSWORD}), "redis")
    assert (kind, "QUEUE_BULL_REDIS_PASSWORD" in message) == ("auth", True)


def test_the_port_of_another_service_is_not_taken_for_the_right_one(shared_postgres, watch):
    with socket.create_server(("127.0.0.1", 0)) as web:

        def answer():
            for _ in range(2):
                with suppress(OSError), web.accept()[0] as client:
                    client.sendall(b"HTTP/1.1 400 Bad Request\r\n\r\n" + client.recv(1000))

        threading.Thread(target=answer, daemon=True).start()
        port = str(web.getsockname()[1])
        redis_there = {"QUEUE_BULL_REDIS_HOST": "127.0.0.1", "QUEUE_BULL_REDIS_PASSWORD": PASSWORD}
        watching = watch(
            shared_postgres.env() | redis_there | {"DB_POSTGRESDB_PORT": port, "QUEUE_BULL_REDIS_PORT": port}
        )
        assert "QUEUE_BULL_REDIS_PORT" in failure(watching, "redis")[1]
        assert "DB_POSTGRESDB_PORT" in failure(watching, "server")[1]


def test_a_prefix_outside_the_acl_names_the_prefix_and_the_rule(redis_server, watch):
    Bull(redis_server.client(), "prod").add()
    watching = watch(allow(redis_server) | {"QUEUE_BULL_PREFIX": "prod"})
    refusal = watching.samples("redis")["queue"].failure
    assert (refusal.kind, "QUEUE_BULL_PREFIX" in refusal.message) == ("denied", True)
    redis_server.client().execute_command(*refusal.message.partition("Run: ")[2].split())
    assert watching.queue().waiting == 1


def test_redis_at_maxclients_is_full_and_not_down(redis_server, watch):
    client = redis_server.client()
    client.config_set("maxclients", 1)
    kind, message = failure(watch(redis_server.env()), "redis")
    assert (kind, "maxclients" in message) == ("full", True)


def test_a_script_that_holds_redis_is_not_a_missing_permission(redis_server, bull, on_redis):
    bull.add()
    on_redis.read("redis")
    bull.client.config_set("lua-time-limit", 1)
    looping = redis_server.client().connection_pool.make_connection()
    looping.send_command("EVAL", "while true do end", 0)
    wait_for(lambda: on_redis.samples("redis")["queue"].failure, "the script to begin")
    samples = on_redis.samples("redis").values()
    assert all("busy running a script" in s.failure.message and not s.gaps for s in samples)
    with suppress(redis.ResponseError):
        bull.client.script_kill()
    wait_for(lambda: not on_redis.samples("redis")["queue"].failure, "the script to end")


@pytest.mark.parametrize("n8n_version", ["2.40.7"])
def test_the_last_free_connection_goes_to_the_sessions(database, watch):
    watching = watch(grant(database.postgres))
    watching.read("tables")
    database.execute("ALTER ROLE n8n_vitals CONNECTION LIMIT 1")
    senior = "SELECT pid FROM pg_stat_activity WHERE usename = 'n8n_vitals' ORDER BY backend_start LIMIT 1"
    [(pid,)] = database.execute(senior).fetchall()
    database.execute("SELECT pg_terminate_backend(%s)", [pid])
    wait_for(lambda: database.execute(senior).fetchone() != (pid,), "the session to end")
    assert watching.sessions().max_connections == 100
    kind, message = failure(watching, "tables")
    assert (kind, "CONNECTION LIMIT" in message) == ("denied", True)
