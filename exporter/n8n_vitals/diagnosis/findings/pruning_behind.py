"""n8n does not delete old executions as its settings say it should, or is set never to delete them."""

from collections.abc import Iterator

from n8n_vitals.diagnosis.findings import alerts
from n8n_vitals.diagnosis.findings.advice import NO_PARTITIONS, NO_SQLITE_EDITS
from n8n_vitals.diagnosis.findings.base import Detection, DiagnosisContext, FindingType, need_storage, present
from n8n_vitals.diagnosis.findings.pruning_commands import (
    count_executions,
    delete_executions,
    marked_before,
    past_limits,
)
from n8n_vitals.model.deployment import RETENTION_LIMITS, Retention
from n8n_vitals.model.readings.storage import StorageReading
from n8n_vitals.model.report import Evidence, Finding
from n8n_vitals.model.units import counted, duration

PRUNING_GRACE_SECONDS = 1800.0

ONE_LARGE_DELETE = (
    "Do not delete everything in one statement. It holds its locks for minutes, and can fill the disk with "
    "its write-ahead log."
)


def detect(context: DiagnosisContext) -> Iterator[Detection]:
    storage, retention = need_storage(context), context.deployment.retention
    late = {
        step: lag for step, lag in storage.pruning_lags(retention).items() if lag >= PRUNING_GRACE_SECONDS
    }
    if not retention.prune:
        yield Detection(_switched_off(context, storage), linger_seconds=0)
    elif late:
        # A lag behind a limit that we only assume may be no lag at all.
        step = max(late, key=lambda step: (retention.origin_of(step) == "configured", late[step]))
        yield Detection(_behind(context, storage, step, late), linger_seconds=0)


def _switched_off(context: DiagnosisContext, storage: StorageReading) -> Finding:
    """No DELETE is offered: no limit is in force, and whoever switched it off may want every execution."""
    retention, oldest = context.deployment.retention, storage.oldest_prunable_seconds or 0.0
    evidence = f"EXECUTIONS_DATA_PRUNE is false, and the oldest execution is {duration(oldest)} old"
    return Finding(
        id="pruning_behind",
        summary="Pruning is switched off, so executions are kept forever",
        subject={"table": "execution_entity"},
        evidence=(Evidence(evidence, "pruning_lag_seconds", oldest, "seconds"),),
        do=(
            "Decide how much to keep, and set EXECUTIONS_DATA_MAX_AGE and EXECUTIONS_DATA_PRUNE_MAX_COUNT on "
            "the main process. The query below counts the "
            f"{_in_words(retention.max_age_hours, retention.max_count)}.",
            "Take a backup. Then set EXECUTIONS_DATA_PRUNE=true there, and restart it. n8n deletes all that "
            "is past either limit.",
        ),
        avoid=_avoid(storage),
        commands=(
            count_executions(context, past_limits(context, retention.max_age_hours, retention.max_count)),
        ),
    )


def _behind(context: DiagnosisContext, storage: StorageReading, step: str, late: dict[str, float]) -> Finding:
    retention, lag = context.deployment.retention, late[step]
    assumed = retention.origin_of(step) == "assumed"
    if step == "delete":
        summary = f"n8n is {duration(lag)} late in deleting the executions that it has marked for deletion"
        fix = (
            "Look for pruning errors in the log of the main process. n8n deletes fewer than 100 executions a "
            "second. If more than that arrive, save fewer of them."
        )
    else:
        summary = f"Pruning is {duration(lag)} behind"
        fix = "Check that the main process is running, and look for pruning errors in its log."
    catch_up, commands = (None, ()) if assumed or storage.sqlite else _catch_up(context, step)
    return Finding(
        id="pruning_behind",
        confidence="medium" if assumed else "high",
        summary=summary + ", if n8n uses its default retention" * assumed,
        subject={"table": "execution_entity"},
        evidence=(Evidence(_evidence(storage, retention, step), "pruning_lag_seconds", lag, "seconds"),),
        do=present(_check_limits(retention, late) if assumed else None, fix, catch_up),
        avoid=_avoid(storage),
        commands=commands,
    )


def _evidence(storage: StorageReading, retention: Retention, step: str) -> str:
    limit = "assumed limit" if retention.origin_of(step) == "assumed" else "limit"
    oldest = duration(storage.oldest_prunable_seconds or 0.0)
    if step == "age":
        hours = duration(retention.max_age_hours * 3600)
        return f"The oldest finished execution is {oldest} old, and the {limit} is {hours}"
    if step == "count":
        return (
            f"More than the {limit} of {retention.max_count:,} executions are stored, and the oldest is "
            f"{oldest} old"
        )
    return f"At least {counted(storage.soft_deleted, 'execution is', 'executions are')} waiting to be deleted"


def _check_limits(retention: Retention, late: dict[str, float]) -> str:
    assumed = " and ".join(f"{RETENTION_LIMITS[step]}={retention.limit(step)}" for step in late)
    return (
        f"Before you delete anything, check the settings of the main process. n8n-vitals only assumes "
        f"{assumed}. Give it what main has, even if that is the same. If main keeps more, nothing is wrong."
    )


def _catch_up(context: DiagnosisContext, step: str) -> tuple[str, tuple[str, ...]]:
    """n8n removes what is past either limit, so one known limit is safe whatever the other is."""
    retention = context.deployment.retention
    if step == "delete":
        which = "executions that n8n has marked"
        condition = marked_before(context, retention.hard_delete_buffer_hours)
    else:
        hours, count = (
            retention.limit(name) if retention.origin_of(name) == "configured" else None
            for name in ("age", "count")
        )
        which, condition = _in_words(hours, count), past_limits(context, hours, count)
    advice = (
        f"To catch up by hand, run the first query below, which counts the {which}. If all of them may go, "
        "take a backup and repeat the DELETE until it deletes no rows. It leaves their binary data."
    )
    return advice, delete_executions(context, condition)


def _in_words(hours: int | None, count: int | None) -> str:
    limits = present(
        None if hours is None else f"older than {duration(hours * 3600)}",
        f"not among the newest {count:,}" if count else None,
    )
    return f"finished executions that are {' or '.join(limits)}"


def _avoid(storage: StorageReading) -> tuple[str, ...]:
    return (NO_SQLITE_EDITS,) if storage.sqlite else (ONE_LARGE_DELETE, NO_PARTITIONS)


FINDING = FindingType(
    id="pruning_behind",
    when="Pruning is switched off, or is 30 minutes behind its own schedule.",
    detect=detect,
    ok_without="no_harm_yet",
    alert=alerts.CLEANUP_BEHIND,
)
