"""Processes that restart, run out of memory, are too slow to answer, or do not match the others."""

from dataclasses import replace
from itertools import count
from pathlib import Path

import pytest

from lab.rejudge import reports_of, rounds_of
from n8n_vitals.diagnosis import Analyst
from n8n_vitals.diagnosis.memory import load
from n8n_vitals.history.recording import read_recording
from n8n_vitals.model.readings.connections import Probe, ProbesReading
from n8n_vitals.model.readings.executions import (
    Execution,
    ExecutionsReading,
    NodeTrace,
    OpenCount,
    PayloadsReading,
    Trace,
)
from n8n_vitals.model.readings.queue import FleetReading, Instance, Job
from tests.diagnosis.watch import HOUR, START, Watch, loud, n8n_client, queue, sessions

MB = 2**20
WITH_URLS = {"sources": ("redis", "postgres", "n8n")}
REGULAR = {"mode": "regular", "sources": ("postgres",)}


def found(report, finding_id):
    return next((finding for finding in report.findings if finding.id == finding_id), None)


def restarts(watch, role):
    return sum(report.restarts.get(role, 0) for report in watch.reports)


class Fleet:
    """n8n's processes as Redis shows them: a main and two workers."""

    def __init__(self, registry=True):
        self.watch, self.registry, self._ids = Watch(), registry, count(1)
        self.live, self.dead, self.jobs, self.unregistered_mains = {}, [], [], 0
        for name in ("main", "worker-a", "worker-b"):
            self.start(name)
        self.run(65)

    def start(self, name, after=0):
        at = self.watch.now + after
        self.live[name] = Instance(f"{name}/{next(self._ids)}", name.split("-")[0], None, at)

    def stop(self, name):
        return self.live.pop(name)

    def kill(self, name, running=()):
        instance = self._with_heartbeat(self.stop(name))
        self.dead.append(instance)
        for workflow_id in running:
            job = Job(job_id := next(self._ids), job_id, workflow_id, worker=instance.id)
            self.jobs.append((job, self.watch.now + 55))

    def _with_heartbeat(self, instance):
        return replace(
            instance, heartbeat_stamp=self.watch.now - (self.watch.now - instance.started_stamp) % 30
        )

    def run(self, seconds, always_running=()):
        for _ in range(seconds // 5):
            now = self.watch.now + 5
            workers = [instance for instance in self.live.values() if instance.role == "worker"]
            entries = [*map(self._with_heartbeat, self.live.values())]
            entries += [instance for instance in self.dead if now - instance.heartbeat_stamp < 60]
            jobs = [replace(job, lock_ttl_seconds=until - now) for job, until in self.jobs if until > now]
            jobs += [Job(0, 0, w, worker=i.id, lock_ttl_seconds=58) for w in always_running for i in workers]
            fleet = FleetReading(
                mains=("main" in self.live) + self.unregistered_mains,
                webhooks=0,
                workers=len(workers),
                instances=tuple(entries) if self.registry else (),
                oldest_worker_seconds=now - min(instance.started_stamp for instance in workers),
                newest_worker_seconds=now - max(instance.started_stamp for instance in workers),
            )
            self.watch.see(queue(workers=len(workers), active=len(jobs), active_jobs=tuple(jobs)), fleet)
        return self.watch.reports[-1]

    def cycle(self, end, name, down=15, up=25, **options):
        always = options.pop("always_running", ())
        end(name, **options)
        self.run(down, always)
        self.start(name)
        return self.run(up, always)


@pytest.mark.parametrize("down", [0, 15])
def test_a_main_that_crashes_twice_is_critical_however_soon_it_is_back(down):
    fleet = Fleet()
    assert loud(fleet.cycle(fleet.kill, "main", down, up=40)) == []
    finding = found(fleet.cycle(fleet.kill, "main", down, up=40), "process_restarting")
    assert (finding.severity, finding.reason, finding.subject) == ("critical", "crashes", {"role": "main"})
    assert restarts(fleet.watch, "main") == 2
    assert loud(fleet.run(240)) == []


def test_a_real_main_is_named_at_its_second_crash():
    """n8n 2.40.7 on a machine so busy that main took 100 s to start, and was then killed again."""
    recording = read_recording(Path(__file__).parents[1] / "recordings/unscripted/main-killed-twice.jsonl.gz")
    reports = list(reports_of(rounds_of(recording), Analyst(recording.deployment)))
    finding = found(reports[-1], "process_restarting")
    assert (finding.reason, finding.severity, finding.subject) == ("crashes", "critical", {"role": "main"})
    assert sum(report.restarts.get("main", 0) for report in reports) == 2


def test_a_crash_counts_when_the_successor_connects_long_before_it_registers():
    fleet = Fleet()
    for _ in range(2):
        fleet.kill("main")
        fleet.run(5)
        fleet.unregistered_mains = 1
        fleet.run(70)
        fleet.unregistered_mains = 0
        fleet.start("main")
        report = fleet.run(5)
    assert found(report, "process_restarting").reason == "crashes"


def test_the_entry_of_a_main_that_died_before_our_start_is_no_restart():
    fleet = Fleet()
    fleet.kill("main")
    fleet.start("main", after=1)
    fleet.run(25)
    fleet.watch.analyst = Analyst(fleet.watch.analyst.window.deployment)
    fleet.run(90)
    assert load(fleet.watch.analyst.memory()).processes.restarts.stops == []


def test_without_a_registry_the_third_restart_of_main_is_a_warning():
    fleet = Fleet(registry=False)
    assert [loud(fleet.cycle(fleet.kill, "main")) for _ in range(3)] == [[], [], ["process_restarting"]]
    assert fleet.watch.ever() == {"process_restarting"}
    assert restarts(fleet.watch, "main") == 3


def test_a_main_that_stays_away_is_down_and_no_longer_restarting():
    fleet = Fleet()
    for _ in range(3):
        fleet.cycle(fleet.kill, "main")
    fleet.kill("main")
    assert loud(fleet.run(130)) == ["main_down"]


@pytest.mark.parametrize("registry", [True, False])
def test_rolling_restarts_are_counted_and_raise_nothing(registry):
    fleet = Fleet(registry)
    for _ in range(4):
        for name in ("worker-a", "worker-b", *["main"] * registry):
            fleet.cycle(fleet.stop, name)
    assert (fleet.watch.ever(), restarts(fleet.watch, "worker")) == (set(), 8)


@pytest.mark.parametrize(("workers", "down", "up"), [("ab", 15, 25), ("abcd", 5, 15), ("ab", 10, 280)])
def test_idle_workers_that_all_crash_in_turn_are_reported(workers, down, up):
    fleet = Fleet(registry=False)
    for name in workers[2:]:
        fleet.start(f"worker-{name}")
    fleet.run(30)
    for name in workers * (5 if up < 60 else 6):
        report = fleet.cycle(fleet.kill, f"worker-{name}", down, up)
    assert (loud(report), report.lead.subject) == (["process_restarting"], {"role": "worker"})


def test_one_idle_worker_that_restarts_beside_a_steady_one_is_no_rolling_restart():
    fleet = Fleet(registry=False)
    reports = [fleet.cycle(fleet.kill, "worker-b") for _ in range(3)]
    assert [loud(report) for report in reports] == [[], [], ["process_restarting"]]


def test_without_a_registry_a_worker_that_is_back_between_two_samples_has_restarted():
    fleet = Fleet(registry=False)
    reports = []
    for _ in range(3):
        fleet.kill("worker-b")
        fleet.start("worker-b", after=3)
        reports.append(fleet.run(40))
    assert [loud(report) for report in reports] == [[], [], ["process_restarting"]]
    assert restarts(fleet.watch, "worker") == 3


def test_two_workers_lost_at_once_are_one_event():
    fleet = Fleet()
    fleet.start("worker-c")
    fleet.run(60)
    fleet.kill("worker-a"), fleet.kill("worker-b")
    assert found(fleet.run(120), "process_restarting") is None


@pytest.mark.parametrize("registry", [True, False])
def test_the_workflow_at_every_crash_is_named_and_not_the_one_that_always_runs(registry):
    fleet = Fleet(registry)
    fleet.run(300, always_running=["w1"])
    for name in ("worker-a", "worker-b"):
        report = fleet.cycle(fleet.kill, name, running=["w1", "photos"], always_running=["w1"])
    finding = found(report, "process_restarting")
    assert (loud(report), finding.subject["workflow_id"]) == (["process_restarting"], "photos")


def test_a_workflow_that_always_runs_is_not_blamed_for_being_there():
    fleet = Fleet()
    fleet.run(300, always_running=["w1"])
    for _ in range(4):
        report = fleet.cycle(fleet.kill, "worker-a", running=["w1"], always_running=["w1"])
    assert found(report, "process_restarting").subject == {"role": "worker"}


def test_crashes_hours_apart_are_remembered_across_our_own_restart():
    fleet = Fleet()
    for _ in range(3):
        fleet.watch.restart(after_seconds=3 * HOUR)
        assert loud(fleet.run(10)) == []
        report = fleet.cycle(fleet.kill, "main", up=40)
    assert found(report, "process_restarting").severity == "warning"


def test_an_outage_of_redis_is_no_restart():
    watch = Watch()
    for _ in range(4):
        watch.see(seconds=30)
        report = watch.see(fleet="unreachable", seconds=10)
        watch.see(FleetReading(0, 0, 0))
    assert "process_restarting" in report.unjudged
    assert (restarts(watch, "main"), found(watch.see(), "process_restarting")) == (0, None)


def test_in_regular_mode_new_sessions_and_crashed_rows_are_one_crash_with_its_workflow():
    watch = Watch(**REGULAR)

    def up(seconds, since, *readings):
        for _ in range(seconds // 5):
            report = watch.see(sessions(n8n=[n8n_client(1, oldest_seconds=watch.now + 5 - since)]), *readings)
        return report

    up(200, since := START - HOUR)
    for number in (1, 2):
        running = ExecutionsReading(2, (OpenCount("photos", "running", "webhook", 1),))
        up(5, since, running)
        watch.see(sessions(n8n=[]), running, seconds=10)
        up(
            5,
            since := watch.now + 2,
            ExecutionsReading(2, finished=(Execution(number, "photos", "crashed"),)),
        )
        report = up(30, since)
    finding = found(report, "process_restarting")
    assert (finding.reason, finding.subject["workflow_id"], restarts(watch, "main")) == (
        "crashes",
        "photos",
        2,
    )


def probes(**fields):
    return ProbesReading(
        (Probe("10.0.0.1:5678", **{"alive": True, "ready": True, "started_stamp": 1.0} | fields),)
    )


def test_a_load_balancer_that_shows_one_process_after_another_shows_no_restarts():
    watch = Watch(**WITH_URLS)
    watch.see(probes(started_stamp=2.0))
    for _ in range(20):
        watch.see(probes(started_stamp=1.0)), watch.see(probes(started_stamp=2.0))
    assert restarts(watch, "worker") == 0
    watch.see(probes(started_stamp=watch.now))
    assert restarts(watch, "worker") == 1


def with_memory(megabytes, seconds, field="heap_bytes", **deployment):
    """`megabytes` gives the size at each second. Stops at the first finding."""
    watch = Watch(**WITH_URLS | deployment)
    for elapsed in range(0, seconds, 5):
        report = watch.see(probes(**{"heap_bytes": MB, field: round(megabytes(elapsed) * MB)}))
        if finding := found(report, "memory_at_risk"):
            return finding, megabytes(elapsed)
    return None, None


@pytest.mark.parametrize("seconds_to_full", [180, pytest.param(3 * HOUR, marks=pytest.mark.long)])
def test_a_leak_under_a_sawtooth_is_reported_well_before_the_limit(seconds_to_full):
    def size(elapsed):
        return 200 + 800 * elapsed / seconds_to_full + elapsed % 10 * 8

    finding, used = with_memory(size, seconds_to_full, heap_limit_by_role={"worker": 1000 * MB})
    assert (finding.reason, finding.confidence) == ("growing", "high")
    assert used < 850


@pytest.mark.parametrize(
    "size",
    [
        pytest.param(lambda elapsed: 200 + elapsed % 200 * 2, id="a slow sawtooth"),
        pytest.param(lambda elapsed: 800 - 600 * 0.5 ** (elapsed / 10), id="a cache that fills up"),
        pytest.param(lambda elapsed: 950 if elapsed % 100 < 30 else 300, id="peaks"),
    ],
)
def test_memory_that_comes_back_or_levels_off_is_no_risk(size):
    assert with_memory(size, 900, heap_limit_by_role={"worker": 1000 * MB}) == (None, None)


def test_a_container_that_stays_nearly_full_is_a_warning_only_with_a_known_limit():
    finding, _ = with_memory(lambda _: 950, 90, "resident_bytes", memory_limit_by_role={"worker": 1000 * MB})
    assert (finding.reason, finding.severity) == ("nearly_full", "warning")
    assert with_memory(lambda _: 1950, 90) == (None, None)


def test_memory_is_unjudged_without_urls_or_metrics():
    assert "VITALS_N8N_URLS" in Watch().see().unjudged["memory_at_risk"]
    assert "N8N_METRICS" in Watch(**WITH_URLS).see(probes()).unjudged["memory_at_risk"]


def test_a_lagging_main_is_a_warning_and_critical_once_it_refuses():
    watch = Watch(**WITH_URLS)
    finding = found(watch.see(probes(role="main", event_loop_lag_seconds=0.8), seconds=30), "main_down")
    assert (finding.reason, finding.severity) == ("unresponsive", "warning")
    assert watch.see(probes(role="main", alive=False, timed_out=True), seconds=10).status == "critical"


def test_a_short_stall_of_main_and_a_lagging_worker_are_not_an_unresponsive_main():
    watch = Watch(**WITH_URLS).always(probes(role="main"))
    watch.see(seconds=30)
    watch.see(probes(role="main", event_loop_lag_seconds=3.0), seconds=15)
    watch.see(probes(event_loop_lag_seconds=3.0), seconds=60)
    assert watch.ever() == set()


@pytest.mark.parametrize("mode", ["queue", "regular"])
@pytest.mark.parametrize("answers", [(False,), (False, None), (False, None, None, None)], ids=str)
def test_a_sluggish_main_that_is_not_ready_is_never_ok_even_when_it_fails_to_say_so(answers, mode):
    watch = Watch(**WITH_URLS, mode=mode)
    assert watch.see(probes(role="main", response_seconds=0.01), seconds=30).status == "ok"
    for ready in answers * (12 // len(answers)):
        report = watch.see(probes(role="main", ready=ready, response_seconds=0.4))
        assert report.status != "ok"
    assert found(report, "main_down").reason == "unresponsive"
    assert watch.see(probes(role="main", response_seconds=0.01), seconds=60).status == "ok"


@pytest.mark.parametrize(("ready", "seconds"), [(False, 0.01), (True, 0.4), (None, 0.4)])
def test_a_main_that_refuses_promptly_or_is_only_far_away_is_not_unresponsive(ready, seconds):
    watch = Watch(**WITH_URLS)
    watch.see(probes(role="main", ready=ready, response_seconds=seconds), seconds=90)
    assert "main_down" not in watch.ever()


def play(watch, outcomes):
    """One execution a minute: `x` was not found, `k` could not decrypt, and `.` succeeded."""
    for outcome in outcomes:
        error = {"x": "execution_not_found", "k": "encryption_key"}.get(outcome)
        nodes = () if outcome == "x" else (NodeTrace("Call", failed=outcome == "k"),)
        run = Execution(round(watch.now), "w1", "error" if error else "success", "webhook")
        watch.see(PayloadsReading((Trace(run, 0.01, nodes, error),)))
        report = watch.see(seconds=55)
    return found(report, "fleet_mismatch")


def test_a_worker_on_another_database_is_named_at_its_second_failure_until_runs_stay_good():
    watch = Watch()
    assert play(watch, "..x....") is None
    assert play(watch, "x").reason == "database"
    assert play(watch, "." * 15).reason == "database"
    assert play(watch, ".") is None


def test_a_key_is_blamed_on_one_worker_only_if_the_node_also_works():
    assert play(Watch(), "k.k").reason == "encryption_key"
    assert play(Watch(), "..kkkk.") is None


def test_extra_mains_are_reported_but_not_the_overlap_of_a_deploy_nor_multi_main():
    watch = Watch()
    watch.see(FleetReading(2, 0, 2, leaders=2), seconds=40)
    watch.see(FleetReading(2, 0, 2, leaders=1), seconds=60)
    watch.see(FleetReading(2, 0, 2, leaders=None), seconds=60)
    assert watch.ever() == set()
    assert (
        found(watch.see(FleetReading(2, 0, 2, leaders=2), seconds=50), "fleet_mismatch").reason
        == "extra_mains"
    )
    assert "fleet_mismatch" in watch.see(fleet="unreachable", seconds=120).unjudged
