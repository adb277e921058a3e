"""SQL that ends database sessions or restricts a role. Each statement comes after a query that shows what it
would touch, and checks its conditions again when it runs, because it may be pasted much later."""

import re

from n8n_vitals.diagnosis.findings.advice import literal
from n8n_vitals.diagnosis.readings.clients import n8n_clients
from n8n_vitals.model.readings.connections import Client, Session, SessionsReading

UNUSED = (
    "state = 'idle' AND state_change < now() - interval '5 seconds'\n"
    "  AND query !~* '[[:<:]]listen[[:>:]]'\n"
    "  AND NOT EXISTS (SELECT FROM pg_locks l WHERE l.pid = a.pid)"
)
"""A session that listens for notifications, or holds an advisory lock, looks idle and is not."""

NAME_N8N_USER = (
    "These may be n8n's own sessions. Give n8n-vitals n8n's DB_POSTGRESDB_USER, so that it can tell, and "
    "offer a command that ends them."
)

_BACKUP_TOOLS = re.compile("pg_dump|pg_restore|pg_repack")


def sessions_of(client: Client | Session) -> str:
    """A condition on pg_stat_activity that no other client meets."""
    address = client.client_address
    return (
        f"usename = {literal(client.user)} AND application_name = {literal(client.application_name)}\n"
        f"  AND datname = {literal(client.database)} "
        f"AND client_addr {'IS NULL' if address in ('', 'local') else '= ' + literal(address)}"
    )


def end_sessions(condition: str) -> tuple[str, str]:
    """The query that lists them, and the statement that ends them."""
    chosen = f"FROM pg_stat_activity a\nWHERE {condition}\n  AND pid <> pg_backend_pid();"
    columns = "pid, usename, datname, application_name, client_addr, state, now() - state_change AS since"
    return f"SELECT {columns}\n{chosen}", f"SELECT pg_terminate_backend(pid) {chosen}"


def list_role(user: str) -> str:
    """Everyone who is connected with it, and so would be bound by a change to it."""
    return (
        "SELECT datname, application_name, client_addr, state, count(*) FROM pg_stat_activity\n"
        f"WHERE usename = {literal(user)} GROUP BY 1, 2, 3, 4;"
    )


def is_backup(client: Client | Session) -> bool:
    """These keep a transaction open for as long as they work, and lose all of the work if it is ended."""
    return bool(_BACKUP_TOOLS.match(client.application_name))


def may_be_n8n(reading: SessionsReading, client: Client | Session) -> bool:
    """While n8n's role is only a guess, a client of its database needs a name to count as someone else."""
    is_told_apart = client.application_name and n8n_clients(reading)
    return reading.n8n_user_guessed and client.database == reading.database and not is_told_apart


def has_own_role(reading: SessionsReading, client: Client | Session) -> bool:
    """Whether a change to its role would bind nobody but this application."""
    users = [other for other in reading.clients if other.user == client.user]
    return client.user != reading.n8n_user and not any(
        other.listener or other.application_name != client.application_name or may_be_n8n(reading, other)
        for other in users
    )
