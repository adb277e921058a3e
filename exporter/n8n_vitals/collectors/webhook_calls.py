"""Counts the answers to each trigger's callers, from n8n's webhook and form metrics.

A series has the path that the caller asked for. Anyone can make up such paths, and a real one is a secret.
So a path is only looked up among the workflows' own, and is never kept or passed on.
"""

import re
import time
from collections import Counter
from collections.abc import Iterable, Mapping

from n8n_vitals.collectors.n8n_metrics import samples_named
from n8n_vitals.collectors.payloads.triggers import METHODS, Entrance
from n8n_vitals.model.readings.triggers import WebhookCalls
from n8n_vitals.model.triggers import Trigger

MAX_TRIGGERS = 200
"""In one reading."""
FOLLOWED_SECONDS = 86400.0
"""A workflow's accepted calls are reported only for this long after an error."""
NOT_FOUND = 0
"""In place of a status: 404 from n8n itself, which found no workflow."""

Target = tuple[str, Trigger | None]
"""A workflow's id, and its trigger if that is known."""
Counts = Counter[tuple[Target, int]]
"""By status."""

_SWITCHED_ON = re.compile(r"^# TYPE \S*(?:webhook_request|form_submission)_duration_seconds ", re.MULTILINE)
_COUNTS = ("webhook_request_duration_seconds_count", "form_submission_duration_seconds_count")


class Routes:
    """From the workflows collector to the probes, across threads: whose each path is, or last was."""

    def __init__(self) -> None:
        self._targets: Mapping[tuple[str, str], Target] = {}
        self._workflow_ids: frozenset[str] = frozenset()

    def publish(self, entrances: Mapping[str, Iterable[Entrance]], published: set[str]) -> None:
        """`entrances` has every workflow. Of two with one path, the one that is published has it."""
        targets = {route: target for route, target in self._targets.items() if target[0] in entrances}
        for workflow_id, its_entrances in entrances.items():
            for entrance in its_entrances:
                for route in (
                    (method, entrance.path) for method in entrance.methods or ["POST"] if entrance.path
                ):
                    if workflow_id in published or route not in targets:
                        targets[route] = workflow_id, entrance.trigger
        self._targets, self._workflow_ids = targets, frozenset(entrances)

    def target(self, method: str, path: str, workflow_id: str) -> Target | None:
        """`workflow_id` is the one that n8n found for the call, if it found one."""
        start = path.partition("/")[0] + "/"
        found = self._targets.get((method, path.removesuffix("/"))) or self._targets.get((method, start))
        if not workflow_id or (found and found[0] == workflow_id):
            return found
        return (workflow_id, None) if workflow_id in self._workflow_ids else None


def counts_in(text: str, routes: Routes) -> Counts | None:
    """Since the process started. None if it does not count its calls."""
    if not _SWITCHED_ON.search(text):
        return None
    counts: Counts = Counter()
    for _, sample in samples_named(text, *_COUNTS):
        labels = sample.labels
        method, status = labels.get("method", "POST"), labels.get("status_code", "")
        path, workflow_id = (
            labels.get("webhook_path") or labels.get("form_path", ""),
            labels.get("workflow_id"),
        )
        if workflow_id is None or method not in METHODS or not re.fullmatch("[1-5][0-9][0-9]", status):
            continue
        if target := routes.target(method, path, workflow_id):
            answer = NOT_FOUND if status == "404" and not workflow_id else int(status)
            counts[target, answer] += int(sample.value)
    return counts


class CallReporter:
    """Keeps a reading small: nearly all workflows only ever accept their calls."""

    def __init__(self) -> None:
        self._erred_at: dict[str, float] = {}

    def report(self, increments: Counts) -> tuple[WebhookCalls, ...]:
        now = time.monotonic()
        by_target: dict[Target, dict[int, int]] = {}
        for (target, status), count in increments.items():
            by_target.setdefault(target, {})[status] = count
            if status == NOT_FOUND or status >= 400:
                self._erred_at[target[0]] = now
        self._erred_at = {w: at for w, at in self._erred_at.items() if now - at < FOLLOWED_SECONDS}
        followed = [target for target in by_target if target[0] in self._erred_at]
        followed.sort(key=lambda target: -self._erred_at[target[0]])
        return tuple(_calls(target, by_target[target]) for target in followed[:MAX_TRIGGERS])


def _calls(target: Target, by_status: dict[int, int]) -> WebhookCalls:
    errors = {status: count for status, count in sorted(by_status.items()) if status >= 400}
    not_found = by_status.get(NOT_FOUND, 0)
    return WebhookCalls(
        *target, sum(by_status.values()) - not_found - sum(errors.values()), not_found, errors
    )
