"""Reduces an error to a code and a category. Its text never leaves this module."""

import re

from n8n_vitals.collectors.payloads.flatted import Value
from n8n_vitals.collectors.payloads.nodes import CODE_TYPES, Node, host_of
from n8n_vitals.model.readings.executions import ErrorCategory

_NETWORK_CODES = {
    code: code
    for code in (
        *("ECONNREFUSED", "ECONNRESET", "ECONNABORTED", "ETIMEDOUT", "EPIPE"),
        *("ENOTFOUND", "EAI_AGAIN", "EHOSTUNREACH", "ENETUNREACH", "EPROTO"),
        *("CERT_HAS_EXPIRED", "DEPTH_ZERO_SELF_SIGNED_CERT", "SELF_SIGNED_CERT_IN_CHAIN"),
        *("UNABLE_TO_VERIFY_LEAF_SIGNATURE", "ERR_TLS_CERT_ALTNAME_INVALID"),
    )
} | {
    "ESOCKETTIMEDOUT": "ETIMEDOUT",
    "UND_ERR_CONNECT_TIMEOUT": "ETIMEDOUT",
    "UND_ERR_HEADERS_TIMEOUT": "ETIMEDOUT",
    "UND_ERR_BODY_TIMEOUT": "ETIMEDOUT",
    "UND_ERR_SOCKET": "ECONNRESET",
}

# Fixed messages of n8n, Bull, node-postgres, PostgreSQL and Redis.
_FROM_ANY_NODE: tuple[tuple[ErrorCategory, str], ...] = (
    ("stalled", "failed to be processed too many times|job stalled more than"),
    ("encryption_key", "Credentials could not be decrypted"),
    ("out_of_memory", "possible out-of-memory issue|^Node ran out of memory|^Execution stopped at this node"),
    (
        "task_runner",
        "^Task request timed out|^Node execution failed$|runner became unresponsive|^Task execution timed out"
        r"|^Runner \(.*\) (became unreachable|took too long)",
    ),
    ("timeout", "cancelled because it timed out|^Workflow execution timed out"),
)
_FROM_OWN_DATABASE: tuple[tuple[ErrorCategory, str], ...] = (
    ("pool_timeout", "timeout exceeded when trying to connect"),
    ("server_full", "too many clients already|remaining connection slots|too many connections for"),
    (
        "database",
        "Connection terminated|canceling statement due to|terminating connection due to|Driver not Connected"
        "|waiting for database connection recovery|Cannot use a pool after calling end|deadlock detected"
        "|the database system is|query_wait_timeout|no more connections allowed",
    ),
)
_FROM_REDIS = (
    "OOM command not allowed|READONLY|MISCONF|NOPERM|NOSCRIPT|NOREPLICAS|CROSSSLOT|CLUSTERDOWN|WRONGTYPE"
    "|Error running script|user_script|Connection is closed|max retries per request|Stream isn't writeable"
)
_DATABASE_NODES = re.compile("postgres|pgvector|timescale|questdb|cratedb", re.IGNORECASE)


def code_of(error: Value) -> str | None:
    """An HTTP status or a known network error, from the error's fields or those of its cause."""
    for holder in (error, error["cause"], error["errorResponse"], error["cause"]["cause"]):
        for name in ("httpCode", "statusCode", "status", "code"):
            field = holder[name]
            text = field.text if field.number is None else f"{field.number:.0f}"
            if text in _NETWORK_CODES:
                return _NETWORK_CODES[text]
            if re.fullmatch("[345][0-9][0-9]", text):
                return text
    return None


def requested_host(error: Value) -> str | None:
    request = error["context"]["request"]
    return host_of(request["uri"].text) or host_of(request["url"].text) or host_of(request["baseURL"].text)


def category_of(error: Value, failed_node: Node | None, *, started: bool) -> ErrorCategory:
    message = error["message"].text[:500]
    if failed_node is not None and failed_node.kind == "call" and code_of(error):
        return "node"
    patterns = _FROM_ANY_NODE
    # A database node has a pool of its own, with the same messages, and code can throw any text.
    if failed_node is None or not (
        failed_node.type in CODE_TYPES or _DATABASE_NODES.search(failed_node.type)
    ):
        patterns += _FROM_OWN_DATABASE
    for category, pattern in patterns:
        if re.search(pattern, message):
            return category
    if failed_node is not None:
        return "node"
    name = error["name"].text
    if not started and (name == "ReplyError" or re.search(_FROM_REDIS, message)):
        return "enqueue"
    return "database" if name == "QueryFailedError" else "other"
