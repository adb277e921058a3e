"""The description of a simulated deployment: its workflows, the services that they call, and its fleet."""

import math
from dataclasses import dataclass, replace

from n8n_vitals.model.deployment import BacklogWindow, Deployment, Figure

HOUR, DAY, WEEK = 3600.0, 86_400.0, 604_800.0
MONDAY = 1_798_416_000.0
"""A Monday, 00:00 UTC."""

OUTLIER_FACTORS = (2.0, 8.0)
LONGEST_NODE_SECONDS = 1200.0


@dataclass(frozen=True)
class Node:
    """With a host it calls a service. Without, it computes: in the event loop if it `blocks`."""

    name: str
    seconds: float
    """The mean for one item, outliers aside."""
    host: str | None = None
    sigma: float = 0.1
    """Of the logarithm of its time."""
    outlier_ratio: float = 0.0
    error_ratio: float = 0.0
    """How often it fails on a normal day."""
    blocks: bool = False
    tries: int = 1
    pause_seconds: float = 1.0
    continues: bool = False
    triggers: str | None = None
    """The id of the workflow whose webhook it calls."""
    calls: float = 1.0
    """To that webhook, in an average run."""
    url_readable: bool = True
    """An expression that builds the URL hides both the host and the webhook."""
    gets_default_answer: bool = True
    """A webhook with an answer of its own does not show its caller that a workflow has started."""
    timeout_seconds: float | None = None
    """For one item."""

    @property
    def visible_host(self):
        return self.host if self.url_readable else None

    @property
    def type(self):
        return "n8n-nodes-base." + ("httpRequest" if self.host else "set" if self.blocks else "code")

    @property
    def mean_seconds(self):
        return self.seconds * (1 + self.outlier_ratio * (sum(OUTLIER_FACTORS) / 2 - 1))

    def draw_seconds(self, random, items):
        seconds = self.seconds * items * math.exp(random.gauss(-(self.sigma**2) / 2, self.sigma))
        if self.outlier_ratio and random.random() < self.outlier_ratio:
            seconds *= random.uniform(*OUTLIER_FACTORS)
        return min(seconds, max(LONGEST_NODE_SECONDS, 3 * self.seconds))


@dataclass(frozen=True)
class Workflow:
    id: str
    per_second: float
    """At the week's peak. For a scheduled workflow, see `scheduled`."""
    nodes: tuple[Node, ...]
    saves_successes: bool = True
    caller_waits: bool = False
    most_items: int = 1
    period_seconds: float | None = None
    phase_seconds: float = 0.0
    batch: int = 1
    """Runs that start together each period."""
    version: int = 1

    @property
    def name(self):
        return f"Workflow {self.id}"

    @property
    def mode(self):
        return "trigger" if self.period_seconds and self.batch == 1 else "webhook"

    @property
    def mean_seconds(self):
        return sum(node.mean_seconds for node in self.nodes) * (1 + self.most_items) / 2

    def seconds_at(self, host):
        return sum(node.mean_seconds for node in self.nodes if node.host == host) * (1 + self.most_items) / 2

    def draw_items(self, random):
        return 1 if self.most_items == 1 else random.randint(1, self.most_items)

    def scheduled(self, period_seconds, phase_seconds=0.0, batch=1):
        schedule = {"period_seconds": period_seconds, "phase_seconds": phase_seconds, "batch": batch}
        return replace(self, per_second=batch / period_seconds, **schedule)

    def next_due(self, after):
        periods = math.floor((after - MONDAY - self.phase_seconds) / self.period_seconds + 1e-6) + 1
        return MONDAY + self.phase_seconds + periods * self.period_seconds


@dataclass(frozen=True)
class System:
    workflows: tuple[Workflow, ...]
    workers: int = 2
    concurrency: int = 10
    concurrency_told: bool = True
    """`--concurrency` is a flag of the worker, so n8n-vitals often has to find it out."""
    runner_tasks: int | None = None
    """What a worker's task runner takes at once. None: raised to the worker's concurrency."""
    n8n_major: int = 2
    heap_limit_bytes: int | None = None
    """With this, n8n-vitals is given the workers' URLs and their limit."""
    limit: tuple[str, int] | None = None
    """A host, and the calls that it has always served at once."""
    pool_size: int = 2
    round_trip_seconds: float = 0.0007
    night_ratio: float = 1.0
    weekend_ratio: float = 1.0
    """Traffic at 02:00 against 14:00, and at the weekend against a weekday."""
    daily_slowdown: float = 0.0
    """By how much services are slower at 14:00 than at 02:00."""
    stored_seconds: float = 14 * DAY
    """How far back n8n's stored runs reach."""
    max_wait_seconds: float = 120.0
    backlog_windows: tuple[BacklogWindow, ...] = ()

    @property
    def slots(self):
        return self.workers * self.concurrency

    def rhythm(self, at):
        weekend = (at - MONDAY) % WEEK >= 5 * DAY
        return (self.night_ratio + (1 - self.night_ratio) * _daylight(at)) * (
            self.weekend_ratio if weekend else 1.0
        )

    def service_pace(self, at):
        return 1 + self.daily_slowdown * (_daylight(at) - 1) if self.daily_slowdown else 1.0

    def rate(self, at, workflows=None, weight=lambda workflow: 1.0):
        """Runs a second at that time, batches aside."""
        rhythm = self.rhythm(at)
        return sum(
            w.per_second * (1.0 if w.period_seconds else rhythm) * weight(w)
            for w in (self.workflows if workflows is None else workflows)
            if w.batch == 1
        )

    def busy_slots(self, at, workflows=None):
        return self.rate(at, workflows, lambda workflow: workflow.mean_seconds)

    def calls_at_once(self, at, host, workflows=None):
        return self.rate(at, workflows, lambda workflow: workflow.seconds_at(host))

    def with_workflow(self, workflow):
        """In place of the one with its id, or beside the others."""
        return replace(
            self, workflows=tuple(({w.id: w for w in self.workflows} | {workflow.id: workflow}).values())
        )

    def callers(self, host):
        return tuple(w for w in self.workflows if any(node.host == host for node in w.nodes))

    def deployment(self, interval_seconds):
        """What n8n-vitals is told."""
        return Deployment(
            sources=("redis", "postgres", *(["n8n"] if self.heap_limit_bytes else [])),
            heap_limit_by_role={"worker": self.heap_limit_bytes} if self.heap_limit_bytes else {},
            concurrency=Figure(self.concurrency, "configured") if self.concurrency_told else Figure(10),
            pool_size=Figure(self.pool_size, "assumed" if self.pool_size == 2 else "configured"),
            runner_concurrency=Figure(self.runner_tasks or self.concurrency, "configured"),
            interval_seconds=interval_seconds,
            max_wait_seconds=self.max_wait_seconds,
            backlog_windows=self.backlog_windows,
        )


def _daylight(at):
    """1 at 14:00 and 0 at 02:00."""
    return (1 + math.cos(2 * math.pi * ((at - MONDAY) / DAY - 14 / 24))) / 2
