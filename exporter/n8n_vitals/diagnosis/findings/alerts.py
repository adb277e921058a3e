"""The Prometheus alerts that findings raise. Several findings share one where the same person responds."""

from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class Alert:
    name: str
    summary: str
    warns_after_minutes: int = 2
    """A critical finding pages at once."""
    explains_backlog: bool = False


NOTHING_CONSUMING = Alert("N8nNothingConsuming", "Nothing takes jobs from n8n's queue", explains_backlog=True)
SERVER_UNREACHABLE = Alert(
    "N8nServerUnreachable", "n8n's Redis or PostgreSQL does not answer", explains_backlog=True
)
DATABASE_LOCK_OR_LEAK = Alert(
    "N8nDatabaseLockOrLeak", "A lock or an open transaction is in n8n's way", explains_backlog=True
)
SERVER_CONNECTIONS_EXHAUSTED = Alert(
    "N8nServerConnectionsExhausted", "n8n's PostgreSQL is running out of connections", explains_backlog=True
)
POOL_EXHAUSTED = Alert(
    "N8nPoolExhausted", "n8n's queries wait for a pooled connection", explains_backlog=True
)
DATABASE_DISCONNECTED = Alert(
    "N8nDatabaseDisconnected", "An n8n process is no longer connected to its database", explains_backlog=True
)
DOWNSTREAM_TROUBLE = Alert(
    "N8nDownstreamTrouble", "A service that n8n calls is throttling, failing or slow", explains_backlog=True
)
WORKERS_SATURATED = Alert("N8nWorkersSaturated", "n8n has no slot to spare", explains_backlog=True)
MAIN_NOT_WORKING = Alert("N8nMainNotWorking", "n8n's main is not doing its work")
PROCESS_UNSTABLE = Alert("N8nProcessUnstable", "An n8n process keeps restarting or is running out of memory")
FLEET_MISMATCH = Alert("N8nFleetMismatch", "An n8n process has settings that do not match the others")
# A loss is over in a moment, and still needs a person.
EXECUTIONS_LOST = Alert("N8nExecutionsLost", "n8n is losing executions", warns_after_minutes=0)
WORKFLOW_TROUBLE = Alert("N8nWorkflowTrouble", "An n8n workflow is failing, silent or not doing its work")
WORKFLOW_RUNAWAY = Alert("N8nWorkflowRunaway", "An n8n workflow makes its own work", explains_backlog=True)
REDIS_AT_RISK = Alert("N8nRedisAtRisk", "n8n's Redis may lose or refuse jobs")
QUEUE_NOT_FOUND = Alert("N8nQueueNotFound", "n8n-vitals cannot find n8n's queue", warns_after_minutes=5)
CONNECTION_BUDGET_EXCEEDED = Alert(
    "N8nConnectionBudgetExceeded",
    "n8n's pools can outgrow PostgreSQL's connection limit",
    warns_after_minutes=15,
)
STORAGE_RUNNING_OUT = Alert(
    "N8nStorageRunningOut", "n8n's stored data is using up the disk", warns_after_minutes=15
)
DATA_TABLES_FULL = Alert("N8nDataTablesFull", "n8n's data tables are near their cap, or at it")
CLEANUP_BEHIND = Alert(
    "N8nCleanupBehind", "Pruning or vacuum of n8n's executions is behind", warns_after_minutes=15
)
