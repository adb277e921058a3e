"""What an incident is, and the stage that one plays on."""

import random
import threading
from collections.abc import Callable, Mapping
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field, replace
from typing import Any, Literal, Self

import psycopg

from lab.builders import AI, Json
from lab.deployment import OTHER_PASSWORD, OTHER_USER, Lab
from lab.processes import wait_for
from lab.relay import Relay
from lab.vitals import Vitals

Lever = Literal["add_workers", "raise_pool", "blame_downstream"]
Step = Callable[["Scene"], None]

OTHER_ADDRESS = "127.0.0.50"
MOST_WORKERS = 6  # What a small machine can start.


@dataclass(frozen=True)
class Expectation:
    finding: str | None
    """The leading finding; None if nothing above `info` may appear."""
    bottlenecks: tuple[str, ...] = ()
    """Any one of these is right. Empty: the finding implies none."""
    subject: Mapping[str, str] = field(default_factory=dict)
    never: tuple[Lever, ...] = ()
    """Advice that would make this incident worse."""
    beside: tuple[str, ...] = ()
    """Other findings that are true as well. `backlog_growing` is always allowed."""
    within_seconds: int = 60
    reason: str | None = None
    """The finding's reason, where one is required."""
    evidence: str | None = None
    """The name of a figure that the finding must give, where no reason tells its cases apart."""
    second: str | None = None
    """A finding that must be shown after the leading one."""
    alternatives: tuple["Expectation", ...] = ()
    """Other leading findings that are just as right, each with its reason, subject and bottlenecks."""
    any_alarm: bool = False
    """The evidence may not settle the cause, so every status but `ok` is right."""
    forbidden: tuple[str, ...] = ()
    """Findings that must never appear, except in a form that is named as right."""
    never_ok_after_seconds: int | None = None
    throughout: bool = True
    """The verdict must hold to the end. False where the incident's own course may rightly change it."""
    signal_holds: bool = False
    """The signal never exceeds the workers of before, even as a trial. Fewer may be connected meanwhile."""
    drains: bool = False
    """An autoscaler obeys the signal, and that must work off the backlog."""


@dataclass(frozen=True)
class Incident:
    name: str
    story: str
    expect: Expectation
    cause: Step | None = None
    prepare: Step | None = None
    """Runs before the normal traffic that n8n-vitals learns from."""
    cure: Callable[["Scene", Vitals], None] | None = None
    """Does what n8n-vitals advises."""
    shape: Mapping[str, Any] = field(default_factory=dict)
    """How the fleet differs from the usual."""
    head_start_seconds: int | None = None
    """If set, n8n-vitals starts only this long after the onset."""
    staged: bool = False
    """Days of history are written into n8n's tables, not waited for."""
    workflows: tuple[Json, ...] = ()
    """Those that it needs beside the shop's usual ones."""
    normal_seconds: int = 30
    """How long normal traffic runs before the onset."""
    lasts_seconds: int = 0
    """It is watched for at least this long from the onset, whatever n8n-vitals says."""
    autoscaled: bool = False
    """An autoscaler obeys the scaling signal from the onset."""
    begins_after_cause: bool = False
    """The cause starts a process, and the incident begins only once that is ready."""
    n8n_major: int | None = None
    """Set if it can happen on only one major version of n8n."""

    def applies_to(self, version: str) -> bool:
        return self.n8n_major is None or version.startswith(f"{self.n8n_major}.")

    def on_sqlite(self) -> "Incident":
        # In regular mode n8n's cache is in its own memory, where the lab cannot drop an entry.
        settings = {"N8N_CACHE_MEMORY_TTL": "1000", **self.shape.get("settings", {})}
        return replace(
            self,
            name=f"{self.name.removesuffix('-regular')}-sqlite",
            story=f"The same as `{self.name}`, on SQLite.",
            shape={"regular": True, "sqlite": True, "concurrency": 10, "settings": settings},
        )


def normally(workflow: str, per_second: float) -> Step:
    return lambda scene: scene.traffic.steady(workflow, per_second)


