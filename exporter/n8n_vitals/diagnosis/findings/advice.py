"""Advice that several findings give, and the quoting of SQL and shell commands meant for pasting."""

import shlex

from n8n_vitals.diagnosis.evidence.hung import is_past_timeout, live_jobs
from n8n_vitals.diagnosis.findings.base import DiagnosisContext, present
from n8n_vitals.diagnosis.readings.connections import largest_pool
from n8n_vitals.model.readings.connections import Client, Session
from n8n_vitals.model.report import Budget, Evidence
from n8n_vitals.model.units import counted, duration

NO_PARTITIONS = (
    "Do not partition these tables by time. Other tables refer to them with foreign keys, and a waiting "
    "execution can be of any age."
)
NO_VACUUM_FULL = (
    "Do not run VACUUM FULL while n8n is running. It locks the table until it is done, and needs disk space "
    "for a second copy."
)
NO_SQLITE_EDITS = "Do not delete rows or run VACUUM by hand while n8n runs: it can save nothing meanwhile."
RUNNER_STEP = (
    "With N8N_RUNNERS_MODE=external, every n8n process that runs executions needs its own runner container. "
    "Check that it runs, that N8N_RUNNERS_TASK_BROKER_URI names that process, and that both have the same "
    "N8N_RUNNERS_AUTH_TOKEN."
)


def identifier(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


def literal(text: str) -> str:
    """Means the same whatever standard_conforming_strings says."""
    quoted = "'" + text.replace("'", "''").replace("\\", "\\\\") + "'"
    return "E" + quoted if "\\" in text else quoted


def table(context: DiagnosisContext, name: str) -> str:
    deployment = context.deployment
    schema = f"{identifier(deployment.schema)}." if deployment.database_type == "postgres" else ""
    return schema + identifier(deployment.table_prefix + name)


def redis_cli(context: DiagnosisContext, *words: str) -> str:
    """Without an address, it would reach whatever Redis runs on the reader's own machine."""
    server = context.deployment.redis_server
    address = ["-h", server.host, "-p", str(server.port)] if server.port else ["-s", server.host]
    place = ["-c"] if server.clustered else ["-n", str(context.deployment.redis_db)]
    return shlex.join(["redis-cli", *address * bool(server.host), *["--tls"] * server.tls, *place, *words])


def who(client: Client | Session) -> str:
    name = f"{client.application_name} (database user {client.user})" if client.application_name else None
    place = {"": "", "local": " on the Unix socket"}.get(
        client.client_address, f" at {client.client_address}"
    )
    return (name or f"database user {client.user}") + place


def client_subject(client: Client | Session) -> dict[str, str]:
    return {
        "user": client.user,
        "application_name": client.application_name,
        "client_address": client.client_address,
    }


def set_concurrency(context: DiagnosisContext, value: int) -> str:
    if context.regular or context.deployment.concurrency_from_limit:
        return f"N8N_CONCURRENCY_PRODUCTION_LIMIT={value}"
    return f"n8n worker --concurrency={value}"


def restart_cost(context: DiagnosisContext) -> str:
    if context.is_1x:
        return "n8n 1.x runs a job again once if its worker is killed, so its steps may happen twice."
    return "n8n 2.x does not requeue a job whose worker is killed: it fails, and has to be retried."


def more_evidence(context: DiagnosisContext, workflow_id: str) -> str | None:
    """What would let us see a workflow's time by node, if something keeps us from it."""
    if not context.deployment.read_payloads:
        return "Set VITALS_READ_PAYLOADS=true to see the time of each node."
    if context.failures("payloads") or any(s.gaps for s in context.window.samples("payloads")[-1:]):
        return (
            "Let n8n-vitals read execution_data, and keep it in the database, to see the time of each node."
        )
    baseline = context.baselines.of(workflow_id)
    if not context.saves_successes(workflow_id) or not baseline.has_rows or baseline.without_data:
        return f"{save_successes(context, workflow_id)} to see the time of each node."
    return None


def save_successes(context: DiagnosisContext, workflow_id: str) -> str:
    """The start of a sentence. Saved progress is deleted with its run, so it helps only where rows stay."""
    name = context.name_of(workflow_id)
    if context.is_1x or not context.baselines.of(workflow_id).has_rows:
        return f"Save the successful executions of {name}"
    return f"Save the successful executions of {name}, or turn on its setting Save execution progress,"


def recent_edit(context: DiagnosisContext, workflow_id: str, since: float) -> Evidence | None:
    """An edit is a suspect if trouble follows it within a few runs or an hour."""
    baseline = context.baselines.of(workflow_id)
    if (edited_at := baseline.edited_at) is None or edited_at > since + context.paced(60):
        return None
    starts = baseline.rhythm.starts_at
    if since - edited_at > 3600 and (
        not starts or starts[0] > edited_at or sum(edited_at < at < since for at in starts) > 3
    ):
        return None
    when = f"{duration(since - edited_at)} before" if since - edited_at >= 60 else "just as"
    return Evidence(f"{context.name_of(workflow_id)} was edited {when} this began", "edited_at", edited_at)


def timeout_evidence(context: DiagnosisContext, workflow_id: str) -> Evidence | None:
    """A worker that waits in a call may keep the job after its timeout."""
    limit = context.timeout_seconds(workflow_id)
    if not limit or not context.backlogs:
        return None
    held = sum(
        context.workflow_of(job) == workflow_id and is_past_timeout(context, job)
        for backlog in context.backlogs
        for job in live_jobs(context, backlog)
    )
    slots = (
        f"{counted(held, 'run')} past that time still {'holds a slot' if held == 1 else 'hold their slots'}"
        if held
        else "No run holds its slot past that time"
    )
    return Evidence(f"Its timeout is {duration(limit)}. {slots}", "slots_held", held)


def release_slots(context: DiagnosisContext, host: str | None) -> str:
    stop = f"Check {host or 'what they are waiting for'}, and stop those executions in n8n."
    return f"{stop} If their slots stay taken, restart the workers." if context.hung_call_keeps_slot else stop


def set_timeouts(context: DiagnosisContext, workflow_id: str) -> str:
    name, usual = context.name_of(workflow_id), context.baselines.of(workflow_id).usual
    seconds = max(60, round(3 * (usual.long_seconds if usual.count else 100), -1))
    seconds = min(seconds, context.timeout_seconds(workflow_id) or seconds)
    nodes = f"Set the Timeout option of each node in {name} that calls a service, to {seconds:.0f} s or less."
    if context.hung_call_keeps_slot:
        return f"{nodes} On n8n 1.x in queue mode, a timeout of the whole workflow does not free the slot."
    return f"{nodes} Where a node has no such option, set a timeout in the workflow's settings."


def ways_to_fit(budget: Budget) -> list[str]:
    pool, fit = largest_pool(budget), budget.workers_that_fit
    ways = present(
        f"set DB_POSTGRESDB_POOL_SIZE={pool} on every n8n process" if pool >= 2 else None,
        f"run at most {counted(fit, 'worker')}" if fit else None,
    )
    return [f"To fit the limit, {', or '.join(ways)}."] if ways else []
