"""Execution storage: growth, large payloads, pruning and vacuum."""

from collections import Counter
from collections.abc import Iterator
from itertools import pairwise

from n8n_vitals.diagnosis.advice import table, who
from n8n_vitals.diagnosis.measures.growth import DAY, pruning_lags, total_bytes
from n8n_vitals.diagnosis.rules.base import need, need_executions, present
from n8n_vitals.diagnosis.scene import Scene
from n8n_vitals.diagnosis.state import Suspicion
from n8n_vitals.model.readings.executions import PayloadsReading
from n8n_vitals.model.readings.storage import StorageReading, Table
from n8n_vitals.model.report import Evidence, Finding
from n8n_vitals.model.units import duration, number, percent, size

FULL_SOON_SECONDS = 14 * DAY
PRUNING_GRACE_SECONDS = 1800.0
DEAD_ROWS = 5000
DEAD_RATIO = 0.3
"""Of all rows. Autovacuum starts when the dead ones are a sixth."""

NO_PARTITIONS = (
    "Do not partition these tables by time: five foreign keys and waiting executions stand in the way."
)
NO_VACUUM_FULL = "VACUUM FULL locks the table until it is done, and n8n stops for as long."


def _need_storage(scene: Scene) -> StorageReading:
    return need(scene.storage, "Table sizes cannot be read")


