"""The name comes to lead to a new primary, while the old one stays up as a replica."""

import subprocess
import time
from contextlib import ExitStack

import pytest

from lab.install import DEFAULT_N8N
from lab.processes import as_unprivileged, wait_for
from lab.relay import Relay
from lab.schema import load_n8n_schema
from lab.servers import Postgres, Redis
from n8n_vitals.collectors.failover import Failovers
from n8n_vitals.diagnosis.assessor import Assessor
from n8n_vitals.history.changes import ChangeDetector
from tests.collectors.staging import Bull, Database, allow, grant

pytestmark = pytest.mark.servers


class Judge:
    """Takes rounds of samples through the diagnosis and the timeline."""

    def __init__(self, watching):
        self._watching = watching
        self._assessor, self._detector = Assessor(watching.settings.deployment), ChangeDetector()
        self.changes, self.findings = [], set()

    def round(self):
        samples = [sample for runner in self._watching.collectors.runners for sample in runner.run()]
        snapshot = self._assessor.assess(samples, time.time())
        self.report = snapshot.report
        self.changes += [change.text for change in self._detector.update(snapshot)]
        self.findings |= {finding.id for finding in self.report.findings if finding.severity != "info"}
        return {sample.collector: sample for sample in samples}


@pytest.fixture
def stack():
    with ExitStack() as stack:
        yield stack


def test_redis_is_followed_to_its_new_primary(stack, database, watch):
    old, new = stack.enter_context(Redis()), stack.enter_context(Redis())
    name = stack.enter_context(Relay(old.port))
    login, _ = allow(old), allow(new)
    judge = Judge(watch(grant(database.postgres) | login | {"QUEUE_BULL_REDIS_PORT": str(name.port)}))
    before, after = Bull(old.client()), Bull(new.client())
    for bull in (before, after):
        bull.listen("main"), bull.listen("worker")
    wait_for(lambda: new.client().info()["uptime_in_seconds"] >= 4, "the replica to have some uptime")
    assert judge.round()["fleet"].reading.mains == 1

    old.client().replicaof(new.host, new.port)
    old.client().client_kill_filter(_type="pubsub")
    for _ in range(2):
        samples = judge.round()
        assert {samples[each].failure.kind for each in ("queue", "fleet", "redis")} == {"replica"}
    assert (judge.report.status, judge.report.scales) == ("unknown", ())
    assert "read replica" in judge.report.summary

    name.target_port = new.port
    assert judge.round()["fleet"].reading.mains == 1
    judge.round()
    assert (judge.changes, judge.findings) == (["Redis failed over to another server"], set())


def test_a_redis_failover_between_two_samples_costs_none(stack, watch):
    old, new = stack.enter_context(Redis()), stack.enter_context(Redis())
    name = stack.enter_context(Relay(old.port))
    watching = watch(old.env() | {"QUEUE_BULL_REDIS_PORT": str(name.port)})
    Bull(old.client()).add()
    watching.queue()
    name.target_port = new.port
    old.client().replicaof(new.host, new.port)
    Bull(new.client()).add(), Bull(new.client()).add()
    assert watching.read("redis")["redis"].role == "master"
    assert watching.queue().waiting == 2


def make_standby(server, of):
    source = ["-h", of.folder, "-p", str(of.port), "-U", "postgres"]
    copy = [of.bin / "pg_basebackup", *source, "-NRc", "fast", "-D", server.folder / "data"]
    subprocess.run(copy, cwd=server.folder, check=True, **as_unprivileged())


def test_postgresql_is_followed_to_its_new_primary(stack, watch):
    old, new = stack.enter_context(Postgres()), Postgres()
    load_n8n_schema(old)
    login = grant(old)
    make_standby(new, of=old)
    stack.enter_context(new)
    name = stack.enter_context(Relay(old.port))
    url = login["VITALS_POSTGRES_URL"]
    judge = Judge(watch(login | {"VITALS_POSTGRES_URL": url.replace(f":{old.port}", f":{name.port}")}))
    uptime = "SELECT now() - pg_postmaster_start_time() > '2 s'"
    wait_for(lambda: new.execute(uptime)[0][0], "the standby to have some uptime")
    judge.round()

    old.stop()
    new.execute("SELECT pg_promote()")
    (old.folder / "data" / "standby.signal").touch()
    old.start()
    for _ in range(2):
        samples = judge.round()
        assert {samples[each].failure.kind for each in ("sessions", "executions", "storage")} == {"replica"}
    assert judge.report.status == "unknown"
    assert "read replica" in judge.report.summary and "VITALS_POSTGRES_URL" in judge.report.summary

    name.target_port = new.port
    database = Database(new, DEFAULT_N8N)
    stack.enter_context(database.connection)
    database.add(status="running")
    reading = judge.round()["executions"].reading
    assert (len(reading.open), reading.created) == (1, 1)
    judge.round()
    assert (judge.changes, judge.findings) == (["PostgreSQL failed over to another server"], set())

    both = url.replace(f":{old.port}", f":{old.port},{new.host}:{new.port}")
    assert len(watch(login | {"VITALS_POSTGRES_URL": both}).executions().open) == 1


def test_a_standby_that_lagged_shows_the_runs_whose_end_it_lacks_and_counts_on(stack, watch):
    old, new, version = stack.enter_context(Postgres()), Postgres(), "1.123.81"
    load_n8n_schema(old, version)
    login, before = grant(old), Database(old, version)
    stack.enter_context(before.connection)
    cut_off = before.add(status="running", ago=600)
    make_standby(new, of=old)
    before.finish(cut_off), before.add(count=310, ago=5)
    name = stack.enter_context(Relay(old.port))
    url = login["VITALS_POSTGRES_URL"].replace(f":{old.port}", f":{name.port}")
    watching = watch(login | {"VITALS_POSTGRES_URL": url})
    assert watching.executions().open == ()

    old.stop()
    stack.enter_context(new).execute("SELECT pg_promote()")
    name.target_port, after = new.port, Database(new, version)
    stack.enter_context(after.connection)
    hung = after.add(status="running", wait=0)
    after.add(count=2, wait=0, run=0)
    reading = watching.executions()
    assert [run.id for run in reading.open] == cut_off + hung
    assert (reading.ids_lost, reading.created, reading.tallies[0].succeeded) == (310, 3, 2)


def test_a_restart_is_no_failover():
    failovers = Failovers()
    assert not failovers.happened("a", 9000)
    assert not failovers.happened("a", 9000)
    assert not failovers.happened("b", 0)
    assert failovers.happened("c", 9000)
