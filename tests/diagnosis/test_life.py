"""`ok` needs evidence that n8n is alive, and an outage is one incident until n8n is ready again."""

from dataclasses import replace

import pytest

from n8n_vitals.diagnosis import Analyst
from n8n_vitals.diagnosis.findings import FINDINGS
from n8n_vitals.diagnosis.findings.base import CannotJudge
from n8n_vitals.history.incidents import IncidentTracker
from n8n_vitals.model.deployment import Mute
from n8n_vitals.model.readings.connections import Probe, ProbesReading
from n8n_vitals.model.readings.executions import ExecutionsReading, WorkflowsReading
from n8n_vitals.model.readings.queue import FleetReading, Instance
from tests.diagnosis.watch import HOUR, Watch, loud, n8n_client, queue, sessions

KINDS = {
    "sqlite": {"mode": "regular", "database_type": "sqlite", "sources": ("sqlite",)},
    "silent file": {"mode": "regular", "database_type": "sqlite", "sources": ("sqlite",)},
    "postgres": {"mode": "regular", "sources": ("postgres",)},
    "pooler": {"mode": "regular", "sources": ("postgres",)},
    "queue": {"sources": ("redis", "postgres")},
    "uncounted": {"sources": ("redis", "postgres")},
}
SHOWING, HIDING = ("sqlite", "postgres", "queue"), ("silent file", "pooler", "uncounted")
each_with_a_witness = pytest.mark.parametrize(
    ("kind", "url"), [*((kind, False) for kind in SHOWING), *((kind, True) for kind in KINDS)]
)


