"""How a receiver answered, in words that hold no part of its URL and none of its own text."""

import logging
import re
import time
from contextlib import suppress
from dataclasses import dataclass, replace
from email.utils import parsedate_to_datetime
from http.client import responses

from n8n_vitals import steady_time
from n8n_vitals.model.snapshot import ReceiverHealth

log = logging.getLogger(__name__)

MAX_RETRY_AFTER_SECONDS = 3600.0
TOO_LONG = (400, 413, 414, 422)
"""Services answer a text that is past their limit with one of these."""


@dataclass(frozen=True, slots=True)
class Answer:
    problem: str | None = None
    """None when it accepted the request. Otherwise a clause that follows the receiver's name."""
    status: int | None = None
    retry_after_seconds: float = 0.0
    reached_some: bool = False
    """The URL names several targets, and not all of them failed."""

    @property
    def blames_message(self) -> bool:
        """It may well accept another one."""
        return self.status in (*TOO_LONG, 404, 409, 410)


def refusal(status: int, retry_after: str = "") -> Answer:
    problem = f"answered {status} {responses.get(status, '')}".strip()
    return Answer(problem, status, min(_seconds(retry_after.strip()), MAX_RETRY_AFTER_SECONDS))


def no_answer(error: BaseException) -> Answer:
    """The error's own text quotes the URL. Each library wraps the cause in errors of its own."""
    names, cause = type(error).__name__, error.__context__
    while cause:
        names, cause = f"{names} {type(cause).__name__}", cause.__context__
    for mark, problem in (
        ("SSLCert", "has a TLS certificate that is not trusted"),
        ("SSL", "did not agree on TLS"),
        ("gaierror", "has a host name that was not found"),
        ("ConnectionRefused", "refused the connection"),
        ("Timeout", "did not answer in time"),
    ):
        if mark in names:
            return Answer(problem)
    return Answer("gave no answer")


def health_after(health: ReceiverHealth, answer: Answer) -> ReceiverHealth:
    """The log gets a line when a receiver begins to fail, and one when it works again."""
    if answer.problem and not health.problem:
        log.warning("%s %s; trying again. Check %s", health.name, answer.problem, health.setting)
    elif health.problem and not answer.problem:
        log.info("%s works again", health.name)
    since = (health.failing_since or steady_time.now()) if answer.problem else None
    return replace(health, problem=answer.problem, failing_since=since, sent=health.sent + (since is None))


def _seconds(retry_after: str) -> float:
    if re.fullmatch(r"[0-9]+(\.[0-9]+)?", retry_after):
        return float(retry_after)
    with suppress(ValueError):
        return max(0.0, parsedate_to_datetime(retry_after).timestamp() - time.time())
    return 0.0
