"""Pieces of advice that several rules give, and the quoting of SQL and shell commands meant for pasting."""

import math
import shlex

from n8n_vitals.diagnosis.context import DiagnosisContext
from n8n_vitals.diagnosis.evidence.backlog import Backlog
from n8n_vitals.model.readings.connections import Client, Session
from n8n_vitals.model.units import counted

TARGET_UTILISATION = 0.8
"""Waits rise steeply above this, even when the mean load still fits."""

DRAIN_SECONDS = 300.0
"""The time within which advice and the scaling signal aim to clear a backlog."""


def identifier(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


def literal(text: str) -> str:
    """Means the same whatever standard_conforming_strings says."""
    quoted = "'" + text.replace("'", "''").replace("\\", "\\\\") + "'"
    return "E" + quoted if "\\" in text else quoted


def table(context: DiagnosisContext, name: str) -> str:
    return f"{identifier(context.deployment.schema)}.{identifier(context.deployment.table_prefix + name)}"


def redis_cli(context: DiagnosisContext, *words: str) -> str:
    return shlex.join(["redis-cli", "-n", str(context.deployment.redis_db), *words])


def who(client: Client | Session) -> str:
    name = f"{client.application_name} (user {client.user})" if client.application_name else None
    place = {"": "", "local": " on the Unix socket"}.get(
        client.client_address, f" at {client.client_address}"
    )
    return (name or f"user {client.user}") + place


def client_subject(client: Client | Session) -> dict[str, str]:
    return {
        "user": client.user,
        "application_name": client.application_name,
        "client_address": client.client_address,
    }


def sessions_of(client: Client | Session) -> str:
    """A condition on pg_stat_activity."""
    terms = [f"usename = {literal(client.user)}", f"application_name = {literal(client.application_name)}"]
    if client.client_address not in ("", "local"):
        terms.append(f"client_addr = {literal(client.client_address)}")
    return " AND ".join(terms)


def set_concurrency(context: DiagnosisContext, value: int) -> str:
    if context.regular or context.deployment.concurrency_from_limit:
        return f"N8N_CONCURRENCY_PRODUCTION_LIMIT={value}"
    return f"n8n worker --concurrency={value}"


def restart_cost(context: DiagnosisContext) -> str:
    if context.is_1x:
        return "n8n 1.x runs a job again once if its worker is killed, so its steps may happen twice."
    return "n8n 2.x does not requeue a job whose worker is killed: it fails, and has to be retried."


def slots_needed(backlog: Backlog) -> float | None:
    """Arrival rate × mean time in a slot, with room to spare or to drain the backlog, whichever is more."""
    rates = backlog.rates
    if rates is None or (rates.mean_active and backlog.slot_seconds is None):
        return None
    draining = rates.arrivals + backlog.queue.waiting / DRAIN_SECONDS
    return max(rates.arrivals / TARGET_UTILISATION, draining) * (backlog.slot_seconds or 0.0)


def workers_needed(backlog: Backlog) -> int | None:
    slots = slots_needed(backlog)
    return None if slots is None else math.ceil(slots / max(1, backlog.concurrency.value))


def room_for_workers(context: DiagnosisContext, backlog: Backlog) -> int | None:
    """How many workers this queue may have within the connection budget; never fewer than it has."""
    budget, workers = context.budget, backlog.queue.workers or 0
    if budget is None or budget.workers_that_fit is None:
        return None
    return workers + max(0, budget.workers_that_fit - budget.processes["worker"])


def more_workers(context: DiagnosisContext, backlog: Backlog) -> list[str]:
    """How to get the slots that the load needs, checked against the connection budget."""
    slots, workers = slots_needed(backlog), backlog.queue.workers or 0
    concurrency = backlog.concurrency.value
    if slots is None:
        return ["Add slots; too little has finished yet to say how many."]
    if context.regular:
        limit = max(concurrency + 1, math.ceil(slots))
        return [
            f"Raise the limit from {concurrency} to {limit} ({set_concurrency(context, limit)}) and "
            "restart n8n.",
            "If the one process is short of CPU or memory at that limit, move to queue mode with workers.",
        ]
    needed = max(workers + 1, math.ceil(slots / max(1, concurrency)))
    # Rates wander across a rounding step, and the scaling signal keeps the higher count. So does the advice.
    if (aim := context.state.aims.get(backlog.name)) and aim.workers == needed + 1:
        needed = aim.workers
    room = room_for_workers(context, backlog)
    order = (
        f"Run {counted(needed, 'worker')} in place of {workers}, each with a concurrency of {concurrency}."
    )
    if room is None:
        pooled = context.budget is not None
        return (
            [order] if pooled else [order, "The connection budget is not known: check max_connections first."]
        )
    if needed <= room:
        return [f"{order} The connection budget has room for {room}."]
    raised = math.ceil(slots / max(1, room))
    return [
        f"The load needs {counted(needed, 'worker')}, but the connection budget has room for only {room}. "
        f"Run {max(1, room)} with a concurrency of {raised} ({set_concurrency(context, raised)}), if "
        "they have the CPU and memory for it.",
        "To go further, raise max_connections or put PgBouncer in front of PostgreSQL.",
    ]
