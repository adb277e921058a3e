"""A healthy week of mixed triggers, played through the real diagnosis. It prints each finding that opens.

python -m tests.simulation.trigger_week [--triggers 500] [--days 7] [--interval 60] SEED...
"""

import argparse
import heapq
from bisect import bisect, bisect_left
from collections import Counter, defaultdict
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from itertools import count, takewhile
from random import Random

from cronsim import CronSim

from n8n_vitals.collectors.tables import backfill
from n8n_vitals.collectors.tables.executions import MAX_FINISHED
from n8n_vitals.collectors.tables.payloads import MAX_TRACES
from n8n_vitals.diagnosis import Analyst
from n8n_vitals.model.deployment import Deployment, Figure
from n8n_vitals.model.readings import Sample
from n8n_vitals.model.readings.executions import (
    BackfillReading,
    Execution,
    ExecutionsReading,
    Past,
    PayloadsReading,
    RunTime,
    Tally,
    Trace,
    Workflow,
    WorkflowsReading,
)
from n8n_vitals.model.readings.queue import FleetReading
from n8n_vitals.model.readings.triggers import FailedPoll, TriggerError, TriggersReading
from n8n_vitals.model.schedules import Schedule
from n8n_vitals.model.triggers import Trigger
from tests.diagnosis.watch import HEALTHY, SOURCES
from tests.simulation.senders import DAY, HOUR, MONDAY, WEEK, at_random, events_for
from tests.simulation.trigger_work import Work

KINDS = {"schedule": 20, "listener": 20, "webhook": 32, "poller": 16, "form": 6, "chat": 6}
CRONS = ("*/5 * * * *", "*/15 * * * *", "0 * * * *", "0 2 * * *", "*/30 9-17 * * 1-5", "0 8 * * 1")
SERVERS = 25
"""That the listeners are connected to."""
FAILED_POLLS_A_DAY = 20
RECORDS = ("starts", "registrations", "unpublishing")
STORED_SECONDS = (HOUR, 3 * DAY, 14 * DAY)
"""How far back n8n's stored runs reach, by the seed. Its default of 10,000 runs is about an hour here."""


@dataclass
class Source:
    """One trigger, and what is behind it."""

    workflow_id: str
    trigger: Trigger
    sender: str
    events: list[float]
    has_own_data: bool
    """Otherwise all its events are alike."""
    repeated_share: float
    """Of its events, those that its sender sends twice."""
    outages: list = field(default_factory=list)
    """The spans in which n8n did not listen."""


