"""Sets and ends silences, from a finding's card and through /api/v1/silences. access.py says who may."""

import logging
import secrets
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from flask import Blueprint, abort, jsonify, redirect, request, url_for
from werkzeug import Response

from n8n_vitals.model.catalogue import FINDING_TITLES
from n8n_vitals.model.report import Finding
from n8n_vitals.model.silences import Silence, Silences
from n8n_vitals.model.times import parse_duration, parse_time
from n8n_vitals.outputs.event_log import printable
from n8n_vitals.outputs.status import iso
from n8n_vitals_dashboard.context import source

log = logging.getLogger(__name__)

routes = Blueprint("silences", __name__)

MAX_ACTIVE = 100
MAX_DAYS = 90
MAX_LENGTHS = {"finding": 100, "subject": 500, "reason": 200, "duration": 20, "until": 40}
"""Every field that a request may have, and its most characters."""


@routes.app_template_global("active_silences")
def active() -> tuple[Silence, ...]:
    silences = source().silences
    return silences.active(source().now()) if silences else ()


@routes.app_template_global()
def silence_of(finding: Finding) -> Silence | None:
    """The one that lasts longest. The finding itself is marked as muted from the next tick on."""
    return next((silence for silence in reversed(active()) if silence.covers(finding)), None)


@routes.get("/api/v1/silences")
def listing() -> Response:
    return jsonify(silences=[_as_json(silence) for silence in active()])


@routes.post("/api/v1/silences")
def add_by_api() -> tuple[Response, int]:
    fields = request.get_json(silent=True)
    if not isinstance(fields, dict):
        abort(400, "Send a JSON object with finding, reason, and either duration or until.")
    return jsonify(_as_json(_add(fields))), 201


@routes.post("/api/v1/silences/<silence_id>/end")
def end_by_api(silence_id: str) -> Response:
    ended = _end(silence_id)
    if ended is None:
        abort(404, "No silence with that id is in force.")
    return jsonify(_as_json(ended) | {"until": iso(source().now())})


@routes.post("/silences")
def add() -> Response:
    _add({name: text for name, text in request.form.items() if name != "csrf_token"})
    return redirect(url_for("now.page"), 303)


@routes.post("/silences/<silence_id>/end")
def end(silence_id: str) -> Response:
    _end(silence_id)
    return redirect(url_for("now.page"), 303)


def _as_json(silence: Silence) -> dict[str, str | None]:
    names = {"id": silence.id, "finding": silence.finding, "subject": silence.subject}
    return names | {
        "reason": silence.reason,
        "created_at": iso(silence.created_at),
        "until": iso(silence.until),
    }


def _add(fields: Mapping[str, Any]) -> Silence:
    with _changing() as silences:
        silence = _parse(fields, source().now())
        others = [old for old in active() if (old.finding, old.subject) != (silence.finding, silence.subject)]
        if len(others) >= MAX_ACTIVE:
            abort(409, f"There are already {MAX_ACTIVE} silences. End one first.")
        silences.add(silence)
    log.info("Silenced %s until %s: %s", silence.finding, iso(silence.until), printable(silence.reason))
    return silence


def _end(silence_id: str) -> Silence | None:
    with _changing() as silences:
        found = next((silence for silence in active() if silence.id == silence_id), None)
        if found:
            silences.end(silence_id)
            log.info("The silence of %s was ended early", found.finding)
    return found


@contextmanager
def _changing() -> Iterator[Silences]:
    silences = source().silences
    if silences is None:
        abort(403, "This is a recording, so nothing in it can be silenced.")
    try:
        yield silences
    except OSError as error:
        abort(503, f"Nothing was changed, because the history cannot be written: {error.strerror}.")


def _parse(fields: Mapping[str, Any], now: float) -> Silence:
    given: dict[str, str] = {}
    for name, value in fields.items():
        if name not in MAX_LENGTHS:
            abort(400, f"The fields of a silence are {', '.join(MAX_LENGTHS)}.")
        if value is not None and not (isinstance(value, str) and len(value) <= MAX_LENGTHS[name]):
            abort(400, f"{name} should be text of at most {MAX_LENGTHS[name]} characters.")
        if value and value.strip():
            # JSON can spell half of a character, which could not be written again.
            given[name] = value.encode(errors="replace").decode()
    if given.get("finding") not in FINDING_TITLES:
        abort(400, "finding should be the id of a finding, such as vacuum_behind.")
    if "reason" not in given:
        abort(400, "Give a reason, so that others know why the finding is silenced.")
    reason = " ".join(given["reason"].split())
    return Silence(
        secrets.token_hex(6), given["finding"], given.get("subject"), reason, now, _expiry(given, now)
    )


def _expiry(given: Mapping[str, str], now: float) -> float:
    if ("duration" in given) == ("until" in given):
        abort(400, "Give either duration, such as 4h, or until, such as 2027-01-31T18:00Z.")
    until = (
        parse_time(given["until"], now)
        if "until" in given
        else now + (parse_duration(given["duration"]) or 0)
    )
    if until is None or not now < until <= now + MAX_DAYS * 86400:
        abort(
            400,
            f"A silence should end within the next {MAX_DAYS} days. Give a duration such as 30m, 4h or 7d.",
        )
    return until
