"""The fixed wordings by which errors are recognised.

Most are anchored at the start of a message, because the rest of it may quote a query or customers' data.
"""

import re
from typing import TypeVar

from n8n_vitals.model.readings.executions import ErrorCategory, NodeError

Meaning = TypeVar("Meaning", bound=str)
Table = tuple[tuple[Meaning, re.Pattern[str]], ...]
"""The first pattern that matches gives the meaning."""


def _any(*patterns: str) -> re.Pattern[str]:
    return re.compile("|".join(patterns), re.IGNORECASE)


def _starts(*patterns: str) -> re.Pattern[str]:
    return _any(f"^(?:{'|'.join(patterns)})")


NETWORK_CODES = {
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

LEADING_NETWORK_CODE = re.compile(rf"(?:connect|read|write|getaddrinfo) ({'|'.join(NETWORK_CODES)})\b")

# OpenAI's and Anthropic's clients start with the status, Google's has it in brackets, and axios ends on it.
LEADING_STATUS = re.compile(
    r"(?:(?:Request failed with s|S)tatus code |\[GoogleGenerativeAI Error\][^\[]*\[)?([45][0-9][0-9])(?: |$)"
)

# STATUS_CODE_MESSAGES and COMMON_ERRORS of n8n-workflow, and the database nodes' own.
CODES: Table[str] = (
    ("400", _starts("Bad request - please check")),
    ("401", _starts("Authorization failed - please check")),
    ("402", _starts("Payment required - perhaps")),
    ("403", _starts("Forbidden - perhaps")),
    ("404", _starts("The resource you are requesting could not be found")),
    ("405", _starts("Method not allowed - please")),
    (
        "429",
        _starts("The service is receiving too many", "OpenAI: Rate limit", "Insufficient quota detected"),
    ),
    ("500", _starts("The service was not able to process your request")),
    ("502", _starts("Bad gateway - the service")),
    ("503", _starts("Service unavailable - try again")),
    ("504", _starts("Gateway timed out - perhaps")),
    (
        "ECONNREFUSED",
        _starts(
            "The service refused the connection",
            "Connection refused$",
            "It was not possible to connect to the URL",
        ),
    ),
    ("ECONNRESET", _starts("The connection to the server was closed unexpectedly", "socket hang up")),
    ("ENOTFOUND", _starts("The connection cannot be established", "Host not found$")),
    (
        "ETIMEDOUT",
        _starts("(The )?connection timed out", r"Request timed out\.", r"timeout of \d+ms exceeded"),
    ),
    ("ECONNABORTED", _starts("The connection was aborted")),
    ("EHOSTUNREACH", _starts("The host is unreachable")),
    ("EAI_AGAIN", _starts("The DNS server returned an error")),
)

LIMIT_STATUSES = ("400", "402", "403", "429")
"""With which services say that a limit is reached. Anthropic sends 400 for no credit, and GitHub 403."""
# Google calls every limit a quota.
SHORT_LIMIT = _any(r"quota.{0,300}per[ _]?(minute|second|100 seconds)")
QUOTA = _any(
    r"insufficient[ _](quota|credits?|balance)",
    "exceeded your (current|monthly) quota",
    "credit balance is too low",
    r"(daily|monthly) ?(limit|quota) ?(exceeded|reached)",
    r"quota.{0,300}per[ _]?(day|month)",
)
RATE_LIMIT = _any("rate ?limit")

# OAuth servers answer a refresh that they refuse with 400.
FROM_ANY_STATUS: Table[NodeError] = (
    (
        "credentials",
        _any(
            "^The credential .{0,200} needs to be reconnected",
            "^The provided authorization grant",
            "^Client authentication failed",
            "^Unable to sign without access token",
            r"\binvalid_grant\b",
            "API key not valid",
        ),
    ),
)

# nodemailer quotes the server's reply after its own words.
_SMTP = (
    "(Invalid greeting|Invalid login|Invalid EHLO|EHLO failed|Server terminates connection"
    "|(Mail|Recipient|Data) command failed|Message failed|Can't send mail)[^:=]*[:=] ?"
)

# PostgreSQL, MySQL, Redis, MongoDB, SMTP, Slack and the models' clients.
WITHOUT_STATUS: Table[NodeError] = (
    ("quota", _starts(_SMTP + r"[45]\d\d.{0,100}(daily|sending) .{0,20}(limit|quota)")),
    (
        "rate_limit",
        _starts(_SMTP + r"4\d\d.{0,100}(too many|\brate\b|throttl)", 'Slack error response: "ratelimited'),
    ),
    (
        "credentials",
        _starts(
            "password authentication failed",
            "no pg_hba.conf entry",
            "Access denied for user",
            "Login failed for user",
            "WRONGPASS|NOAUTH",
            "(bad auth : )?Authentication failed",
            _SMTP + "53[045]",
            'Slack error response: "(invalid_auth|not_authed|token_revoked|token_expired|account_inactive)',
        ),
    ),
    (
        "server",
        _starts(
            "The service failed to process your request",
            "sorry, too many clients|remaining connection slots|too many connections",
            "the database system is|terminating connection due to",
            "query_wait_timeout|no more connections allowed|max client connections reached",
            _SMTP + r"4\d\d",
        ),
    ),
    (
        "network",
        _starts(
            r"Connection error\.|fetch failed",
            "Connection terminated|timeout exceeded when trying to connect",
            "Connection lost|Server selection timed out",
            "Connection closed|Unexpected socket close|Greeting never received|Connection timeout",
            "The server closed the connection unexpectedly",
        ),
    ),
)

FROM_RUNNER: Table[NodeError] = (
    (
        "runner_wait",
        _starts("Task request timed out", r"Runner \(.*\) took too long", "Python runner unavailable"),
    ),
    ("runner_timeout", _starts("Task execution timed out", "Task execution aborted because runner became")),
    (
        "runner_died",
        _starts("Node execution failed$", "Node ran out of memory", r"Runner \(.*\) became unreach"),
    ),
)

EXECUTION_TIMEOUT = _starts(
    "The execution was cancelled because it timed out", "Workflow execution timed out"
)

STOPPED = _starts("The execution was cancelled (manually|because the system)", "The execution was cancelled$")

# n8n's and Bull's.
FROM_N8N: Table[ErrorCategory] = (
    ("execution_not_found", _any("Worker failed to find data for execution")),
    ("stalled", _any("failed to be processed too many times", "job stalled more than")),
    ("encryption_key", _any("Credentials could not be decrypted")),
    ("out_of_memory", _any("possible out-of-memory issue", "^Execution stopped at this node")),
    ("task_runner", _any(*(pattern.pattern for _, pattern in FROM_RUNNER))),
    ("timeout", EXECUTION_TIMEOUT),
)

FROM_OWN_DATABASE: Table[ErrorCategory] = (
    ("pool_timeout", _any("timeout exceeded when trying to connect")),
    ("server_full", _any("too many clients already|remaining connection slots|too many connections for")),
    (
        "database",
        _any(
            "Connection terminated|canceling statement due to|terminating connection due to",
            "Driver not Connected|waiting for database connection recovery",
            "Cannot use a pool after calling end|deadlock detected",
            "the database system is|query_wait_timeout|no more connections allowed",
        ),
    ),
)

FROM_REDIS = re.compile(
    "OOM command not allowed|READONLY|MISCONF|NOPERM|NOSCRIPT|NOREPLICAS|CROSSSLOT|CLUSTERDOWN|WRONGTYPE"
    "|Error running script|user_script|Connection is closed|max retries per request|Stream isn't writeable"
)
