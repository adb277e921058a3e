"""What we were told about the n8n deployment: its settings without the secrets, and the operator's policy.

This is all that the diagnosis knows of the settings. It is stored in recordings.
"""

import unicodedata
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from datetime import datetime
from typing import Literal
from zoneinfo import ZoneInfo

from n8n_vitals.model.redis_server import RedisServer
from n8n_vitals.model.schedules import Deadline

Origin = Literal["observed", "configured", "assumed"]
CallerPolicy = Literal["any", "none", "workflowsFromAList", "workflowsFromSameOwner"]


@dataclass(frozen=True, slots=True)
class Figure:
    """A number about n8n's configuration, and how we know it."""

    value: int
    origin: Origin = "assumed"


@dataclass(frozen=True, slots=True)
class BacklogWindow:
    """A weekly stretch of time in which a backlog is expected."""

    days: tuple[int, ...]
    """The days on which it starts; Monday is 0."""
    start_minute: int
    end_minute: int
    """Not after `start_minute` for a window that runs past midnight."""
    timezone: str = "UTC"
    workflows: tuple[str, ...] = ()
    """Ids or names. Empty: any workflow."""

    def contains(self, at: float) -> bool:
        local = datetime.fromtimestamp(at, ZoneInfo(self.timezone))
        minute, day = local.hour * 60 + local.minute, local.weekday()
        if self.start_minute < self.end_minute:
            return day in self.days and self.start_minute <= minute < self.end_minute
        if minute >= self.start_minute:
            return day in self.days
        return minute < self.end_minute and (day - 1) % 7 in self.days


@dataclass(frozen=True, slots=True)
class Mute:
    finding: str
    subject: str | None = None
    """Matches any one value of the finding's subject: a workflow's id or name, a host, a node, a user."""
    reason: str = ""
    until: float | None = None
    since: float | None = None
    """When a silence was set. The policy file's mutes have none."""


@dataclass(frozen=True, slots=True)
class SeverityRule:
    """The severity of the trouble of one workflow, or of those with a tag."""

    severity: Literal["critical", "warning", "info"]
    workflow: str | None = None
    """An id or a name."""
    tags: tuple[str, ...] = ()

    def names(self, id_or_name: str) -> bool:
        return self.workflow is not None and _plain(self.workflow) == _plain(id_or_name)


@dataclass(frozen=True, slots=True)
class MinItems:
    """The fewest items that a node must put out."""

    workflow: str
    """An id or a name."""
    node: str
    items: int
    every_seconds: float | None = None
    """They may be spread over the runs of this time. None: each successful run must have them."""

    def names_node(self, name: str) -> bool:
        return _plain(self.node) == _plain(name)


def _plain(name: str) -> str:
    """A name that was copied from a page can have other spaces and accents that look the same."""
    return " ".join(unicodedata.normalize("NFKC", name).split())


def has_tag(tags: tuple[str, ...] | None, tag: str) -> bool:
    return _plain(tag).casefold() in (_plain(own).casefold() for own in tags or ())


@dataclass(frozen=True, slots=True)
class HostLimit:
    concurrent_calls: int | None = None
    calls_per_second: float | None = None


@dataclass(frozen=True, slots=True)
class ModelPrice:
    """Of a million tokens, in the operator's currency."""

    input: float = 0.0
    output: float = 0.0


RETENTION_LIMITS = {
    "age": "EXECUTIONS_DATA_MAX_AGE",
    "count": "EXECUTIONS_DATA_PRUNE_MAX_COUNT",
    "delete": "EXECUTIONS_DATA_HARD_DELETE_BUFFER",
}
"""The variable that limits each step of pruning."""


@dataclass(frozen=True, slots=True)
class Retention:
    """n8n's pruning settings. Main applies them, and its environment may differ from ours."""

    prune: bool = True
    max_age_hours: int = 336
    max_count: int = 10_000
    hard_delete_buffer_hours: int = 1
    soft_delete_interval_minutes: int = 60
    hard_delete_interval_minutes: int = 15
    origin: Origin = "assumed"
    """`configured` if any of them was set. That says nothing of a single limit: see `origin_of`."""
    given: tuple[str, ...] = ()
    """Which of RETENTION_LIMITS were set."""

    def limit(self, step: str) -> int:
        limits = {"age": self.max_age_hours, "count": self.max_count, "delete": self.hard_delete_buffer_hours}
        return limits[step]

    def origin_of(self, step: str) -> Origin:
        is_known = RETENTION_LIMITS[step] in self.given or self.limit(step) != Retention().limit(step)
        return "configured" if is_known else "assumed"


