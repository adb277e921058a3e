"""The plain words for why a run failed."""

from n8n_vitals.model.readings.executions import NodeTrace
from n8n_vitals.model.run_log import Cause

ERROR_CATEGORIES = {
    "node": "Error in the node",
    "execution_not_found": "The worker did not find the execution in its database",
    "stalled": "The job lost its worker",
    "enqueue": "The execution could not be queued",
    "pool_timeout": "n8n's connection pool timed out",
    "server_full": "PostgreSQL refused a connection",
    "database": "n8n could not use its database",
    "encryption_key": "Credentials could not be decrypted",
    "missing_node": "A node type is not installed where the execution ran",
    "task_runner": "The task runner failed",
    "out_of_memory": "Out of memory",
    "timeout": "The execution timed out",
    "other": "Error outside any node",
}

_NODE_ERRORS = {
    "rate_limit": "Too many requests",
    "quota": "Quota or credit used up",
    "credentials": "Credentials refused",
    "server": "The service failed",
    "network": "The connection failed",
    "runner_wait": "No task runner was free",
    "runner_timeout": "The task took too long for its runner",
    "runner_died": "The task runner died",
    "missing_file": "A stored file could not be reached",
    "data_tables_full": "The data tables are at their cap",
    "execution_timeout": ERROR_CATEGORIES["timeout"],
}


def node_error_text(node: NodeTrace | Cause, otherwise: str = ERROR_CATEGORIES["node"]) -> str:
    text = _NODE_ERRORS.get(node.error_kind or "", otherwise)
    if node.code is None:
        return text
    if not node.code.isdigit() or len(node.code) != 3:
        return f"{text} ({node.code})"
    return f"{'Request refused' if node.error_kind == 'own' else text} (HTTP {node.code})"


def fingerprint(cause: Cause) -> str:
    """Where nothing else tells two errors of one node apart."""
    return f"(error group #{cause.error_digest})" if cause.error_digest and not cause.code else ""


def cause_text(cause: Cause) -> str:
    if cause.assorted:
        return f"{node_error_text(cause)}, of several sorts"
    if cause.category is None:
        known = {"crashed": "The execution crashed", "timed_out": ERROR_CATEGORIES["timeout"]}
        return known.get(cause.outcome, "Cause not read")
    if cause.outcome == "crashed" and cause.category in ("other", "node", "out_of_memory"):
        # n8n words every crash as a possible lack of memory, whatever ended the process.
        return "The execution crashed"
    return node_error_text(cause, ERROR_CATEGORIES[cause.category])
