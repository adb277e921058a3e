"""n8n's data tables share one cap. At the cap, every insert and update fails in all of them."""

import math
from collections.abc import Iterator
from dataclasses import replace
from datetime import UTC, datetime

from n8n_vitals.diagnosis.baselines.table_sizes import Refusals
from n8n_vitals.diagnosis.evidence.table_growth import DAY, MEBIBYTE, NEARLY_FULL
from n8n_vitals.diagnosis.findings import alerts
from n8n_vitals.diagnosis.findings.advice import literal, table
from n8n_vitals.diagnosis.findings.base import (
    CannotJudge,
    Detection,
    DiagnosisContext,
    FindingType,
    Scope,
    need,
    need_storage,
    present,
)
from n8n_vitals.diagnosis.findings.harm import NAMES_SHOWN, harming
from n8n_vitals.model.deployment import Figure
from n8n_vitals.model.readings.storage import DATA_TABLE_STEM, DataTable
from n8n_vitals.model.report import Evidence, Finding, Severity
from n8n_vitals.model.table_growth import CAP_SETTING, DataTableRoom
from n8n_vitals.model.units import counted, duration, percent, size

FULL_SOON_SECONDS = 14 * DAY
NEXT_READING_SECONDS = 35.0

_UNKNOWN_CAP = f"The data tables take writes above the cap that n8n-vitals knows. Give it n8n's {CAP_SETTING}"


def detect(context: DiagnosisContext) -> Iterator[Detection]:
    if refusals := context.baselines.tables.data_tables.refusals:
        yield _refusing(context, refusals)
        return
    need(need_storage(context).data_tables, "The size of the data tables cannot be read")
    if (room := context.data_table_room) is None:
        return
    cap = need(room.cap, _UNKNOWN_CAP)
    if room.size_bytes >= cap.value:
        yield _at_the_cap(context, room, cap)
        return
    left, is_near = room.seconds_until_full, room.size_bytes >= NEARLY_FULL * cap.value
    horizon = FULL_SOON_SECONDS * (1.2 if context.open_finding("data_tables_full") else 1)
    is_soon = left is not None and left < horizon
    if is_soon or is_near:
        summary = f"n8n's data tables are {percent(room.size_bytes / cap.value)} full"
        if left is not None and left < 365 * DAY:
            summary += f", and reach their cap in {duration(left)}, around {_date(context.now, left)}"
        severity: Severity = "warning" if is_soon or room.bytes_per_day is None else "info"
        yield Detection(_finding(context, summary, severity), tier="risks")


def _date(now: float, seconds: float) -> str:
    at = datetime.fromtimestamp(now + seconds, UTC)
    return f"{at:%Y-%m-%d %H:%M} UTC" if seconds < 2 * DAY else f"{at:%Y-%m-%d} (UTC)"


def _refusing(context: DiagnosisContext, refusals: Refusals) -> Detection:
    workflow_ids = refusals.workflow_ids
    names = ", ".join(map(context.name_of, workflow_ids[:NAMES_SHOWN]))
    more = f" and {len(workflow_ids) - NAMES_SHOWN} more" if len(workflow_ids) > NAMES_SHOWN else ""
    text = f"n8n refused a write in {counted(refusals.count, 'execution')} of {names}{more}"
    if refusals.swallowed:
        text += f". {refusals.swallowed} of them went on without it, and ended as a success"
    finding = _finding(
        context, "n8n's data tables are at their cap, so every insert and update fails", "critical"
    )
    finding = replace(
        finding,
        confidence="high",
        since=refusals.first_at,
        evidence=(Evidence(text, "refused", refusals.count), *finding.evidence),
        do=(*finding.do, "The refused rows were not saved. Send them again once there is room."),
        confirm=(),
        execution_ids=tuple(refusals.execution_ids),
    )
    return Detection(
        harming(finding, workflow_ids),
        last_bad_at=refusals.last_at,
        leads_to=frozenset({"failure"}),
        scope=Scope(workflow_ids=frozenset(workflow_ids)),
    )


