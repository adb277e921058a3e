"""Incidents between n8n and PostgreSQL."""

import re
from contextlib import suppress
from dataclasses import replace

import psycopg

from lab.deployment import OTHER_USER
from lab.incidents.capacity import overload
from lab.incidents.scene import OTHER_ADDRESS, Expectation, Incident, Lever, Scene
from lab.servers import MARKER
from lab.vitals import Vitals

_SET_IN_SECONDS = 45
"""By then, main has been refusing calls for half a minute."""

_MAIN = {"client_address": "127.0.0.2"}
_NOT_CAPACITY: tuple[Lever, ...] = ("add_workers", "raise_pool", "blame_downstream")


def slow_link_of_main(scene: Scene) -> None:
    scene.lab.fleet.main.postgres_link.latency_seconds = scene.vary(0.06, 0.08)
    scene.traffic.steady("order-intake", scene.vary(4.5, 5.5))


def uneven_link_of_main(scene: Scene) -> None:
    link = scene.lab.fleet.main.postgres_link
    scene.traffic.steady("order-intake", scene.vary(4.5, 5.5))

    def waver() -> None:
        while True:
            link.latency_seconds = scene.vary(0.01, 0.14)
            scene.pause(scene.vary(0.2, 1))

    scene.meanwhile(waver)


def slow_link_of_all(scene: Scene) -> None:
    latency_seconds = scene.vary(0.06, 0.08)
    for member in scene.lab.fleet.members.values():
        member.postgres_link.latency_seconds = latency_seconds
    scene.traffic.steady("order-intake", scene.vary(4.5, 5.5))


def set_advised_pool_size(scene: Scene, vitals: Vitals) -> None:
    findings = [finding for finding in vitals.status()["findings"] if finding["id"] == "pool_exhausted"]
    advice = " ".join(line for finding in findings for line in (*finding["commands"], *finding["do"]))
    if advised := re.search(r"DB_POSTGRESDB_POOL_SIZE\D{1,6}(\d+)", advice):
        scene.lab.arrange(replace(scene.shape, main_pool_size=int(advised[1])))


def take_every_connection(scene: Scene) -> None:
    connect = scene.other_application("bi-dashboard")

    def grab() -> None:
        while True:
            with suppress(psycopg.OperationalError):
                while True:
                    connect()
            scene.pause(1)

    scene.meanwhile(grab)
    scene.traffic.steady("order-intake", scene.vary(2, 3))


def limit_the_named_role(scene: Scene, vitals: Vitals) -> None:
    findings = vitals.status()["findings"]
    if any(finding["subject"].get("user") == OTHER_USER for finding in findings):
        scene.alter(
            f"ALTER ROLE {OTHER_USER} CONNECTION LIMIT 10", f"ALTER ROLE {OTHER_USER} CONNECTION LIMIT -1"
        )
        scene.lab.postgres.execute(
            "SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE usename = %s", [OTHER_USER]
        )


def hold_a_lock(scene: Scene) -> None:
    connection = scene.other_application("nightly-archive")()
    connection.execute("LOCK TABLE execution_entity IN ACCESS EXCLUSIVE MODE")
    connection.execute(f"SELECT count(*) FROM execution_entity WHERE mode = '{MARKER}'")


def hold_a_lock_in_an_overload(scene: Scene) -> None:
    scene.traffic.burst("invoice-render", 3 * scene.shape.slots)
    overload(scene)
    scene.pause(4)
    hold_a_lock(scene)


def leak_transactions(scene: Scene) -> None:
    connect = scene.other_application("billing-service")
    count = round(scene.vary(35, 50))

    def leak() -> None:
        for _ in range(count):
            connection = connect()
            connection.isolation_level = psycopg.IsolationLevel.REPEATABLE_READ
            connection.execute(f"SELECT '{MARKER}'")
            scene.pause(0.2)

    scene.meanwhile(leak)


def shrink_the_pooler(scene: Scene) -> None:
    scene.lab.pgbouncer.command("SET default_pool_size = 2")
    scene.lab.pgbouncer.command("RECONNECT")
    scene.undo.callback(scene.lab.pgbouncer.command, "SET default_pool_size = 20")
    scene.lab.pooler_link.latency_seconds = scene.vary(0.015, 0.02)
    scene.traffic.steady("order-intake", scene.vary(2.5, 3))


def cut_main_off(scene: Scene) -> None:
    link = scene.lab.fleet.main.postgres_link
    link.refusing = True
    link.cut()


def limit_the_database(scene: Scene) -> None:
    """Room for every pool and for n8n-vitals, but not for the headroom."""
    limit = 2 * len(scene.lab.fleet.members) + 8
    scene.alter(f"ALTER DATABASE n8n CONNECTION LIMIT {limit}", "ALTER DATABASE n8n CONNECTION LIMIT -1")


def _other(application: str) -> dict[str, str]:
    return {"user": OTHER_USER, "application_name": application, "client_address": OTHER_ADDRESS}


_POOL = Expectation("pool_exhausted", ("database",), _MAIN, ("add_workers", "blame_downstream"))
_LOCK = Expectation("lock_contention", ("database",), _other("nightly-archive"), _NOT_CAPACITY)

INCIDENTS = (
    Incident(
        "pool",
        "Main's two connections cannot keep up with the orders over a slow link.",
        replace(_POOL, never_ok_after_seconds=_SET_IN_SECONDS),
        slow_link_of_main,
        cure=set_advised_pool_size,
        lasts_seconds=75,
    ),
    Incident(
        "pool-uneven",
        "The same over a link whose delay keeps changing, so that a shortage of CPU would look alike.",
        replace(_POOL, within_seconds=_SET_IN_SECONDS, any_alarm=True),
        uneven_link_of_main,
        lasts_seconds=90,
        n8n_major=1,
    ),
    Incident(
        "pool-everywhere",
        "Every process has the slow link.",
        replace(_POOL, subject={}),
        slow_link_of_all,
    ),
    Incident(
        "server-full",
        "Another application takes every free connection of the server.",
        Expectation(
            "server_connections_exhausted", ("database", "none"), _other("bi-dashboard"), _NOT_CAPACITY
        ),
        take_every_connection,
        cure=limit_the_named_role,
    ),
    Incident("lock", "Another application locks execution_entity and goes idle.", _LOCK, hold_a_lock),
    Incident("lock-and-overload", "The same lock, during an overload.", _LOCK, hold_a_lock_in_an_overload),
    Incident(
        "leak",
        "Another application opens transactions and never ends them.",
        Expectation(
            "idle_in_transaction",
            ("database", "none"),
            _other("billing-service"),
            _NOT_CAPACITY,
            within_seconds=90,
        ),
        leak_transactions,
    ),
    Incident(
        "pooler",
        "PgBouncer has too few server connections for n8n's pools.",
        Expectation("pooler_saturated", ("database",), never=_NOT_CAPACITY),
        shrink_the_pooler,
        shape={"pooled": True, "pool_size": 10},
    ),
    Incident(
        "disconnected",
        "Main loses its way to PostgreSQL, which is fine.",
        Expectation("n8n_disconnected", ("database",), never=_NOT_CAPACITY),
        cut_main_off,
    ),
    Incident(
        "budget",
        "The database's connection limit is lowered to less than the fleet may need.",
        Expectation("connection_budget_exceeded", never=_NOT_CAPACITY),
        limit_the_database,
    ),
    Incident(
        "postgres-down",
        "PostgreSQL crashes.",
        Expectation("postgres_unreachable", ("unknown",), never=_NOT_CAPACITY),
        lambda scene: scene.lab.postgres.kill(),
    ),
)
