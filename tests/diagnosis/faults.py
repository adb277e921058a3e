"""Faults that can be switched on in any order, on top of a watch's traffic."""

from dataclasses import replace

from n8n_vitals.diagnosis.memory import load
from n8n_vitals.model.deployment import Mute
from n8n_vitals.model.readings.connections import PoolerReading, Session
from n8n_vitals.model.readings.executions import Execution, Tally, Trace
from n8n_vitals.model.report import SEVERITY_LEVELS
from tests.diagnosis.watch import Watch, stranger

LOCKS = (
    Session(9, "bi", "reports", "10.0.0.50", "n8n", "other", "idle in transaction", 30.0, 30.0),
    *(Session(n, "n8n", owner="n8n", state="active", state_seconds=10.0, blocked_by=(9,)) for n in (1, 2, 3)),
)


def _failing_with(error):
    def alter(payloads, now):
        run = Execution(int(now) + len(payloads.traces) * 10**10, "w2", "error", "webhook")
        return replace(payloads, traces=(*payloads.traces, Trace(run, 0.01, (), error)))

    return alter


def _crowded(reading, now):
    [limit] = reading.limits
    return replace(reading, clients=(*reading.clients, stranger(91)), limits=(replace(limit, used=97),))


def _set(**fields):
    return lambda reading, now: replace(reading, **fields)


READINGS = {
    "stalled": ("payloads", _failing_with("stalled")),
    "unqueued": ("payloads", _failing_with("enqueue")),
    "disconnected": ("sessions", lambda reading, now: replace(reading, clients=reading.clients[1:])),
    "locked": ("sessions", _set(notable=LOCKS)),
    "crowded": ("sessions", _crowded),
    "crashes": (
        "executions",
        lambda rows, now: replace(rows, tallies=(*rows.tallies, Tally("w3", crashed=2))),
    ),
    "overdue": ("executions", _set(overdue_waits=3)),
    "no_main": ("fleet", _set(mains=0)),
    "redis_full": ("redis", _set(used_bytes=90, max_bytes=100)),
    "redis_evicts": ("redis", _set(used_bytes=99, max_bytes=100, eviction_policy="allkeys-lru", evicted=3)),
    "pooler": ("pooler", _set(clients_waiting=12, max_wait_seconds=5.0)),
}
TRAFFIC = {
    "overload": {"per_second": 14},
    "slow": {"takes": (8.0,)},
    "throttled": {"code": "429", "bad": 0.5},
    "failing": {"bad": 0.8},
}


class Faulty(Watch):
    """It has seen half a minute of normal traffic."""

    def __init__(self, *, pooled=False, **deployment):
        super().__init__(**deployment | ({"sources": ("redis", "postgres", "pgbouncer")} if pooled else {}))
        self.faults = []
        self.always(PoolerReading(pool_size=5)).run(30)

    def start(self, *faults):
        self.faults += faults
        return self

    def end(self, *faults):
        self.faults = [fault for fault in self.faults if fault not in faults]
        return self

    def run(self, seconds, **traffic):
        amiss = {name: value for fault in self.faults for name, value in TRAFFIC.get(fault, {}).items()}
        return self.traffic(seconds=seconds, **amiss | traffic)

    def see(self, *readings, seconds=5, **failures):
        for _ in range(seconds // 5):
            seen = self.usual | {reading.kind: reading for reading in readings}
            for kind, alter in (READINGS[fault] for fault in self.faults if fault in READINGS):
                seen[kind] = alter(seen[kind], self.now)
            super().see(*seen.values(), **failures)
        return self.reports[-1]

    def silence(self, finding_id, seconds=3600):
        return self.mute(Mute(finding_id, None, "on it", self.now + seconds, self.now))

    def mute(self, mute):
        self.deployment = replace(self.deployment, mutes=(*self.deployment.mutes, mute))
        self.analyst.window.deployment = self.deployment
        return self

    def tracks(self):
        return load(self.analyst.memory()).state.tracks


def told(report):
    """The ids of all that is shown, or listed under something that is."""
    return {it.id for finding in report.findings for it in (finding, *finding.consequences)}


def assert_one_headline(report):
    counting = [f for f in report.findings if f.muted is None and f.severity != "info"]
    if not counting:
        assert report.lead is None and report.status in ("ok", "unknown")
        return
    assert (report.status, report.summary) == (report.lead.severity, report.lead.summary)
    assert SEVERITY_LEVELS[report.status] == max(SEVERITY_LEVELS[f.severity] for f in counting)
