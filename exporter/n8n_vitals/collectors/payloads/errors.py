"""Reduces an error to a kind, a code and a digest. Its text never leaves this module."""

import hashlib
import re
from dataclasses import dataclass

from n8n_vitals.collectors.payloads import providers, wordings
from n8n_vitals.collectors.payloads.flatted import Value
from n8n_vitals.collectors.payloads.nodes import CODE_TYPES, Node, host_of
from n8n_vitals.collectors.payloads.shortfalls import lacks_a_type, shortfall_in
from n8n_vitals.model.readings.executions import ErrorCategory, NodeError, error_of_code

_MAX_TEXT = 2000

_DATABASE_NODES = re.compile("postgres|pgvector|timescale|questdb|cratedb|mysql", re.IGNORECASE)

# What varies from one run to the next, and may be customers' data: quoted text, words with a digit or the
# marks of an address, and capitalised words other than the first.
_PARTICULARS = re.compile(r"""(?<!\w)(["'`]).*?\1(?!\w)|(?<!\S)\S*[\d@/=]\S*|(?<=\s)[A-Z]\S*""", re.DOTALL)


@dataclass(frozen=True, slots=True)
class StoredError:
    """An error as n8n stored it: an object, or under continue-on-error often just its message."""

    value: Value
    beside: str = ""
    """The database nodes put the message beside the error, not inside it."""

    @property
    def message(self) -> str:
        return (self.value.text or self.value["message"].text or self.beside)[:_MAX_TEXT]

    @property
    def messages(self) -> list[str]:
        """n8n's wording, and those of the errors that it wraps."""
        value = self.value
        wrapped = (value["messages"][0], value["cause"]["message"], value["errorResponse"]["message"])
        return [self.message, *(each.text[:_MAX_TEXT] for each in wrapped if each.text)]

    @property
    def description(self) -> str:
        return self.value["description"].text[:_MAX_TEXT]

    @property
    def answer(self) -> list[str]:
        """What the description leaves out of the service's answer: a bare text, and Google's limits."""
        error = self.value["context"]["data"]["error"]
        limits = (it for detail in error["details"].elements(5) for it in detail["violations"].elements(5))
        return [text[:_MAX_TEXT] for text in (error.text, *(it["quotaId"].text for it in limits)) if text]


@dataclass(frozen=True, slots=True)
class Classified:
    kind: NodeError
    code: str | None = None


def classify(error: StoredError, node: Node) -> Classified:
    """Only a node that calls out can meet a service's error: code may throw any text, such as "429"."""
    if is_timeout(error):
        return Classified("execution_timeout")
    shortfall = shortfall_in(error.messages, node, is_bare=not error.value.is_object)
    if shortfall and not _code_in_fields(error.value):
        return Classified(shortfall)
    if node.type in CODE_TYPES:
        return Classified(_first_match(wordings.FROM_RUNNER, [error.message]) or "own")
    if node.kind not in ("call", "trigger"):
        return Classified("own")
    messages = error.messages
    code = _code_in_fields(error.value) or _code_in_words(messages)
    kind = error_of_code(code)
    is_model = "n8n-nodes-langchain." in node.type
    if is_model and code is None:
        code = providers.status_in(error.message, error.value["cause"]["name"].text)
        kind = error_of_code(code) if code else providers.refusal_without_status(error.message) or kind
    # Without a status, another node's message may be a database's that quotes customers' data.
    if (code or is_model) and (
        refusal := providers.refusal_in([*messages, error.description, *error.answer])
    ):
        return Classified(refusal, code)
    if code in wordings.LIMIT_STATUSES:
        said = " ".join([*messages, error.description, *error.answer])
        if wordings.SHORT_LIMIT.search(said):
            return Classified("rate_limit", code)
        if code == "402" or wordings.QUOTA.search(said):
            return Classified("quota", code)
        if code == "403" and wordings.RATE_LIMIT.search(said):
            return Classified("rate_limit", code)
    if kind == "own":
        kind = _first_match(wordings.FROM_ANY_STATUS, [*messages, error.description]) or kind
    if kind == "own" and code is None:
        kind = _first_match(wordings.WITHOUT_STATUS, messages) or kind
    return Classified(kind, code)


def is_timeout(error: StoredError) -> bool:
    return bool(wordings.EXECUTION_TIMEOUT.search(error.message))


def is_stop(error: StoredError) -> bool:
    """A person stopped the execution, or n8n shut down."""
    return bool(wordings.STOPPED.search(error.message))


def digest_of(error: StoredError, classified: Classified) -> str:
    """16 bits, of the wording without its particulars: too few to hold a text, or to confirm a guess."""
    wording = ""
    if classified.kind == "own":
        # For a status n8n's message is always the same, and the service's own words are the description.
        text = error.description if classified.code else error.message
        wording = " ".join(_PARTICULARS.sub(" ", text[:300]).split())
    summary = f"{classified.kind} {classified.code} {wording}"
    return hashlib.blake2s(summary.encode(errors="replace"), digest_size=2).hexdigest()


def requested_host(error: StoredError) -> str | None:
    request = error.value["context"]["request"]
    return host_of(request["uri"].text) or host_of(request["url"].text) or host_of(request["baseURL"].text)


def category_of(error: StoredError, failed_node: Node | None, *, started: bool) -> ErrorCategory:
    """`failed_node` is the node that raised the error, which may be a node of a sub-workflow."""
    if failed_node is not None and failed_node.kind == "call" and classify(error, failed_node).code:
        return "node"
    if (failed_node is None or failed_node.kind == "subworkflow") and lacks_a_type(error.message):
        return "missing_node"
    patterns = wordings.FROM_N8N
    # A database node has a pool of its own, with the same messages, and code can throw any text.
    if failed_node is None or not (
        failed_node.type in CODE_TYPES or _DATABASE_NODES.search(failed_node.type)
    ):
        patterns += wordings.FROM_OWN_DATABASE
    if category := _first_match(patterns, [error.message]):
        return category
    if failed_node is not None:
        return "node"
    name = error.value["name"].text
    if not started and (name == "ReplyError" or wordings.FROM_REDIS.search(error.message)):
        return "enqueue"
    return "database" if name == "QueryFailedError" else "other"


def _first_match(table: wordings.Table[wordings.Meaning], texts: list[str]) -> wordings.Meaning | None:
    return next((meaning for meaning, pattern in table if any(map(pattern.search, texts))), None)


def _code_in_fields(error: Value) -> str | None:
    """An HTTP status or a known network error, from the error's fields or those of its cause."""
    for holder in (error, error["cause"], error["errorResponse"], error["cause"]["cause"]):
        for name in ("httpCode", "statusCode", "status", "code"):
            field = holder[name]
            text = field.text if field.number is None else f"{field.number:.0f}"
            if text in wordings.NETWORK_CODES:
                return wordings.NETWORK_CODES[text]
            if re.fullmatch("[345][0-9][0-9]", text):
                return text
    return None


def _code_in_words(messages: list[str]) -> str | None:
    """AI nodes rewrap an error without its fields, and continue-on-error keeps only the message."""
    for message in messages:
        if status := wordings.LEADING_STATUS.match(message):
            return status[1]
    for message in messages:
        if network := wordings.LEADING_NETWORK_CODE.match(message):
            return wordings.NETWORK_CODES[network[1]]
    return _first_match(wordings.CODES, messages)
