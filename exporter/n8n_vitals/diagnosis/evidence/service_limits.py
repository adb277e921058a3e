"""The knees of the services' curves: where a service serves no more calls, however many it is sent."""

import math

from n8n_vitals.diagnosis.baselines.curves import STRETCH_CALLS, Curve, Stretch
from n8n_vitals.diagnosis.baselines.view import BaselineView
from n8n_vitals.diagnosis.evidence.backlog import Backlog
from n8n_vitals.model.report import ServiceLimit

KEPT_SECONDS = 14 * 86400
MAX_LIMITS = 20
NEAR = 0.15
"""A load within this part of a limit is at that limit."""


def _is_lighter(stretch: Stretch, load: float) -> bool:
    return stretch.load * (1 + 2 * stretch.load_error) < 0.8 * load


def lighter(curve: Curve, now: Stretch, before: float = math.inf) -> Stretch | None:
    light = (s for s in reversed(curve.stretches) if _is_lighter(s, now.load))
    return next((s for s in light if s.calls >= STRETCH_CALLS / 2 and s.since < before), None)


def was_as_slow_for_less(curve: Curve, now: Stretch, known: ServiceLimit | None) -> bool:
    """A service that is slow only because of its limit is quick again well below that limit."""
    load = 0.7 * min(now.load, known.calls_at_once) if known else now.load  # Giving up a limit takes more.
    return any(
        s.rise > now.rise * 2 / 3
        and s.calls >= STRETCH_CALLS
        and s.since < now.since
        and _is_lighter(s, load)
        for s in curve.stretches
    )


def rise_with_load(curve: Curve, now: Stretch, before: float = math.inf) -> tuple[float, float]:
    """How much longer calls take than at a lighter load, as a logarithm, and the error of that."""
    earlier = lighter(curve, now, before)
    if earlier and earlier.is_slow(2):
        return now.rise - earlier.rise, math.hypot(now.chance, earlier.chance)
    return now.rise, now.error


def is_at(limit: ServiceLimit, now: Stretch) -> bool:
    return now.runs >= 5 and abs(now.load / limit.calls_at_once - 1) < NEAR + now.load_error


def is_overrun(curve: Curve, now: Stretch, slow_since: float, backlog: Backlog | None) -> bool | None:
    """Whether it became slow because it is asked for more; None if that is not clear.

    Slow calls overlap more, so overlap says nothing of which came first. But a service that has itself slowed
    is asked for no more, and serves less."""
    earlier = [
        s
        for s in curve.stretches
        if s.since < min(slow_since, now.since) and (not s.is_slow(1.5) or s.rise < now.rise / 3)
    ]
    earlier = earlier or [s for s in curve.stretches[:1] if s.rise < now.rise - 1]
    if not earlier:
        return (backlog is not None and _has_surged(backlog)) or None
    before = max(earlier[-3:], key=lambda stretch: stretch.runs)
    waiting_since = (backlog and backlog.log.waiting_since) or 0.0
    for s in curve.stretches:
        kept_up = s.since < min(waiting_since, now.since) and s.calls >= 3 * STRETCH_CALLS
        if s.rise > now.rise * 2 / 3 and kept_up and s.load < before.load * (1 + NEAR):
            return None  # It was about as slow when it was asked for no more than before.
    error, asked = math.hypot(before.load_error, now.load_error), now.load
    if (
        backlog
        and backlog.turned_over
        and (rates := backlog.rates)
        and rates.departed
        # During a restart few runs finish, and that is not the service's doing.
        and now.since >= backlog.log.fleet_since
        and rates.mean_active >= 0.9 * (backlog.slots or math.inf)
        and backlog.arrivals > rates.departures
    ):
        asked *= backlog.arrivals / rates.departures
        if backlog.usual_seconds and rates.usual_seconds:
            # Its callers may have priority, and then what is left waiting is not for this service.
            undone = backlog.arrivals * backlog.usual_seconds - rates.departures * rates.usual_seconds
            asked = min(asked, now.load + max(0.0, undone))
        error = math.hypot(error, math.sqrt(1 / rates.arrived + rates.chance**2))
        if asked < before.load and now.load < before.load * (1 - NEAR):
            return False
    is_asked_more = asked > before.load * max(1 + NEAR, math.exp(2.2 * error))
    return (is_asked_more and now.load > before.load * (1 - NEAR - error)) or None


def _has_surged(backlog: Backlog) -> bool:
    """For a service that was hardly called before: the load as a whole has at least doubled."""
    rates, usual = backlog.inflow, backlog.log.usual_slots(backlog.at)
    if rates is None or usual is None:
        return False
    return rates.surely_filled(backlog.arrivals, backlog.usual_seconds) > 2 * usual


def measured(service: str, now: Stretch, at: float) -> ServiceLimit:
    return ServiceLimit(service, round(now.load, 2), round(now.requests / now.seconds, 4), at)


def still_true(view: BaselineView, limits: dict[str, ServiceLimit]) -> dict[str, ServiceLimit]:
    """A limit lapses when its service has served more, has slowed at a lighter load, or after two weeks."""
    kept = {}
    for limit in sorted(limits.values(), key=lambda limit: limit.measured_at)[-MAX_LIMITS:]:
        service = view.baselines.services.get(limit.service)
        if service and view.now - limit.measured_at < KEPT_SECONDS:
            now = service.curve.latest
            margin = NEAR + 2 * now.load_error
            changed = now.load > limit.calls_at_once * (1 + margin) or (
                now.is_slow(3)
                and now.calls >= STRETCH_CALLS
                and now.load * (1 + 2 * margin) < limit.calls_at_once
            )
            if not changed:
                kept[limit.service] = limit
    return kept
