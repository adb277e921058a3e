"""PgBouncer's pools for n8n, from its admin console."""

from collections.abc import Iterable
from typing import Any

from psycopg import sql

from n8n_vitals.collectors.postgres.link import PostgresLink
from n8n_vitals.model.readings import Gap
from n8n_vitals.model.readings.connections import PoolerReading


class PoolerCollector:
    name = "pooler"

    def __init__(self, link: PostgresLink, database: str, n8n_user: str | None) -> None:
        self._link = link
        self._database = database
        self._n8n_user = n8n_user

    def collect(self, gaps: list[Gap]) -> PoolerReading:
        config = {row.key: row.value for row in self._link.command(sql.SQL("SHOW CONFIG"))}
        # The name that clients use may be an alias of the real one.
        databases = {
            row.name: row
            for row in self._link.command(sql.SQL("SHOW DATABASES"))
            if self._database in (row.name, row.database)
        }
        pools = [row for row in self._link.command(sql.SQL("SHOW POOLS")) if row.database in databases]
        if self._n8n_user is not None:
            pools = [p for p in pools if p.user in (self._n8n_user, databases[p.database].force_user)]
        if not pools:
            message = f"PgBouncer has no pool for n8n in the database {self._database}."
            gaps.append(
                Gap("pgbouncer_pool", message, "Point VITALS_PGBOUNCER_URL at the pooler that n8n uses.")
            )
        in_use = [pool for pool in pools if pool.cl_active or pool.cl_waiting] or pools[:1]
        sizes = [databases[pool.database].pool_size for pool in in_use]
        return PoolerReading(
            mode=pools[0].pool_mode if pools else config.get("pool_mode"),
            pool_size=sum(sizes) if sizes else None,
            clients_active=_total(pools, "cl_active"),
            clients_waiting=_total(pools, "cl_waiting"),
            servers_active=_total(pools, "sv_active"),
            servers_idle=_total(pools, "sv_idle") + _total(pools, "sv_used"),
            max_wait_seconds=max((round(p.maxwait + p.maxwait_us / 1e6, 3) for p in pools), default=0.0),
        )


def _total(pools: Iterable[Any], column: str) -> int:
    return sum(getattr(pool, column) for pool in pools)
