"""What a request is about: the source, the moment looked at, and the stretch of time before it."""

import math
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any

from flask import abort, current_app, g, request, url_for

from n8n_vitals.model.data_source import DataSource
from n8n_vitals.model.deployment import Deployment
from n8n_vitals.model.report import Report
from n8n_vitals.model.snapshot import Snapshot
from n8n_vitals.outputs.status import iso

RANGES = {"15m": 900, "1h": 3600, "6h": 6 * 3600, "24h": 86400, "7d": 7 * 86400, "14d": 14 * 86400}
SHORTEST_SECONDS = 60


def source() -> DataSource:
    found: DataSource = current_app.extensions["source"]
    return found


def stale_after_seconds(deployment: Deployment) -> float:
    return max(30.0, 3 * deployment.interval_seconds)


@dataclass(frozen=True, slots=True)
class Moment:
    snapshot: Snapshot
    range: str
    start: float
    """Of the range, or of history where that is shorter."""
    end: float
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
        return self.end - RANGES[self.range] < self.history_start

    @property
    def age_seconds(self) -> float:
        return max(0.0, self.end - self.report.sampled_at)

    @property
    def is_stale(self) -> bool:
        return self.is_live and self.age_seconds > stale_after_seconds(self.deployment)


def look(default_range: str = "1h", then: Snapshot | None = None) -> Moment:
    """The moment that `?at=` and `?range=` ask for. The frame of the page is drawn from it too."""
    name = request.args.get("range", default_range)
    if name not in RANGES:
        abort(400, f"range should be one of {', '.join(RANGES)}.")
    if then is None and "at" in request.args:
        then = source().history.at(_parse_time(request.args["at"]))
        if then is None:
            abort(404, "History holds no report from that time.")
    end = then.report.sampled_at if then else source().now()
    first, _ = source().history.span() or (end, end)
    start = min(max(end - RANGES[name], first), end - SHORTEST_SECONDS)
    moment = g.moment = Moment(then or source().latest().snapshot, name, start, end, then is not None, first)
    return moment


def _parse_time(text: str) -> float:
    try:
        at = datetime.fromisoformat(text)
        return at.replace(tzinfo=at.tzinfo or UTC).timestamp()
    except (ValueError, OverflowError):
        abort(400, "at should be a time such as 2026-03-01T03:15:00Z.")


def at_parameter(at: float) -> str:
    """Rounded up, since `?at=` finds the last report at or before it."""
    return iso(math.ceil(at))


def link(endpoint: str, **values: Any) -> str:
    """To another page, at the same moment and over the same range. A value of None drops a parameter."""
    moment: Moment | None = g.get("moment")
    kept: dict[str, Any] = {}
    if moment and moment.is_past:
        kept["at"] = at_parameter(moment.end)
    if request.args.get("range") in RANGES:
        kept["range"] = request.args["range"]
    return url_for(endpoint, **kept | values)


def here(**changes: Any) -> str:
    """To this page, with some parameters changed."""
    names = ("at", "range", "q", "sort")
    kept: dict[str, Any] = {name: request.args[name] for name in names if name in request.args}
    return url_for(request.endpoint or "now.page", **kept | (request.view_args or {}) | changes)
