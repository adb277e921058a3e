"""What the latest readings show of n8n's main process, which in regular mode is all of n8n."""

from dataclasses import dataclass

from n8n_vitals.diagnosis.readings.clients import PING_SECONDS, QUIET_SECONDS, lively_clients, n8n_clients
from n8n_vitals.diagnosis.readings.connections import is_pooled
from n8n_vitals.diagnosis.readings.view import View
from n8n_vitals.model.readings.connections import Probe

FILE_IS_CLOSED = "No process has n8n's SQLite file open"


@dataclass(frozen=True, slots=True)
class Sighting:
    """Of the process, in Redis or in its database."""

    is_there: bool | None
    text: str = ""
    """What shows that it is not there, or why that cannot be told."""
    is_readable: bool = True


def sight(view: View) -> Sighting:
    if not view.regular:
        return _in_redis(view)
    return _in_sqlite(view) if view.deployment.database_type == "sqlite" else _in_postgres(view)


def latest_probes(view: View) -> tuple[Probe, ...]:
    return view.probes.probes if view.probes and not view.failures("probes") else ()


def new_work_since(view: View) -> float | None:
    """Where the latest reading shows work that only main can have let in: when that can have come first."""
    sample = view.window.last_success("executions" if view.regular else "queue")
    if sample and view.regular and view.executions and view.executions.created:
        return sample.at - view.executions.elapsed_seconds
    if sample and not (view.fleet and view.fleet.webhooks):
        return next((sample.at - queue.elapsed_seconds for queue in view.queues if queue.arrived), None)
    return None


def another_user_pings(view: View) -> bool:
    """It may be n8n, if we were given the wrong user."""
    reading = view.sessions
    return reading is not None and any(
        (client.owner, client.database) == ("other", reading.database)
        and client.quiet_seconds is not None
        and client.quiet_seconds < 2 * PING_SECONDS
        and not client.application_name
        for client in reading.clients
    )


def _in_redis(view: View) -> Sighting:
    fleet = view.fleet
    if fleet is None or not view.queues:
        return Sighting(None, "n8n's processes cannot be counted", is_readable=False)
    if fleet.mains is None:
        return Sighting(None, "Mains cannot be counted: check N8N_REDIS_KEY_PREFIX and the Setup page")
    if not fleet.mains:
        return Sighting(False, "No main process is subscribed to n8n's channel in Redis")
    return Sighting(True)


def _in_sqlite(view: View) -> Sighting:
    if view.executions is None:
        return Sighting(None, "n8n's executions cannot be read", is_readable=False)
    if view.executions.n8n_running is None:
        return Sighting(None, _needs_a_url(view, "Its SQLite file does not show whether n8n is running"))
    return Sighting(view.executions.n8n_running, FILE_IS_CLOSED)


def _in_postgres(view: View) -> Sighting:
    reading = view.sessions
    if reading is None:
        return Sighting(None, "PostgreSQL's sessions cannot be read", is_readable=False)
    # A pooler keeps its sessions when n8n has gone, and may run our own queries on them.
    if reading.via_pooler or (is_pooled(view) and not reading.states_visible):
        return Sighting(None, _needs_a_url(view, "The connection pooler hides whether n8n is running"))
    if lively_clients(reading):
        return Sighting(True)
    if n8n_clients(reading) and not is_pooled(view):
        return Sighting(None, f"n8n's sessions in PostgreSQL have done nothing for {QUIET_SECONDS:g} s")
    return Sighting(False, f"No session in PostgreSQL is in use by n8n, as the user {reading.n8n_user}")


def _needs_a_url(view: View, why: str) -> str:
    if "n8n" in view.deployment.sources:
        return f"{why}, and nothing answers at VITALS_N8N_URLS"
    return f"{why}: set VITALS_N8N_URLS to its address"
