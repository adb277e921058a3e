"""What a request is about: the source, the moment looked at, and the stretch of time before it."""

import math
from dataclasses import dataclass
from datetime import UTC, tzinfo
from typing import Any, NoReturn
from urllib.parse import urlencode
from zoneinfo import ZoneInfo

from flask import abort, current_app, g, redirect, request, url_for

from n8n_vitals.model.data_source import DataSource
from n8n_vitals.model.deployment import Deployment
from n8n_vitals.model.report import Report
from n8n_vitals.model.snapshot import Snapshot
from n8n_vitals.model.times import TimeError, parse_duration, parse_time, read_time
from n8n_vitals.outputs.status import iso

RANGES = {"15m": 900, "1h": 3600, "6h": 6 * 3600, "24h": 86400, "7d": 7 * 86400, "14d": 14 * 86400}
"""The ranges that have a button. Any other length may be typed, or selected in a chart."""
SHORTEST_SECONDS = 60
LONGEST_DAYS = 366


def source() -> DataSource:
    found: DataSource = current_app.extensions["source"]
    return found


def stale_after_seconds(deployment: Deployment) -> float:
    return max(30.0, 3 * deployment.interval_seconds)


@dataclass(frozen=True, slots=True)
class Moment:
    snapshot: Snapshot
    range: str
    """As it was asked for, such as `6h`."""
    range_seconds: float
    start: float
    """Of the range, or of history where that is shorter."""
    end: float
    """In the past, the time of the report: every figure of a page is as it was then."""
    until: float
    """Where charts end. History is thinned with age, so the time asked for may be later than its report."""
    is_past: bool
    history_start: float

    @property
    def report(self) -> Report:
        return self.snapshot.report

    @property
    def deployment(self) -> Deployment:
        return self.snapshot.deployment

    @property
    def is_live(self) -> bool:
        return not self.is_past and not source().is_replay

    @property
    def is_cut_short(self) -> bool:
        return self.until - self.range_seconds < self.history_start

    @property
    def age_seconds(self) -> float:
        return max(0.0, self.end - self.report.sampled_at)

    @property
    def is_stale(self) -> bool:
        return self.is_live and self.age_seconds > stale_after_seconds(self.deployment)


def look(default_range: str = "1h", then: Snapshot | None = None, *, reaches_back: bool = False) -> Moment:
    """The moment that `?at=` and `?range=` ask for. The frame of the page is drawn from it too.

    A page that `reaches_back` also shows the runs that n8n had stored before n8n-vitals first started.
    """
    name, seconds, asked = _asked(default_range, has_own_time=then is not None)
    until = then.report.sampled_at if then else source().now()
    if asked is not None:
        then, until = _stored_at(asked), min(asked, until)
    if "zone" in request.args:
        # The address then means the same to anyone, in any zone and at any later time.
        abort(redirect(here(at=None if asked is None else at_parameter(until), zone=None)))
    end = then.report.sampled_at if then else until
    first, _ = source().history.span() or (end, end)
    if reaches_back:
        first = min(first, source().history.run_log.begins_at() or first)
    start = min(max(until - seconds, first), end - SHORTEST_SECONDS)
    snapshot = then or source().latest().snapshot
    moment = g.moment = Moment(snapshot, name, seconds, start, end, max(end, until), then is not None, first)
    return moment


def _asked(default_range: str, *, has_own_time: bool) -> tuple[str, float, float | None]:
    """The range as it was typed and in seconds, and the time unless that is the present."""
    problems, at = {}, None
    text = request.args.get("at", "").strip()
    if not has_own_time and text.lower() not in ("", "now"):
        try:
            at = read_time(text, source().now(), _zone())
        except TimeError as error:
            problems["at"] = str(error)
    name = request.args.get("range", "").strip() or default_range
    seconds = parse_duration(name) or 0.0
    if not 0 < seconds <= LONGEST_DAYS * 86400:
        problems["range"] = f"Write a length of time such as 45m, 6h or 7d. The longest is {LONGEST_DAYS}d."
    if problems:
        _refuse(400, problems)
    return name, seconds, at


def _zone() -> tzinfo:
    """The viewer's, which the form sends along."""
    name = request.args.get("zone")
    try:
        return ZoneInfo(name) if name else UTC
    except (LookupError, ValueError, OSError):
        raise TimeError("n8n-vitals does not know this time zone. Check the one of your computer.") from None


def _refuse(code: int, problems: dict[str, str]) -> NoReturn:
    """The error page shows the form again, with each problem at its field."""
    g.time_problems = problems
    abort(code, " ".join(f"{name}: {problem}" for name, problem in problems.items()))


def _stored_at(at: float) -> Snapshot:
    then = source().history.at(at)
    if then is None:
        problem, span = "History holds no report from that time.", source().history.span()
        if span and span[0] <= at <= span[1]:
            problem += " n8n-vitals was probably not running then."
        else:
            g.history_span = span
        _refuse(404, {"at": problem})
    return then


def at_parameter(at: float) -> str:
    """Rounded up, since `?at=` finds the last report at or before it."""
    return iso(math.ceil(at))


def chosen_time() -> dict[str, str]:
    """The `at` and `range` that the viewer has chosen, also on a page that does not depend on them."""
    if "time_problems" in g:
        return {}
    kept, now = {}, source().now()
    if (at := parse_time(request.args.get("at", ""), now)) is not None and at > 0:
        kept["at"] = at_parameter(min(at, now))
    if name := request.args.get("range", "").strip():
        kept["range"] = name
    return kept


def link(endpoint: str, **values: Any) -> str:
    """To another page, at the same moment and over the same range. A value of None drops a parameter."""
    moment: Moment | None = g.get("moment")
    if moment is None:
        return url_for(endpoint, **{**chosen_time(), **values})
    kept: dict[str, Any] = {}
    if moment.is_past:
        kept["at"] = at_parameter(moment.until)
    if request.args.get("range"):
        kept["range"] = moment.range
    return url_for(endpoint, **kept | values)


def here(**changes: Any) -> str:
    """To the first page of this page's list, with some parameters changed. None drops a parameter."""
    kept: dict[str, Any] = {name: text for name, text in request.args.items() if name != "page"}
    query = urlencode(
        {name: value for name, value in (kept | changes).items() if value is not None}, safe=":"
    )
    path = url_for(request.endpoint or "now.page", **(request.view_args or {}))
    return f"{path}?{query}" if query else path


def shifted(moment: Moment, direction: int) -> str | None:
    """The `at` of the range before or after this one. None is the present."""
    first_report_at, _ = source().history.span() or (moment.history_start, 0)
    at = max(moment.until + direction * moment.range_seconds, first_report_at + SHORTEST_SECONDS)
    return at_parameter(at) if at < source().now() else None