@dataclass(frozen=True, slots=True)
class Deployment:
    mode: Literal["queue", "regular"] = "queue"
    sources: tuple[str, ...] = ("redis", "postgres")
    """The sources that are watched."""
    database_type: Literal["postgres", "sqlite"] = "postgres"
    """Also the name of its source. SQLite has no server: no sessions, pools, connection limits or vacuum."""
    database: str = "n8n"
    """The database's name, or the path of the SQLite file."""
    schema: str = "public"
    table_prefix: str = ""
    queue_prefix: str = "bull"
    redis_db: int = 0
    redis_server: RedisServer = field(default_factory=RedisServer)
    editor_url: str | None = None
    """Base URL of n8n's editor, without credentials."""

    pool_size: Figure = Figure(2)
    pool_size_by_role: dict[str, int] = field(default_factory=dict)
    """For `main`, `webhook` or `worker`, where it differs from `pool_size`."""
    concurrency: Figure = Figure(10)
    """Of one worker; in regular mode, of the one process, where -1 means no limit."""
    concurrency_from_limit: bool = False
    """N8N_CONCURRENCY_PRODUCTION_LIMIT is set, so `--concurrency` has no effect."""
    lock_duration_seconds: float = 60.0
    lock_renew_seconds: float = 10.0
    execution_timeout_seconds: int | None = None
    runner_concurrency: Figure = Figure(10)
    """The tasks that one task runner takes at once."""
    runners_external: bool = False
    """N8N_RUNNERS_MODE is `external`: the runners are containers with variables of their own."""
    runners_enabled: bool = False
    """N8N_RUNNERS_ENABLED, which only 1.x reads: 2.x always has runners."""
    saves_successes: bool = True
    caller_policy: CallerPolicy = "workflowsFromSameOwner"
    """Who may call a workflow that has no such setting of its own."""
    retention: Retention = Retention()
    data_tables_cap_bytes: int | None = None
    """None: n8n's default, which depends on its release."""
    given: tuple[str, ...] = ()
    """Which of n8n's variables were set, among those whose value alone does not show it."""
    timezone: str = "America/New_York"
    timezone_origin: Origin = "assumed"
    heap_limit_by_role: dict[str, int] = field(default_factory=dict)
    memory_limit_by_role: dict[str, int] = field(default_factory=dict)
    """Both in bytes, for the roles whose limit we were told."""

    interval_seconds: float = 5.0
    read_payloads: bool = True
    disk_bytes: int | None = None
    min_workers: int = 1
    max_workers: int | None = None
    connection_headroom: int = 10
    max_wait_seconds: float = 120.0
    max_wait_by_workflow: dict[str, float] = field(default_factory=dict)
    """By workflow id or name."""
    backlog_windows: tuple[BacklogWindow, ...] = ()
    mutes: tuple[Mute, ...] = ()
    host_limits: dict[str, HostLimit] = field(default_factory=dict)
    model_prices: dict[str, ModelPrice] = field(default_factory=dict)
    deadlines: tuple[Deadline, ...] = ()
    min_items: tuple[MinItems, ...] = ()
    severity_rules: tuple[SeverityRule, ...] = ()

    def wait_limit_seconds(self, workflow_id: str | None, name: str | None) -> float:
        limits = self.max_wait_by_workflow
        return limits.get(workflow_id or "", limits.get(name or "", self.max_wait_seconds))

    def severity_rule(self, workflow_id: str, name: str, tags: tuple[str, ...] | None) -> SeverityRule | None:
        """The rule for its id, or else for its name, or else the highest of those for its tags."""
        rules = self.severity_rules
        tagged = [rule for rule in rules if any(has_tag(tags, tag) for tag in rule.tags)]
        fitting = (
            *(rule for key in (workflow_id, name) for rule in rules if rule.names(key)),
            *(rule for level in ("critical", "warning", "info") for rule in tagged if rule.severity == level),
        )
        return fitting[0] if fitting else None

    def min_items_by_workflow(self, names: Iterable[tuple[str, str]]) -> dict[str, list[MinItems]]:
        """By id, for those of these pairs of an id and a name that have rules."""
        rules = defaultdict(list)
        for rule in self.min_items:
            rules[_plain(rule.workflow)].append(rule)
        return {
            key: own
            for key, name in (names if rules else ())
            if (own := [rule for text in sorted({key, _plain(name)}) for rule in rules.get(text, ())])
        }

    def expects_backlog(self, at: float, workflow_id: str | None, name: str | None) -> bool:
        return any(
            window.contains(at) and (not window.workflows or {workflow_id, name} & set(window.workflows))
            for window in self.backlog_windows
        )