def past_of(workflow_id, starts, oldest):
    moments = backfill.moments(starts[0], starts[-1]) if starts else ()
    return Past(
        workflow_id,
        recent_starts_at=tuple(starts[-backfill.RECENT_STARTS :]),
        active_hours=tuple({int(at // HOUR) for at in starts}),
        quiet_at=tuple((starts[bisect(starts, moment + 0.001) - 1], moment) for moment in moments),
        first_start_at=min(starts, default=None),
        stored_since_at=oldest,
    )


@dataclass
class Week:
    seed: int
    triggers: int = 500
    days: float = 7
    interval_seconds: float = 60
    sources: list[Source] = field(default_factory=list)
    workflows: dict[str, Workflow] = field(default_factory=dict)
    work: dict[str, Work] = field(default_factory=dict)
    busy: set[str] = field(default_factory=set)
    """Of these workflows' runs only the count is played, since their times would take most of the CPU."""
    edits: list = field(default_factory=list)
    """Each is a time, a workflow's id and the fields that change."""

    def __post_init__(self):
        random = self.random = Random(f"triggers {self.seed}")
        self.start = MONDAY + random.randrange(0, WEEK, 60) + 7
        self.end, self.stored_from = self.start + self.days * DAY, self.start - STORED_SECONDS[self.seed % 3]
        self.restart_at = random.uniform(self.start, self.end)
        self.ids = count(1)
        while len(self.sources) < self.triggers:
            self._add_workflow(
                min(self.triggers - len(self.sources), random.choices((1, 2, 3), (17, 2, 1))[0])
            )
        self.edits.sort(key=lambda edit: edit[0], reverse=True)

    def _add_workflow(self, triggers):
        random, workflow_id = self.random, f"w{len(self.workflows)}"
        sources = [self._source(workflow_id, number) for number in range(triggers)]
        published = {"active": True, "triggers": tuple(source.trigger for source in sources)}
        timed = (source.trigger for source in sources if source.trigger.kind == "schedule")
        published["schedules"] = tuple(rule for trigger in timed for rule in trigger.schedules)
        # As scaling guides advise, a busy workflow saves no successes. Its runs then leave only a count.
        is_busy = sum(len(source.events) for source in sources) > (self.end - self.stored_from) / 60
        self.busy |= {workflow_id} if is_busy else set()
        scheduled = any(source.trigger.kind == "schedule" for source in sources)
        work = self.work[workflow_id] = Work.drawn(Random(random.random()), scheduled, self.start, self.end)
        unpublished = {"active": False, "triggers": (), "schedules": (), "published_stamp": None}
        workflow = Workflow(
            workflow_id,
            workflow_id,
            version="0",
            saves_successes=random.random() > 0.15 and not is_busy,
            scheduled=scheduled,
            steps=work.steps,
            timezone="UTC",
            published_stamp=self.start - 30 * DAY,
            **published,
        )
        # Main restarts once, and n8n takes a moment to start the triggers of an edit.
        off = [(self.restart_at, self.restart_at + 40)]
        if (fate := random.random()) < 0.1:
            back_at = random.uniform(self.start, self.end)
            gone_at = back_at - random.uniform(60, 2 * DAY) if fate < 0.05 else 0
            off.append((gone_at, back_at))
            self.edits += [(gone_at, workflow_id, unpublished)]
            self.edits += [(back_at, workflow_id, published | {"published_stamp": back_at})]
        elif fate < 0.4:
            for at in at_random(random, 3 * DAY, self.start, self.end):
                off.append((at, at + 2))
                self.edits.append((at, workflow_id, {"version": str(at), "published_stamp": at + 2}))
        for source in sources:
            source.outages = off
            for low, high in off:
                # One schedule that is missed in a restart is a true finding.
                if not (
                    source.trigger.kind == "schedule" and source.trigger.schedules and low == self.restart_at
                ):
                    del source.events[bisect_left(source.events, low) : bisect_left(source.events, high)]
        self.workflows[workflow_id] = workflow
        self.sources += sources

    def _source(self, workflow_id, number):
        random = Random(self.random.random())
        [kind] = random.choices(list(KINDS), list(KINDS.values()))
        trigger = Trigger(f"{kind} {number}", f"n8n-nodes-base.{kind}Trigger", kind)
        if kind == "poller":
            trigger = replace(trigger, schedules=(Schedule("0 * * * * *", 59),))
        if kind == "schedule":
            cron, second = random.choice(CRONS), random.uniform(0, 59)
            # n8n's statistics know its last run, even if that has been pruned.
            times = CronSim(cron, datetime.fromtimestamp(min(self.stored_from, self.start - WEEK), UTC))
            sender, events = (
                cron,
                list(takewhile(lambda at: at < self.end, (at.timestamp() + second for at in times))),
            )
            if random.random() > 0.15:  # The others are Cron nodes, whose rules are not read.
                trigger = replace(trigger, schedules=(Schedule(f"0 {cron}", 59),))
        else:
            events = []
            while not events or events[-1] < self.start:  # One that never fires would test nothing.
                sender, events = events_for(kind, random, self.stored_from, self.end)
            if kind == "listener":
                trigger = replace(trigger, credential=f"server {random.randrange(SERVERS)}")
        repeats = 0 if kind == "schedule" else random.choice((0, 0, 0, 0.002, 0.03))
        return Source(workflow_id, trigger, sender, events, random.random() > 0.15, repeats)

    def play(self):
        """Every finding above `info` that opens, as it was at its most severe, with the time it opened."""
        deployment = Deployment(concurrency=Figure(10, "configured"), interval_seconds=self.interval_seconds)
        analyst, opened, last_keys = Analyst(deployment), [], {}
        usual = {reading.kind: reading for reading in HEALTHY}
        upcoming = [(s.events[i], n, i) for n, s in enumerate(self.sources) for i in self._first_of(s)]
        heapq.heapify(upcoming)
        now, our_restart_at, is_new = self.start, self.random.uniform(self.start, self.end), True
        ran_at = {s.workflow_id: at for at, s in sorted(self._last_stored(), key=lambda pair: pair[0])}
        while (now := now + self.interval_seconds) < self.end:
            if now > our_restart_at:
                analyst, our_restart_at, is_new = Analyst(deployment, analyst.memory()), self.end, True
                now += 120
            runs = []
            while upcoming and upcoming[0][0] <= now:
                at, number, index = heapq.heappop(upcoming)
                source = self.sources[number]
                runs += [(at, source)] * (1 + (self.random.random() < source.repeated_share))
                ran_at[source.workflow_id] = at
                if index + 1 < len(source.events):
                    heapq.heappush(upcoming, (source.events[index + 1], number, index + 1))
            if is_new or (self.edits and self.edits[-1][0] <= now):
                usual["workflows"] = self._listed(now)
            readings = {"workflows": None} | usual | self._runs(runs, now)
            readings["triggers"] = TriggersReading(read=RECORDS, failed_polls=self._failed_polls(now))
            if is_new:
                tallies = tuple(Tally(workflow_id, last_run_at=at) for workflow_id, at in ran_at.items())
                readings |= {
                    "executions": ExecutionsReading(2, tallies=tallies),
                    "payloads": PayloadsReading(),
                }
                readings["backfill"], is_new = self._stored(now), False
            else:
                del readings["backfill"]
            if 0 <= now - self.restart_at < 15:
                readings["fleet"] = FleetReading(0, 0, 2)
            for kind, reading in readings.items():
                analyst.observe(Sample(kind, SOURCES.get(kind, "postgres"), now, reading=reading))
            loud = [finding for finding in analyst.tick(now).findings if finding.severity != "info"]
            for finding in loud:
                if finding.key not in last_keys:
                    last_keys[finding.key] = len(opened)
                    opened.append((now, finding))
                elif finding.severity == "critical":
                    opened[last_keys[finding.key]] = opened[last_keys[finding.key]][0], finding
            last_keys = {finding.key: last_keys[finding.key] for finding in loud}
        self.states = Counter(state.state for state in analyst.triggers)
        return opened

    def _failed_polls(self, now):
        """A feed is away for one poll now and then."""
        if self.random.random() > FAILED_POLLS_A_DAY * self.interval_seconds / DAY:
            return ()
        pollers = [source for source in self.sources if source.trigger.kind == "poller"]
        return tuple(
            FailedPoll(
                source.workflow_id,
                now - 1,
                source.trigger.node,
                next(self.ids),
                TriggerError("server", "503"),
            )
            for source in self.random.sample(pollers, min(1, len(pollers)))
        )

    def _first_of(self, source):
        first = bisect(source.events, self.start)
        return [first] if first < len(source.events) else []

    def _last_stored(self):
        return [(s.events[i - 1], s) for s in self.sources if (i := bisect(s.events, self.start))]

    def _listed(self, now):
        while self.edits and self.edits[-1][0] <= now:
            _, workflow_id, fields = self.edits.pop()
            self.workflows[workflow_id] = replace(self.workflows[workflow_id], **fields)
        return WorkflowsReading(tuple(self.workflows.values()))

    def _runs(self, runs, now):
        """The collectors' caps are for five seconds, and grow with the interval."""
        scale = self.interval_seconds / 5
        counts, rows, saved = Counter(source.workflow_id for _, source in runs), [], defaultdict(list)
        kept, created = round(MAX_FINISHED * scale), len(runs)
        unsaved = defaultdict(list)
        for at, source in runs:
            if not self.workflows[source.workflow_id].saves_successes:
                unsaved[source.workflow_id].append((at, source))
        run_times = tuple(
            RunTime(workflow_id, True, self._trace(at, source).execution.run_seconds, now - at)
            for workflow_id, own in unsaved.items()
            for at, source in own
            if workflow_id not in self.busy
        )
        runs = [run for run in runs if run[1].workflow_id not in unsaved]
        for at, source in (
            runs if len(runs) <= kept else sorted(self.random.sample(runs, kept), key=lambda run: run[0])
        ):
            saved[source.workflow_id].append(trace := self._trace(at, source))
            rows.append(trace.execution)
        traces, weights = [], {}
        each = max(1, round(MAX_TRACES * scale / max(1, sum(len(own) > 2 for own in saved.values()))))
        for workflow_id, own in saved.items():
            if len(own) > each:
                own, weights[workflow_id] = self.random.sample(own, each), len(own) / each
            traces += own
        without_data = {workflow_id: len(own) for workflow_id, own in unsaved.items()}
        tallies = tuple(
            Tally(key, runs, unsaved_successes=without_data.get(key, 0)) for key, runs in counts.items()
        )
        executions = ExecutionsReading(
            2,
            elapsed_seconds=self.interval_seconds,
            created=created,
            tallies=tallies,
            finished=tuple(rows),
            run_times=run_times,
        )
        payloads = PayloadsReading(tuple(traces), weights=weights, without_data=without_data)
        return {"executions": executions, "payloads": payloads}

    def _trace(self, at, source):
        nodes, outlets = self.work[source.workflow_id].run(source.trigger, at)
        stamps = at, at + 0.02, at + 0.04 + sum(node.seconds for node in nodes)
        run = Execution(next(self.ids), source.workflow_id, "success", source.trigger.mode, *stamps)
        return Trace(run, 0.01, nodes, event=str(source.has_own_data and at), outlets=outlets)

    def _stored(self, now):
        stored, oldest = defaultdict(list), now - (self.start - self.stored_from)
        for source in self.sources:
            if self.workflows[source.workflow_id].saves_successes:
                stored[source.workflow_id] += source.events[
                    bisect(source.events, oldest) : bisect(source.events, now)
                ]
        pasts = (past_of(key, sorted(stored[key]), oldest) for key in self.workflows)
        return BackfillReading(tuple(pasts), done=True)

    def senders_of(self, finding):
        workflow_id = finding.subject.get("workflow_id")
        return ", ".join(source.sender for source in self.sources if source.workflow_id == workflow_id)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("seeds", type=int, nargs="+", metavar="SEED")
    parser.add_argument("--triggers", type=int, default=500)
    parser.add_argument("--days", type=float, default=7)
    parser.add_argument("--interval", type=float, default=60, help="seconds between readings")
    options = parser.parse_args()
    for seed in options.seeds:
        week = Week(seed, options.triggers, options.days, options.interval)
        opened = week.play()
        for at, finding in opened:
            day = (at - week.start) / DAY
            print(f"  day {day:.2f}, {finding.severity}: {finding.summary} ({week.senders_of(finding)})")
        fired = sum(any(at > week.start for at in source.events[-1:]) for source in week.sources)
        severities = Counter(finding.severity for _, finding in opened)
        print(
            f"seed {seed}: {severities['critical']} critical, {severities['warning']} warnings; "
            f"{fired} of {len(week.sources)} triggers fired, and "
            f"{week.states['working']} are shown as working at the end",
            flush=True,
        )


if __name__ == "__main__":
    main()
