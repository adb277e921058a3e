"""n8n's PostgreSQL: connections, PgBouncer and storage."""

from grafana_foundation_sdk.models import units
from grafana_foundation_sdk.models.dashboard import Dashboard

from grafana.frame import dashboard
from grafana.panels import Line, Panel, chart
from grafana.promql import gauge


def build() -> Dashboard:
    rows = {
        "Connections to PostgreSQL": _connections(),
        "Storage": _storage(),
        "PgBouncer, if used": _pooler(),
    }
    description = "Whether n8n's pool or the server is out of connections, and how its tables grow."
    return dashboard("Database", description, rows, hours=6)


def _connections() -> list[Panel]:
    charts = [
        chart(
            "Is an n8n process out of its own pool?",
            "The share of looks in which a client had no spare connection. "
            "At 100% while the server has room, a larger DB_POSTGRESDB_POOL_SIZE may help.",
            units.PercentUnit,
            Line("{{client_address}} {{application_name}}", gauge("pool_busy_ratio")),
            width=12,
        ).max(1),
        chart(
            "Is the server out of connections?",
            "Against the limits of the server, and of n8n's database and role where set. "
            "Near one, a larger pool or more workers make it worse.",
            units.Short,
            Line("{{scope}}, used", gauge("pg_used_connections")),
            Line("{{scope}}, limit", gauge("pg_usable_connections"), is_limit=True),
            width=12,
        ),
        chart(
            "Who holds the connections?",
            "By database user, client address and application name. Set PGAPPNAME to name n8n's processes.",
            units.Short,
            Line("{{user}} {{client_address}} {{application_name}}", gauge("pg_client_connections")),
            stacked=True,
        ),
        chart(
            "What are they doing?",
            "Sessions by state. An exhausted pool can look idle.",
            units.Short,
            Line("{{state}}", gauge("pg_connections")),
            stacked=True,
        ),
        chart(
            "Could the fleet outgrow the limit?",
            "Processes times pool size, plus other clients and headroom.",
            units.Short,
            Line("needed with every pool full", gauge("connection_budget_needed")),
            Line("limit", gauge("connection_budget_limit"), is_limit=True),
        ),
        chart(
            "Is a transaction left open?",
            "The longest time that a session has been in each state. A leak shows by age, not by count.",
            units.Seconds,
            Line("{{state}}", gauge("pg_longest_state_seconds", 'state!="idle"')),
            width=12,
        ),
        chart(
            "Does anyone wait on a lock?",
            "Lock waits give n8n the same errors as an exhausted pool, and a larger pool does not help.",
            units.Short,
            Line("{{owner}}", gauge("pg_lock_waits")),
            width=12,
        ),
    ]
    return [panel.no_value("Only with PostgreSQL") for panel in charts]


def _storage() -> list[Panel]:
    return [
        chart(
            "Which tables are large?",
            "With their TOAST and indexes. Deleting rows frees room inside a table, but does not shrink it.",
            units.BytesIEC,
            Line("{{table}}", gauge("table_size_bytes")),
            stacked=True,
        ),
        chart(
            "Does the database fit its disk?",
            "The disk shows where VITALS_DISK_BYTES is set. WAL and other databases need room on it too.",
            units.BytesIEC,
            Line("database", gauge("database_size_bytes")),
            Line("disk", gauge("disk_size_bytes"), is_limit=True),
        ),
        chart(
            "How long until the disk is full?",
            "Empty when retention will stop the growth in time, or VITALS_DISK_BYTES is not set.",
            units.Seconds,
            Line("time left", gauge("storage_time_until_full_seconds")),
        ).no_value("No forecast"),
        chart(
            "How much is added in a day?",
            "Measured from sizes hours apart. Until then, estimated from the last day's executions.",
            units.BytesIEC,
            Line("a day", f"86400 * {gauge('storage_growth_bytes_per_second')}"),
        ),
        chart(
            "Does pruning keep up?",
            "The lag is the time by which pruning is behind its own settings.",
            units.Seconds,
            Line("lag", gauge("pruning_lag_seconds")),
            Line("oldest execution", gauge("oldest_execution_age_seconds")),
        ),
        chart(
            "Does vacuum keep up?",
            "PostgreSQL's estimate of dead rows. A sawtooth is healthy, and a steady climb is not.",
            units.Short,
            Line("{{table}} {{part}}", gauge("table_dead_rows")),
        ).no_value("Only with PostgreSQL"),
        chart(
            "Which other tables grow?",
            "The largest of those that pruning leaves alone. Of binary_data, only the orphaned files.",
            units.BytesIEC,
            Line("{{table}}", gauge("other_table_size_bytes")),
            width=12,
        ),
        chart(
            "Do the data tables fit their cap?",
            "At the cap, every insert and update fails in all data tables.",
            units.BytesIEC,
            Line("data tables", gauge("data_tables_size_bytes")),
            Line("cap", gauge("data_tables_cap_bytes"), is_limit=True),
            width=12,
        ),
    ]


def _pooler() -> list[Panel]:
    charts = [
        chart(
            "Do clients wait in PgBouncer?",
            "n8n's clients. Waiting ones have a query and no server connection.",
            units.Short,
            Line("{{state}}", gauge("pooler_clients")),
        ),
        chart(
            "For how long?",
            "The wait of its longest waiting client.",
            units.Seconds,
            Line("longest wait", gauge("pooler_max_wait_seconds")),
        ),
        chart(
            "Is its server pool full?",
            "Raise its size only while the server has room.",
            units.Short,
            Line("{{state}}", gauge("pooler_servers")),
            Line("pool size", gauge("pooler_pool_size"), is_limit=True),
        ),
    ]
    return [panel.no_value("Needs VITALS_PGBOUNCER_URL") for panel in charts]
