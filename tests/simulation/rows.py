"""One simulated run or workflow, as the collectors would report it."""

from zlib import crc32

from n8n_vitals.model.readings import executions
from n8n_vitals.model.readings.executions import Execution, NodeTrace, Step, Trace
from n8n_vitals.model.readings.queue import CALLER_WAITING, Job
from n8n_vitals.model.schedules import Schedule
from tests.simulation.system import MONDAY, WEEK

NO_CALLER = 100
LOCK_SECONDS, LOCK_RENEW_SECONDS = 60.0, 10.0

_TRIGGERS = {
    "webhook": NodeTrace("Webhook", "n8n-nodes-base.webhook", "trigger"),
    "trigger": NodeTrace("Schedule", "n8n-nodes-base.scheduleTrigger", "trigger"),
}


def execution_of(run, now):
    workflow = run.workflow
    age = now - (run.stopped or run.started or run.created)
    return Execution(
        run.id, workflow.id, run.status, workflow.mode, run.created, run.started, run.stopped, age
    )


def trace_of(run, now, concurrency=None):
    execution = execution_of(run, now)
    if not run.nodes:
        return Trace(execution, error="stalled" if run.worker.died else "execution_not_found")
    nodes = [_TRIGGERS[run.workflow.mode]]
    for node, seconds, error, pause_seconds, items in run.nodes:
        nodes.append(
            NodeTrace(
                node.name,
                node.type,
                "call" if node.host else "compute",
                round(seconds, 3),
                items=items or run.items,
                host=node.visible_host,
                code=error and error.code,
                failed=error is not None and not node.continues,
                retries=node.tries > 1,
                error_kind=error and error.kind,
                error_digest=error and f"{error.kind}{error.code or ''}",
                retry_pause_seconds=pause_seconds,
                failed_calls=int(error is not None),
                started_runs=(items or 0) if node.triggers and node.gets_default_answer else 0,
            )
        )
    error = "node" if run.status == "error" else None
    startup = round(run.startup_seconds, 3)
    return Trace(execution, startup, tuple(nodes), error, concurrency, called_by_n8n=run.called_by_n8n)


def job_of(run, now):
    priority = CALLER_WAITING if run.workflow.caller_waits else NO_CALLER
    known = (run.id, run.id, run.workflow.id, priority, now - run.enqueued)
    if run.taken is None:
        return Job(*known, enqueued_stamp=run.enqueued)
    held = now - run.taken
    alive_at = run.worker.died or now
    lock_ttl = LOCK_SECONDS - (alive_at - run.taken) % LOCK_RENEW_SECONDS - (now - alive_at)
    lock = (f"{run.worker.number:08x}", lock_ttl) if lock_ttl > 0 else ()
    return Job(*known, held, run.enqueued, run.taken, *lock)


def _schedule_of(workflow):
    hour, minute = divmod(int(workflow.phase_seconds // 60), 60)
    minutes = int(workflow.period_seconds // 60)
    if minutes < 60:
        return Schedule(f"0 {minute}-59/{minutes} * * * *")
    return Schedule(f"0 {minute} {hour}-23/{minutes // 60} * * *")


def _step_of(node):
    """A node's time stands for its parameters. What a service or the node's input does is not among them."""
    target = node.triggers if node.url_readable else None
    parameters = (node.host, node.seconds, node.timeout_seconds, node.triggers)
    return Step(
        *(node.name, node.type, "call" if node.host else "compute", node.visible_host, node.tries > 1),
        calls_webhook=target is not None,
        target_workflow_id=target,
        digest=f"{crc32(repr(parameters).encode()):08x}",
    )


def definition_of(workflow):
    return executions.Workflow(
        id=workflow.id,
        name=workflow.name,
        active=True,
        version=f"v{workflow.version}",
        saves_successes=None if workflow.saves_successes else False,
        caller_waits=workflow.caller_waits,
        scheduled=workflow.mode == "trigger",
        schedules=(_schedule_of(workflow),) if workflow.mode == "trigger" else (),
        timezone="UTC",
        published_stamp=MONDAY - 4 * WEEK if workflow.mode == "trigger" else None,
        steps=tuple(_step_of(node) for node in workflow.nodes if not node.blocks),
    )