def _at_the_cap(context: DiagnosisContext, room: DataTableRoom, cap: Figure) -> Detection:
    """Under continue-on-error, n8n 2.x keeps no trace of a refused write, so the size has to tell."""
    log = context.baselines.tables.data_tables
    if cap.origin != "assumed" or (log.accepted_bytes and log.writes_have_stopped()):
        summary = "n8n's data tables are at their cap, so every insert and update fails"
        return Detection(_finding(context, summary, "critical"), tier="risks")
    if (
        log.writes_at
        and log.writes_at[-1] > log.looks[0].at
        and min(it.size_bytes for it in log.looks) >= cap.value
    ):
        raise CannotJudge(_UNKNOWN_CAP)
    summary = "n8n's data tables are at the default cap. Unless it was raised, every insert and update fails"
    wait = context.paced(NEXT_READING_SECONDS)
    return Detection(_finding(context, summary, "warning"), confirm_seconds=wait, tier="risks")


def _finding(context: DiagnosisContext, summary: str, severity: Severity) -> Finding:
    room, tables = context.data_table_room, context.storage.data_tables if context.storage else None
    largest = tables.largest[0] if tables and tables.largest else None
    is_assumed = room is not None and room.cap is not None and room.cap.origin == "assumed"
    on_postgres = context.deployment.database_type == "postgres"
    name = _name(largest) if largest else "the largest data table"
    wanted = 2 * max(room.size_bytes, room.cap.value if room.cap else 0) if room else None
    return Finding(
        id="data_tables_full",
        severity=severity,
        confidence="medium" if is_assumed else "high",
        summary=f"{summary}. The largest is {name}" if largest else summary,
        subject={"data_table": name} if largest else {},
        evidence=tuple(_sizes(room, tables.largest)) if room and tables else (),
        do=present(
            f"If the disk has room, raise {CAP_SETTING} on every n8n process and restart them. Give "
            "n8n-vitals the same value.",
            f"Or delete old rows of {name} in n8n. A scheduled workflow can do that regularly.",
            "Deleted rows count against the cap until the table is rewritten. The query shows its size. "
            "The VACUUM after it rewrites it, and makes workflows that use this table wait meanwhile."
            if on_postgres and largest
            else None,
        ),
        avoid=(
            "Do not edit the workflows: the cap is for all data tables together.",
            "Do not drop a data_table_user_ table with SQL. Delete the data table in n8n.",
        ),
        commands=(
            *([f"{CAP_SETTING}={math.ceil(wanted / MEBIBYTE) * MEBIBYTE}"] if wanted else []),
            *(_rewrite(context, largest) if on_postgres and largest else ()),
        ),
        confirm=(f"If n8n has {CAP_SETTING} set, give n8n-vitals the same value.",) if is_assumed else (),
    )


def _name(data_table: DataTable) -> str:
    return data_table.name or DATA_TABLE_STEM + data_table.id


def _sizes(room: DataTableRoom, largest: tuple[DataTable, ...]) -> Iterator[Evidence]:
    cap = f" of the {size(room.cap.value)} allowed ({room.cap.origin})" if room.cap else ""
    yield Evidence(
        f"The data tables hold {size(room.size_bytes)}{cap}", "size_bytes", room.size_bytes, "bytes"
    )
    if room.bytes_per_day and room.seconds_until_full:
        yield Evidence(
            f"They grow by about {size(room.bytes_per_day)} a day",
            "bytes_per_day",
            room.bytes_per_day,
            "bytes_per_day",
        )
    for each in largest[:3]:
        yield Evidence(
            f"{_name(each)} holds {size(each.size_bytes)}", "table_bytes", each.size_bytes, "bytes"
        )


def _rewrite(context: DiagnosisContext, data_table: DataTable) -> tuple[str, str]:
    name = table(context, DATA_TABLE_STEM + data_table.id)
    shown = f"SELECT count(*) AS rows_kept, pg_size_pretty(pg_total_relation_size({literal(name)})) AS size"
    return f"{shown}\nFROM {name};", f"VACUUM FULL {name};"


FINDING = FindingType(
    id="data_tables_full",
    when="The data tables will reach n8n's cap within 14 days. It is critical at the cap, or once n8n "
    "refuses a write, and `info` while they are over 80% full and hardly grow.",
    detect=detect,
    ok_without="no_harm_yet",
    alert=alerts.DATA_TABLES_FULL,
)
