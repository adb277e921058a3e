"""Which of PostgreSQL's clients are n8n's processes."""

from n8n_vitals.model.readings.connections import Client, Session, SessionsReading

PING_SECONDS = 2.0
"""Every n8n process sends `SELECT 1` this often, so a live one is never quiet for long."""
QUIET_SECONDS = 10 * PING_SECONDS
LOCK_WAIT_SECONDS = 1.5
"""n8n's own sessions queue for the same rows all the time, for milliseconds."""


def identity(client: Client | Session) -> tuple[str, str]:
    return client.client_address, client.application_name


def n8n_clients(reading: SessionsReading) -> list[Client]:
    """n8n names no session unless told to, and pings. So beside nameless clients, one that has a name and
    keeps quiet is another program with n8n's login."""
    own = [client for client in reading.clients if client.owner == "n8n"]
    if all(client.application_name for client in own):
        return own
    return [c for c in own if not c.application_name or (c.quiet_seconds or 0) < 2 * PING_SECONDS]


def lively_clients(reading: SessionsReading) -> list[Client]:
    return [client for client in n8n_clients(reading) if (client.quiet_seconds or 0) < QUIET_SECONDS]


def lock_waiters(reading: SessionsReading) -> list[Session]:
    own = (session for session in reading.notable if session.owner == "n8n" and session.blocked_by)
    return [session for session in own if (session.state_seconds or 0) >= LOCK_WAIT_SECONDS]
