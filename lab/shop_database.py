"""A second PostgreSQL server: the one that the workflows' own Postgres nodes use."""

from contextlib import ExitStack, suppress
from typing import Self

import psycopg

from lab.relay import Relay
from lab.servers import N8N_PASSWORD, N8N_USER, Postgres

_MAX_CONNECTIONS = 30


class ShopDatabase:
    def __init__(self) -> None:
        self.server = Postgres(
            settings={"max_connections": _MAX_CONNECTIONS, "superuser_reserved_connections": 0}
        )
        self.link = Relay(self.server.port)
        """What n8n connects to."""
        self._others = ExitStack()

    def __enter__(self) -> Self:
        self.server.start()
        self.link.__enter__()
        self.reset()
        return self

    def __exit__(self, *_: object) -> None:
        self._others.close()
        self.link.__exit__()
        self.server.close()

    def reset(self) -> None:
        self._others.close()
        self.link.mend()
        self.server.execute(f"ALTER ROLE {N8N_USER} PASSWORD '{N8N_PASSWORD}'")
        self.server.psql("CREATE TABLE IF NOT EXISTS orders AS SELECT 1 AS id", user=N8N_USER)

    def fill(self) -> None:
        """Another application takes every connection, those that n8n had too."""
        first = self._others.enter_context(self.server.connect())
        self.link.refuse()
        first.execute(
            "SELECT pg_terminate_backend(pid, 5000) FROM pg_stat_activity WHERE usename = %s", [N8N_USER]
        )
        with suppress(psycopg.OperationalError):
            for _ in range(_MAX_CONNECTIONS):
                self._others.enter_context(self.server.connect())
        self.link.mend()

    def change_password(self) -> None:
        self.server.execute(f"ALTER ROLE {N8N_USER} PASSWORD 'rotated'")
        self.link.cut()
