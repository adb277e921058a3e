"""Which collectors and sources work, and whether we see enough to call anything healthy."""

from n8n_vitals.diagnosis.readings.view import View
from n8n_vitals.model.report import CollectorState, SourceState

ESSENTIAL = {
    "redis": ("queue",),
    "postgres": ("sessions", "executions"),
    "sqlite": ("executions",),
    "n8n": ("probes",),
    "pgbouncer": ("pooler",),
}
"""The collectors without which a source tells us too little."""

NAMES = {
    "redis": "Redis",
    "postgres": "PostgreSQL",
    "sqlite": "SQLite",
    "n8n": "n8n",
    "pgbouncer": "PgBouncer",
}

SERVER_ANSWERED = ("locked", "slow", "full")
"""Failures that, on the second connection, are n8n's trouble rather than a source that is down."""


def collector_states(view: View) -> dict[str, CollectorState]:
    states = {}
    for name in view.window.collectors():
        last, success = view.window.samples(name)[-1], view.window.last_success(name)
        # The backfill ends when it has read everything.
        late = last.failure is None and name != "backfill" and not view.window.is_fresh(last, view.now)
        error = last.failure.message if last.failure else None
        if late:
            error = f"No answer for {view.now - last.at:.0f} s"
        states[name] = CollectorState(
            source=last.source,
            up=not error,
            duration_seconds=last.duration_seconds,
            last_success_at=success.at if success else None,
            error=error,
            gaps=last.gaps,
        )
    return states


def source_states(view: View, collectors: dict[str, CollectorState]) -> dict[str, SourceState]:
    states = {}
    for source in view.deployment.sources:
        first, *others = ESSENTIAL[source]
        if first not in collectors:
            states[source] = SourceState(up=False, error=f"{NAMES[source]} has not answered yet")
            continue
        own = [collectors[name] for name in (first, *others) if name in collectors]
        excused = all(f.kind in SERVER_ANSWERED for name in others for f in view.failures(name)[:1])
        hung = any(
            not collectors[name].up and not view.failures(name) for name in others if name in collectors
        )
        successes = [state.last_success_at for state in own]
        states[source] = SourceState(
            up=collectors[first].up and excused and not hung,
            duration_seconds=sum(state.duration_seconds or 0.0 for state in own),
            last_success_at=successes[0] if excused else min(successes, key=lambda at: at or 0.0),
            error=next((state.error for state in own if state.error), None),
        )
    return states


def answered(view: View) -> set[str]:
    return {source for source, (first, *_) in ESSENTIAL.items() if view.window.last_success(first)}


def blindness(view: View, collectors: dict[str, CollectorState]) -> str | None:
    """Why we cannot vouch for n8n, if we cannot. The optional sources only add evidence."""
    for source in ("redis", "postgres", "sqlite"):
        for name in ESSENTIAL[source] if source in view.deployment.sources else ():
            if name not in collectors:
                return f"Waiting for the first reading from {NAMES[source]}"
            if not collectors[name].up:
                return collectors[name].error
    return None
