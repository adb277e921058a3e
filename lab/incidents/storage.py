"""Incidents of what n8n stores, and of its settings."""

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


INCIDENTS = (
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
