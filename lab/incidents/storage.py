"""Incidents of what n8n stores, and of its settings."""

from datetime import UTC, datetime, timedelta

from lab import builders, storage_workflows
from lab.deployment import Lab
from lab.incidents.scene import Expectation, Incident, Scene
from lab.incidents.staging import DAY, HOUR, past_runs


def fetch_a_huge_catalog(scene: Scene) -> None:
    scene.downstream["catalog"].answer_bytes = round(scene.vary(5e6, 8e6))


def stage_growth(scene: Scene) -> None:
    """A day's executions, on a disk that has room for about one day more."""
    past_runs(scene, "catalog-export", 2000, DAY, 30, payload_bytes=round(scene.vary(40_000, 60_000)))
    [(database_bytes,)] = scene.lab.postgres.execute("SELECT pg_database_size('n8n')")
    scene.vitals_settings["VITALS_DISK_BYTES"] = str(round(database_bytes * 1.8))


def stage_unpruned_runs(scene: Scene) -> None:
    past_runs(scene, "order-intake", 6000, scene.vary(25, 40) * DAY, 30)


def stage_dead_rows(scene: Scene) -> None:
    for table in ("execution_entity", "execution_data"):
        scene.alter(
            f"ALTER TABLE {table} SET (autovacuum_enabled = false)",
            f"ALTER TABLE {table} RESET (autovacuum_enabled)",
        )
    ids = past_runs(scene, "order-intake", 120_000, 5 * HOUR, 30)
    scene.lab.postgres.execute("DELETE FROM execution_entity WHERE id < %s", [ids[-5000]])


def _data_table_bytes(lab: Lab, table: str) -> int:
    """As n8n counts them against its cap."""
    if lab.fleet.shape.sqlite:
        return int(lab.execute("SELECT sum(pgsize) FROM dbstat WHERE name = %s", [table])[0][0])
    size = "pg_relation_size" if lab.version.startswith("1.") else "pg_total_relation_size"
    return int(lab.execute(f"""SELECT {size}('"{table}"')""")[0][0])


def _fill_data_table(scene: Scene, share: float) -> None:
    """Up to this share of the default cap, in rows that both versions of n8n count in full."""
    lab = scene.lab
    table = f"data_table_user_{lab.editor.ids['order_log']}"
    cap = (50 if lab.version.startswith("1.") else 200) * 2**20
    while (missing := share * cap - _data_table_bytes(lab, table)) > 0:
        numbers = (
            f"RECURSIVE n (i) AS (SELECT 0 UNION ALL SELECT i + 1 FROM n WHERE i < {missing // 2200:.0f})"
        )
        lab.execute(f"""WITH {numbers} INSERT INTO "{table}" (note) SELECT '{"x" * 1900}' FROM n""")


def log_orders(scene: Scene) -> None:
    """To a data table that is a month old."""
    lab = scene.lab
    storage_workflows.create_data_table(lab, "order_log")
    lab.add_workflows(builders.webhook("order-log", storage_workflows.add_row("order_log")))
    lab.execute(f"""UPDATE data_table SET "createdAt" = '{datetime.now(UTC) - timedelta(days=30):%F %T}'""")
    if not lab.fleet.shape.sqlite:
        scene.undo.callback(lab.execute, f'TRUNCATE "data_table_user_{lab.editor.ids["order_log"]}"')
    scene.traffic.steady("order-log", 1)


def stage_nearly_full_data_table(scene: Scene) -> None:
    log_orders(scene)
    _fill_data_table(scene, 0.9)


def stage_orphaned_files(scene: Scene) -> None:
    """Uploads of two days, which n8n keeps under `temp`."""
    scene.alter(
        """INSERT INTO binary_data ("fileId", "sourceType", "sourceId", data, "fileSize", "createdAt")
           SELECT gen_random_uuid(), 'execution', 'temp', file, length(file), now() - n * interval '10 min'
           FROM generate_series(1, 288) n,
                (SELECT string_agg(sha256(int4send(k)), '') FROM generate_series(1, 30000) k) files (file)""",
        "TRUNCATE binary_data",
    )


INCIDENTS = (
    Incident(
        "data-tables-filling",
        "A data table has taken a month to fill nine tenths of n8n's cap.",
        Expectation("data_tables_full", subject={"data_table": "order_log"}, evidence="bytes_per_day"),
        prepare=stage_nearly_full_data_table,
        head_start_seconds=0,
        staged=True,
    ),
    Incident(
        "data-tables-full",
        "An import takes the data tables to n8n's cap, and a workflow can no longer add rows.",
        Expectation(
            "data_tables_full", evidence="refused", never=("add_workers", "raise_pool", "blame_downstream")
        ),
        lambda scene: _fill_data_table(scene, 1),
        log_orders,
        normal_seconds=15,
        begins_after_cause=True,
    ),
    Incident(
        "orphaned-files",
        "Files that callers upload pile up in binary_data, and pruning never removes them.",
        Expectation("storage_growing", subject={"table": "binary_data"}),
        prepare=stage_orphaned_files,
        head_start_seconds=0,
        staged=True,
    ),
    Incident(
        "huge-payloads",
        "A workflow starts to fetch, and store, megabytes a run.",
        Expectation(
            "oversized_payloads", subject={"workflow": "catalog-export"}, beside=("storage_growing",)
        ),
        fetch_a_huge_catalog,
        prepare=lambda scene: scene.traffic.steady("catalog-export", 0.25),
    ),
    Incident(
        "disk-filling",
        "At the last day's rate, the disk is full in a day.",
        Expectation("storage_growing"),
        prepare=stage_growth,
        head_start_seconds=0,
        staged=True,
    ),
    Incident(
        "pruning-dead",
        "Executions are weeks older than the retention allows.",
        Expectation("pruning_behind"),
        prepare=stage_unpruned_runs,
        head_start_seconds=0,
        staged=True,
    ),
    Incident(
        "vacuum-off",
        "Autovacuum is off for the execution tables, and most of their rows are dead.",
        Expectation("vacuum_behind"),
        prepare=stage_dead_rows,
        head_start_seconds=0,
        staged=True,
    ),
    Incident(
        "no-timeout",
        "Nothing is wrong, but executions have no timeout.",
        Expectation("risky_settings", ("none",)),
        head_start_seconds=0,
    ),
)