def storage_growing(scene: Scene) -> Iterator[Suspicion]:
    storage = _need_storage(scene)
    growth = need(scene.growth, "Growth cannot be estimated yet")
    stored, left = total_bytes(storage), growth.seconds_until_full
    fills = left is not None and left < FULL_SOON_SECONDS * (
        1.2 if scene.open_finding("storage_growing") else 1
    )
    # Files never shrink, and indexes and bloat add to the payloads, so only growth on top of that counts.
    explained = growth.plateau_bytes is not None and stored < 2 * growth.plateau_bytes + 500e6
    beyond = growth.measured and not explained and growth.bytes_per_day > max(100e6, 0.02 * stored)
    if not fills and not beyond:
        return
    by_workflow = Counter(storage.last_day_bytes or {})
    top = by_workflow.most_common(3)
    retention, daily = scene.deployment.retention, size(growth.bytes_per_day)
    disk = scene.deployment.disk_bytes
    hours = max(1, int(0.5 * disk / growth.bytes_per_day * 24)) if disk else retention.max_age_hours // 2
    hours = max(1, min(hours, retention.max_age_hours // 2))
    finding = Finding(
        id="storage_growing",
        severity="critical" if left is not None and left < DAY else "warning",
        confidence="high" if growth.measured else "medium",
        summary=f"Execution storage grows by {daily} a day"
        + (
            f", and fills the disk in {duration(left)}"
            if fills and left
            else ", and the disk is full"
            if fills
            else ", past what retention explains"
        ),
        subject=scene.subject(top[0][0] if top else None),
        evidence=(
            Evidence(
                f"The execution tables hold {size(stored)} and grow by {daily} a day "
                f"({'measured' if growth.measured else 'estimated from the last day'})",
                "bytes_per_day",
                growth.bytes_per_day,
                "bytes_per_day",
            ),
            *(
                Evidence(
                    f"{scene.name_of(workflow_id)} wrote {percent(written / by_workflow.total())} of it",
                    "workflow_bytes_per_day",
                    written,
                    "bytes_per_day",
                )
                for workflow_id, written in top
                if written
            ),
        ),
        do=present(
            f"Stop saving the successful executions of {scene.name_of(top[0][0])}, in its settings."
            if top
            else None,
            f"Keep less: set EXECUTIONS_DATA_PRUNE=true and EXECUTIONS_DATA_MAX_AGE={hours} on main.",
            "Enlarge the volume meanwhile: deleted rows make room for new ones, but give no space back."
            if fills
            else None,
        ),
        avoid=(NO_VACUUM_FULL + " It also needs room for a second copy.", NO_PARTITIONS),
        commands=(f"EXECUTIONS_DATA_MAX_AGE={hours}",),
        confirm=() if disk else ("Set VITALS_DISK_BYTES to learn how much time is left.",),
    )
    yield Suspicion(finding)


def oversized_payloads(scene: Scene) -> Iterator[Suspicion]:
    need_executions(scene)
    need(scene.window.latest(PayloadsReading, scene.now), "Payload sizes are not being read")
    for workflow_id, baseline in scene.baselines.workflows.items():
        if baseline.large_payloads_running < 2 or not scene.saves_successes(workflow_id):
            continue
        starts = baseline.rhythm.starts_at
        gap = max((later - earlier for earlier, later in pairwise(starts[-3:])), default=0.0)
        if not starts or scene.now - starts[-1] > max(75.0, 1.5 * gap):
            continue
        name, stored = scene.name_of(workflow_id), baseline.payload_bytes
        finding = Finding(
            id="oversized_payloads",
            key=f"oversized_payloads:{workflow_id}",
            summary=f"{name} stores up to {size(stored)} a run",
            subject=scene.subject(workflow_id),
            evidence=(
                Evidence(
                    f"n8n saves every node's output, which came to {size(stored)} before compression",
                    "payload_bytes",
                    stored,
                    "bytes",
                ),
            ),
            do=(
                f"Stop saving the successful executions of {name}, in its settings.",
                "Drop the fields that it does not need at the first node, and pass files by reference.",
            ),
            avoid=("A higher concurrency holds more of these in one worker's memory at once.",),
        )
        yield Suspicion(finding, weight=stored)


def pruning_behind(scene: Scene) -> Iterator[Suspicion]:
    storage, retention = _need_storage(scene), scene.deployment.retention
    step, lag = max(pruning_lags(storage, retention).items(), key=lambda entry: entry[1])
    if retention.prune and lag < PRUNING_GRACE_SECONDS:
        return
    oldest = storage.oldest_prunable_seconds or 0.0
    if not retention.prune:
        summary = "Pruning is switched off, so executions are kept for ever"
        text, value = (
            f"EXECUTIONS_DATA_PRUNE is false; the oldest execution is {duration(oldest)} old",
            oldest,
        )
        first = "Set EXECUTIONS_DATA_PRUNE=true on main and restart it."
    elif step == "delete":
        summary = f"Executions marked for deletion are not being deleted: it is {duration(lag)} late"
        text, value = f"At least {number(storage.soft_deleted)} rows wait to be deleted", lag
        first = (
            "Read main's log for pruning errors. It deletes under 100 rows a second: above that, save fewer "
            "executions, and catch up with the batched delete."
        )
    else:
        summary = f"Pruning is {duration(lag)} behind"
        limit = f"{retention.max_age_hours} hours" if step == "age" else f"{retention.max_count:,} executions"
        text, value = (
            f"The oldest finished execution is {duration(oldest)} old, beyond the limit of {limit}",
            lag,
        )
        first = (
            "Check that main is running with EXECUTIONS_DATA_PRUNE=true, and read its log for pruning errors."
        )
    entity = table(scene, "execution_entity")
    due = (
        "\"deletedAt\" < now() - interval '1 hour'"
        if step == "delete" and retention.prune
        else f'"stoppedAt" < now() - interval \'{retention.max_age_hours} hours\' AND "deletedAt" IS NULL '
        "AND status NOT IN ('new', 'running', 'waiting') AND NOT EXISTS "
        f'(SELECT FROM {table(scene, "execution_annotations")} a WHERE a."executionId" = e.id)'
    )
    assumed = retention.prune and step != "delete" and retention.origin == "assumed"
    finding = Finding(
        id="pruning_behind",
        confidence="medium" if assumed else "high",
        summary=summary,
        subject={"table": "execution_entity"},
        evidence=(Evidence(text, "pruning_lag_seconds", value, "seconds"),),
        do=(
            first,
            "To catch up by hand, repeat the batched delete until it deletes nothing. It leaves binary "
            "data behind.",
        ),
        avoid=("One large DELETE holds its locks for minutes and floods the write-ahead log.", NO_PARTITIONS),
        commands=(f"DELETE FROM {entity} WHERE id IN (SELECT id FROM {entity} e WHERE {due} LIMIT 1000);",),
        confirm=(
            "If main keeps executions longer on purpose, give the monitor its EXECUTIONS_DATA_* settings.",
        )
        if assumed
        else (),
    )
    yield Suspicion(finding, linger_seconds=0)


def _dead(entry: Table) -> tuple[int, float, str]:
    parts = [
        (entry.dead_rows or 0, entry.live_rows or 0, entry.name),
        (entry.toast_dead_rows or 0, entry.toast_live_rows or 0, f"the TOAST of {entry.name}"),
    ]
    return max(
        ((dead, dead / max(1, dead + live), part) for dead, live, part in parts),
        key=lambda p: (p[0] >= DEAD_ROWS) * p[1],
    )


def vacuum_behind(scene: Scene) -> Iterator[Suspicion]:
    storage = _need_storage(scene)
    behind = [(entry, *_dead(entry)) for entry in storage.tables]
    behind = [found for found in behind if found[1] >= DEAD_ROWS and found[2] >= DEAD_RATIO]
    if not behind:
        return
    entry, dead, share, part = max(behind, key=lambda found: (not found[0].autovacuum, found[1]))
    sessions = scene.sessions.notable if scene.sessions else ()
    holders = [s for s in sessions if s.holds_snapshot and (s.transaction_seconds or 0) >= 60]
    holder = storage.vacuum_held_by or (
        f"a transaction of {who(holders[0])}, pid {holders[0].pid}" if holders else None
    )
    name = table(scene, entry.name)
    ago = f"{duration(scene.now - entry.last_vacuum_at)} ago" if entry.last_vacuum_at else "never"
    finding = Finding(
        id="vacuum_behind",
        summary=f"{percent(share)} of the rows in {part} are dead, and vacuum is not clearing them",
        subject={"table": entry.name},
        evidence=present(
            Evidence(f"{number(dead)} dead rows; last vacuumed {ago}", "dead_rows", dead),
            None if entry.autovacuum else Evidence("Autovacuum is off for it", "autovacuum", 0),
            Evidence(f"Vacuum is held back by {holder}", "held_back", 1) if holder else None,
        ),
        do=present(
            f"End {holder}: until then no vacuum can remove them." if holder else None,
            f"Have autovacuum visit {entry.name} and its TOAST sooner, and vacuum it once now.",
        ),
        avoid=(NO_VACUUM_FULL,),
        commands=(
            f"ALTER TABLE {name} SET (autovacuum_enabled = true, autovacuum_vacuum_scale_factor = 0.02, "
            "toast.autovacuum_enabled = true, toast.autovacuum_vacuum_scale_factor = 0.02);",
            f"VACUUM (ANALYZE) {name};",
        ),
    )
    # After a pruning pass most rows are dead for a moment. Autovacuum looks once a minute, and needs time.
    yield Suspicion(finding, confirm_seconds=0 if holder or not entry.autovacuum else 600, linger_seconds=0)