class N8n:
    """An idle n8n whose main is `ready`, `starting` or `dead`, and the messages about it."""

    def __init__(self, kind, url):
        self.kind, self.url_works, self.events = kind, True, []
        self.watch = Watch(**KINDS[kind] | {"sources": (*KINDS[kind]["sources"], *["n8n"] * url)})
        if KINDS[kind].get("database_type"):
            del self.watch.usual["sessions"]
        self.tracker, self.incidents = IncidentTracker(self.watch.now), ()

    def be(self, state, seconds, *more, created=0):
        there, queued = state != "dead", self.kind in ("queue", "uncounted")
        mains = [n8n_client(1)] * (there or self.kind == "pooler")
        probes = [Probe("main:5678", there, state == "ready" if there else None, role="main")]
        probes += [Probe("worker:5678", True, True)] * queued
        readings = (
            ExecutionsReading(2, created=created, n8n_running=there if self.kind == "sqlite" else None),
            sessions(n8n=mains + [n8n_client(2), n8n_client(3)] * queued, via_pooler=self.kind == "pooler"),
            FleetReading(None, None, 2) if self.kind == "uncounted" else FleetReading(int(there), 0, 2),
            queue(arrived=created, departed=created),
            ProbesReading(tuple(probes)),
            *more,
        )
        readings = [r for r in readings if r.kind != "sessions" or "sessions" in self.watch.usual]
        answers = self.url_works and any(probe.alive for probe in probes)
        for _ in range(seconds // 5):
            report = self.watch.see(*readings, **{} if answers else {"probes": "unreachable"})
            self.incidents, events = self.tracker.update(report)
            self.events += events
        return report

    def restart_vitals(self, after_seconds=10, memory=None):
        self.watch.analyst = Analyst(self.watch.deployment, memory or self.watch.analyst.memory())
        self.watch.now += after_seconds
        self.tracker = IncidentTracker(self.watch.now, [i for i in self.incidents if i.ended_at is None])

    def statuses(self, state, seconds, *more, **options):
        self.be(state, seconds, *more, **options)
        return {report.status for report in self.watch.reports[-seconds // 5 :]}

    def told(self):
        assert len({event.incident.id for event in self.events}) <= 1
        return [event.kind for event in self.events]


@each_with_a_witness
def test_an_idle_n8n_is_ok_and_a_deploy_is_neither_ok_nor_an_incident(kind, url):
    n8n = N8n(kind, url)
    assert n8n.statuses("ready", 120) == {"ok"}
    assert n8n.be("dead", 15).status == "unknown"
    n8n.be("starting", 40)
    assert (n8n.statuses("ready", 30), n8n.told()) == ({"ok"}, [])


@pytest.mark.parametrize("url", [False, True])
@pytest.mark.parametrize("kind", KINDS)
def test_an_n8n_that_died_before_our_start_is_never_ok(kind, url):
    n8n = N8n(kind, url)
    assert "ok" not in n8n.statuses("dead", 75)
    report = n8n.watch.reports[-1]
    if kind in SHOWING:
        assert (report.status, report.lead.id, n8n.told()) == ("critical", "main_down", ["opened"])
    else:
        assert (report.status, report.summary) == ("unknown", report.unjudged["main_down"])
        assert "VITALS_N8N_URLS" in report.summary or "N8N_REDIS_KEY_PREFIX" in report.summary


@pytest.mark.parametrize("kind", HIDING)
def test_where_nothing_else_shows_n8n_new_work_vouches_for_it_for_a_while(kind):
    n8n = N8n(kind, url=False)
    for _ in range(3):
        n8n.be("ready", 5, created=1)
        assert n8n.statuses("ready", 60) == {"ok"}
    assert n8n.be("dead", 15).status == "unknown"


@each_with_a_witness
def test_an_outage_stays_one_incident_when_we_are_killed_and_ends_once_n8n_is_ready(kind, url):
    n8n = N8n(kind, url)
    n8n.be("ready", 20)
    n8n.be("dead", 45)
    stored = n8n.watch.analyst.memory()
    n8n.be("dead", 55)
    for away_seconds in (5, 5 * HOUR):
        n8n.restart_vitals(away_seconds, stored)
        assert n8n.statuses("dead", 100) == {"critical"}
    n8n.be("starting", 20)
    n8n.restart_vitals()
    assert (n8n.statuses("starting", 100 if url else 20), n8n.told()) == ({"critical"}, ["opened"])
    assert (n8n.be("ready", 45).status, n8n.told()) == ("ok", ["opened", "resolved"])


def test_an_outage_stays_open_when_after_our_restart_the_file_no_longer_shows_it():
    n8n = N8n("sqlite", url=False)
    n8n.be("dead", 45)
    n8n.restart_vitals()
    n8n.kind = "silent file"
    assert n8n.statuses("dead", 300) == {"critical"}
    n8n.be("ready", 5, created=1)
    assert (n8n.be("ready", 45).status, n8n.told()) == ("ok", ["opened", "resolved"])


def test_an_n8n_without_wal_that_does_not_come_back_with_its_machine_is_down():
    n8n = N8n("sqlite", url=False)
    n8n.be("ready", 10)
    n8n.restart_vitals(120)
    n8n.kind = "silent file"
    assert n8n.be("dead", 35).status == "critical"


@pytest.mark.parametrize(
    ("kind", "url", "dead", "starting", "ready"),
    [
        ("sqlite", False, 10, 5, 0),
        ("sqlite", True, 15, 20, 5),
        ("silent file", True, 10, 5, 0),
        ("silent file", True, 40, 5, 30),
        ("postgres", False, 40, 20, 10),
        ("postgres", True, 5, 5, 0),
        ("pooler", True, 15, 5, 30),
        ("queue", False, 5, 5, 0),
        ("queue", False, 15, 20, 5),
        ("queue", True, 40, 20, 10),
    ],
)
def test_a_crash_loop_is_one_incident_that_names_the_restarts(kind, url, dead, starting, ready):
    n8n = N8n(kind, url)
    n8n.be("ready", 20)
    for _ in range(7):
        for state, seconds in (("dead", dead), ("starting", starting), ("ready", ready)):
            seconds and n8n.be(state, seconds)
    assert "process_restarting" in loud(n8n.watch.reports[-1])
    n8n.restart_vitals()
    n8n.be("dead", 150)
    n8n.be("starting", 40)
    assert "resolved" not in n8n.told()
    assert n8n.be("ready", 330).status == "ok"
    assert (n8n.told()[0], n8n.told().count("opened"), n8n.told()[-1]) == ("opened", 1, "resolved")
    assert n8n.events[-1].incident.finding.id == "process_restarting"


def test_the_only_worker_in_a_crash_loop_gives_one_incident():
    n8n = N8n("queue", url=False)
    one = (FleetReading(1, 0, 1), queue(workers=1))
    n8n.be("ready", 20, *one)
    for _ in range(7):
        n8n.be("ready", 15, FleetReading(1, 0, 0), queue(workers=0))
        n8n.be("ready", 10, *one)
    n8n.be("ready", 150, *one)
    assert n8n.told() == ["opened", "resolved"]
    assert n8n.events[-1].incident.finding.id == "process_restarting"


@pytest.mark.parametrize("kind", ["sqlite", "postgres", "queue"])
def test_a_main_that_never_becomes_ready_after_a_restart_is_down(kind):
    n8n = N8n(kind, url=True)
    n8n.be("ready", 20), n8n.be("dead", 10)
    assert n8n.statuses("starting", 65) == {"unknown"}
    assert "not ready" in n8n.be("starting", 15).lead.summary


def test_a_frozen_n8n_stays_one_incident_across_our_restart_and_its_own():
    n8n = N8n("sqlite", url=True)
    n8n.be("ready", 20)
    n8n.be("ready", 60, ProbesReading((Probe("main:5678", timed_out=True),)))
    n8n.restart_vitals()
    n8n.url_works = False
    assert n8n.statuses("ready", 120) == {"critical"}
    n8n.url_works = True
    n8n.be("dead", 10), n8n.be("ready", 60)
    assert [kind for kind in n8n.told() if kind != "escalated"] == ["opened", "resolved"]


@pytest.mark.parametrize("kind", SHOWING)
def test_a_url_that_is_wrong_or_that_only_we_cannot_reach_is_no_outage(kind):
    wrong, cut_off = N8n(kind, url=True), N8n(kind, url=True)
    cut_off.be("ready", 20)
    wrong.url_works = cut_off.url_works = False
    assert wrong.statuses("ready", 120) == {"ok"}
    cut_off.be("ready", 30), cut_off.be("ready", 5, created=1)
    assert (cut_off.statuses("ready", 120), cut_off.told()) == ({"ok"}, [])


def test_an_n8n_that_works_under_another_database_user_is_not_called_dead():
    n8n = N8n("postgres", url=False)
    for _ in range(4):
        n8n.be("dead", 10), n8n.be("dead", 5, created=1)
    assert (n8n.watch.reports[-1].status, n8n.be("dead", 120).status, n8n.told()) == ("ok", "unknown", [])


def test_an_idle_n8n_under_another_user_is_not_called_dead_unless_it_was_seen_under_its_own():
    other = sessions(replace(n8n_client(1), user="flows", owner="other"), n8n=[])
    assert N8n("postgres", url=False).be("ready", 60, other).status != "critical"
    n8n = N8n("postgres", url=False)
    n8n.be("ready", 10)
    assert n8n.be("dead", 40, other).lead.id == "main_down"


def test_runs_from_before_its_death_that_are_read_late_are_no_sign_of_life():
    n8n = N8n("postgres", url=False)
    n8n.be("ready", 10), n8n.be("dead", 15)
    n8n.be("dead", 5, ExecutionsReading(2, elapsed_seconds=40, created=3))
    assert n8n.be("dead", 20).status == "critical"


def test_a_main_that_keeps_its_subscription_but_not_its_registry_entry_is_not_ok():
    workers = tuple(Instance(name, "worker") for name in "ab")
    assert Watch().see(FleetReading(1, 0, 2, (*workers, Instance("m", "main"))), seconds=20).status == "ok"
    assert Watch().see(FleetReading(1, 0, 2, workers), seconds=20).status == "unknown"


def test_without_a_url_a_main_that_takes_minutes_to_register_is_still_down():
    n8n, workers = N8n("queue", url=False), (Instance("w", "worker"),)
    n8n.be("dead", 40)
    assert n8n.statuses("starting", 120, FleetReading(1, 0, 2, workers)) == {"critical"}
    assert n8n.be("ready", 10, FleetReading(1, 0, 2, (*workers, Instance("m", "main")))).status == "ok"


def test_a_mute_does_not_make_a_dead_n8n_ok():
    report = Watch(mutes=(Mute("main_down"),)).see(FleetReading(0, 0, 2), seconds=60)
    assert (report.status, report.findings[0].id, report.lead) == ("unknown", "main_down", None)


def test_a_warning_does_not_hide_that_n8n_may_be_dead():
    n8n, overdue = N8n("silent file", url=False), ExecutionsReading(2, overdue_waits=1)
    report = n8n.be("dead", 60, overdue)
    assert (report.status, report.in_doubt) == ("warning", True)
    assert not n8n.be("ready", 5, replace(overdue, created=1)).in_doubt


@pytest.mark.parametrize("finding_id", FINDINGS)
def test_the_status_is_ok_without_a_finding_only_if_its_declaration_says_why(finding_id, monkeypatch):
    def detect(context):
        raise CannotJudge("No data")

    monkeypatch.setitem(FINDINGS, finding_id, replace(FINDINGS[finding_id], detect=detect))
    report = Watch().see(seconds=10)
    expected = ("ok", "n8n is keeping up") if FINDINGS[finding_id].ok_without else ("unknown", "No data")
    assert (report.status, report.summary) == expected


def test_workers_that_cannot_be_counted_must_be_seen_to_finish_jobs():
    watch = Watch().always(FleetReading(1, 0, None))
    assert "Workers cannot be counted" in watch.see(queue(workers=None), seconds=30).summary
    assert watch.see(queue(workers=None, arrived=1, departed=1)).status == "ok"


def test_workflows_that_cannot_be_read_forbid_ok_but_having_none_does_not():
    assert Watch().see(seconds=10, workflows="denied").status == "unknown"
    assert Watch().see(WorkflowsReading(), seconds=10).status == "ok"