class _Ended(Exception):
    pass


class Scene:
    """One run of an incident. Leaving it undoes what `Lab.settle` does not know about."""

    def __init__(self, lab: Lab, incident: Incident) -> None:
        self.lab = lab
        self.incident = incident
        self.traffic = lab.traffic
        self.downstream = lab.downstream
        self.shape = replace(lab.usual_shape, **incident.shape)
        self.vitals_settings: dict[str, str] = {}
        self.right_workers: tuple[int, int] | None = None
        """The fewest and the most that the signal may end at, if the cause sets them."""
        self.undo = ExitStack()
        self._random = random.Random(f"{lab.seed} {incident.name}")
        self._ended = threading.Event()
        self._threads: list[threading.Thread] = []
        self._failures: list[Exception] = []

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.halt()
        self.undo.close()
        if self._failures:
            raise self._failures[0]

    def halt(self) -> None:
        """Ends what runs in the background."""
        self._ended.set()
        for thread in self._threads:
            thread.join()

    def prepare(self) -> None:
        self.lab.add_workflows(*self.incident.workflows)
        self._load_ai_nodes()
        self.lab.normal_traffic()
        if self.incident.prepare:
            self.incident.prepare(self)

    def _load_ai_nodes(self) -> None:
        """A worker loads them at their first use, which stops it for many seconds."""
        with_ai = [w for w in self.incident.workflows if any(n["type"].startswith(AI) for n in w["nodes"])]
        for workflow in with_ai * 2 * self.shape.workers:
            self.traffic.call(workflow["name"])
        if with_ai:
            wait_for(lambda: self.lab.backlog() == (0, 0), "the AI nodes to load", timeout=180)
            self.lab.settle(self.shape)

    def cause(self) -> None:
        if self.incident.cause:
            self.incident.cause(self)

    def vary(self, low: float, high: float) -> float:
        """A figure that depends on the lab's seed."""
        return self._random.uniform(low, high)

    def fill_slots(self, workflow: str, service: str, share: float) -> None:
        """Calls a workflow so often that it alone needs this share of all slots."""
        self.traffic.steady(workflow, share * self.shape.slots / self.downstream[service].seconds)

    def set_workers(self, workers: int) -> None:
        self.lab.arrange(replace(self.lab.fleet.shape, workers=workers), gently=True)

    def follow_scaling_signal(self, vitals: Vitals) -> None:
        """Starts an autoscaler, which leaves the fleet as it is while the signal is unknown."""

        def autoscale() -> None:
            while True:
                if (scale := vitals.scale()) and scale["desired_workers"] != self.lab.fleet.shape.workers:
                    self.set_workers(min(scale["desired_workers"], MOST_WORKERS))
                self.pause(5)

        self.meanwhile(autoscale)

    def meanwhile(self, action: Callable[[], object]) -> None:
        """Runs `action` in the background until it returns, or calls `pause` after the scene's end."""

        def run() -> None:
            try:
                with suppress(_Ended):
                    action()
            except Exception as failure:
                self._failures.append(failure)

        self._threads.append(threading.Thread(target=run, daemon=True))
        self._threads[-1].start()

    def pause(self, seconds: float) -> None:
        if self._ended.wait(seconds):
            raise _Ended

    def other_application(self, name: str) -> Callable[[], psycopg.Connection[Any]]:
        """Opens connections to n8n's database as a different program on a different host."""
        link = self.undo.enter_context(Relay(self.lab.postgres.port, source=OTHER_ADDRESS))

        def connect() -> psycopg.Connection[Any]:
            login = {"user": OTHER_USER, "password": OTHER_PASSWORD, "application_name": name}
            connection = psycopg.connect(f"host={link.host} port={link.port} dbname=n8n", **login)  # type: ignore[arg-type]
            self.undo.callback(connection.close)
            return connection

        return connect

    def alter(self, statement: str, reverse: str) -> None:
        """Runs SQL now, and `reverse` when the scene ends."""
        self.lab.postgres.execute(statement)
        self.undo.callback(self.lab.postgres.execute, reverse)
