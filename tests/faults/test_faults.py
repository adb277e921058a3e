"""Every fault happens to real servers under a real n8n-vitals, which must stay truthful and recover alone.

`Rig.blind` and `Rig.recovered` hold the assertions that all faults share.
"""

import time
from contextlib import ExitStack, suppress
from pathlib import Path

import psutil
import psycopg
import pytest

from lab.install import DEFAULT_N8N, conda
from lab.processes import wait_for
from lab.schema import load_n8n_schema
from tests.faults.rig import ARRIVALS, SUCCESSES, Rig

pytestmark = pytest.mark.servers

POSTGRES = ("sessions", "tables")


def start(rig, *, through_links=False):
    rig.start_servers()
    if through_links:
        rig.use_links()
    rig.serve()
    rig.healthy()


def lose(rig, source):
    """A server that answered before is reported as gone, in the API, the metrics and the log."""
    now = rig.blind(*(POSTGRES if source == "postgres" else ["redis"]))
    other = "redis" if source == "postgres" else "postgres"
    assert (now[f'source_up{{source="{source}"}}'], now[f'source_up{{source="{other}"}}']) == (0, 1)
    rig.until(lambda now: now.has(f"{source}_unreachable"), "the finding")
    assert f"{source}_unreachable" in rig.vitals.logged()


def frozen(rig, source):
    start(rig)
    server = getattr(rig, source)
    server.freeze()
    lose(rig, source)
    server.thaw()
    rig.recovered()
    rig.counted_every_run()


def dropping_packets(rig, source):
    start(rig, through_links=True)
    link = getattr(rig, f"{source}_link")
    link.black_hole = True
    lose(rig, source)
    assert "did not answer" in rig.vitals.status()["sources"][source]["error"]
    link.black_hole = False
    rig.recovered()
    rig.counted_every_run()


def down_at_start(rig, source):
    rig.start_servers()
    server = getattr(rig, source)
    server.stop()
    rig.serve()
    rig.until(lambda now: now.up("queue" if source == "postgres" else "storage"), "the other source")
    now = rig.blind(*(POSTGRES if source == "postgres" else ["redis"]))
    assert not now.has(f"{source}_unreachable")  # One that never answered is a set-up problem.
    assert f":{server.port}" in rig.vitals.status()["sources"][source]["error"]
    server.start()
    rig.recovered()


def killed_then_restarted(rig, source):
    start(rig)
    server = getattr(rig, source)
    server.kill()
    lose(rig, source)
    server.start()
    rig.healthy()
    server.stop()
    server.start()
    rig.recovered()
    rig.counted_every_run()


def fill(postgres, stack):
    """Takes every connection that an ordinary role can get."""
    with suppress(psycopg.OperationalError):
        while True:
            stack.enter_context(postgres.connect(user="report", application_name="nightly report"))
    stack.enter_context(postgres.connect())  # In case a session was still on its way out.


def full_before_we_connect(rig):
    rig.start_servers()
    rig.postgres.execute("CREATE ROLE report LOGIN")
    with ExitStack() as hogs:
        fill(rig.postgres, hogs)
        rig.serve()
        rig.until(lambda now: now.up("queue") and now.has("server_connections_exhausted"), "the finding")
        assert not rig.blind(*POSTGRES).has("postgres_unreachable")
        assert "refuses new connections" in rig.error("sessions")
    rig.recovered()


def full_after_we_connect(rig):
    start(rig)
    rig.postgres.execute("CREATE ROLE report LOGIN")
    held = rig.our_sessions()
    with ExitStack() as hogs:
        fill(rig.postgres, hogs)
        now = rig.until(lambda now: now.has("server_connections_exhausted"), "the finding")
        assert (
            now['pg_usable_connections{scope="server"}'] == 27 <= now['pg_used_connections{scope="server"}']
        )
        assert "report" in rig.vitals.status()["findings"][0]["subject"].values()
        rig.goes_on("redis", *POSTGRES)
        assert sorted(rig.our_sessions()) == sorted(held)
    rig.recovered()
    rig.counted_every_run()


def our_sessions_terminated(rig):
    start(rig)
    first = len(rig.scrapes)
    for _ in range(3):
        rig.postgres.execute(
            "SELECT pg_terminate_backend(pid) FROM unnest(%s::int[]) pid", [rig.our_sessions()]
        )
        rig.goes_on(*POSTGRES)
    rig.recovered()
    assert all(now['source_up{source="postgres"}'] for _, now in rig.scrapes[first:])
    rig.counted_every_run()


def tables_locked(rig):
    start(rig)
    with rig.postgres.connect(autocommit=False, application_name="migration") as holder:
        holder.execute("LOCK execution_entity, execution_data, workflow_entity, workflow_statistics")
        assert rig.blind("tables")['source_up{source="postgres"}'] == 1
        rig.until(lambda now: now.has("lock_contention"), "the finding")
        assert rig.vitals.status()["findings"][0]["subject"]["application_name"] == "migration"
    rig.recovered()
    rig.counted_every_run()


def redis_flushed(rig):
    start(rig)
    rig.redis.client().incrby("bull:jobs:id", 1000)
    before = rig.until(lambda now: now[ARRIVALS] > 1000, "the arrivals")[ARRIVALS]
    rig.redis.client().flushall()
    rig.goes_on("redis")
    rig.recovered()
    assert before < rig.vitals.metrics()[ARRIVALS] < before + 1000


def schema_absent_then_created(rig):
    rig.start_servers(schema=False)
    rig.serve()
    rig.until(lambda now: now.up("queue") and now.up("sessions"), "the servers")
    rig.blind("tables")
    assert "DB_POSTGRESDB_SCHEMA" in rig.error("executions")
    load_n8n_schema(rig.postgres, DEFAULT_N8N)
    rig.recovered()
    rig.counted_every_run()


def jobs_vanish_between_two_reads(rig):
    start(rig, through_links=True)
    rig.redis_link.latency_seconds = 0.15  # A job lives for 0.1 s.
    first = len(rig.scrapes)
    taken = 'collector_last_success_timestamp_seconds{collector="queue"}'

    def sightings():
        return {
            now[taken] for _, now in rig.scrapes[first:] if now['queue_jobs{queue="jobs",state="active"}']
        }

    wait_for(lambda: len(sightings()) >= 4, "active jobs to be seen", 180)
    for _, now in rig.scrapes[first:]:
        assert now.up("queue") and not now.has("jobs_stalled") and not now.has("executions_lost")
        assert not now.get('queue_orphaned_jobs{queue="jobs"}')
    rig.recovered()


def n8n_clock_minutes_off(rig, seconds):
    rig.skew_seconds = seconds
    began = time.monotonic()
    start(rig)
    rig.goes_on("redis", "tables")
    rig.recovered()
    for _, now in rig.scrapes:
        ages = [value for series, value in now.items() if "job_age_seconds" in series]
        assert max(ages, default=0) < min(60, time.monotonic() - began)
        assert not now.has("backlog_growing") and not now.has("slots_hung")
    rig.counted_every_run()


def own_clock_minutes_off(rig, seconds):
    """Then it is put right, as NTP would, while n8n-vitals runs."""
    rig.start_servers()
    offset = rig.redis.folder / "offset"
    offset.write_text(f"{seconds:+}")
    library = conda("libfaketime").parent / "lib" / "faketime" / "libfaketimeMT.so.1"
    faking = [f"FAKETIME_TIMESTAMP_FILE={offset}", "FAKETIME_CACHE_DURATION=1", "DONT_FAKE_MONOTONIC=1"]
    rig.serve(["env", f"LD_PRELOAD={library}", *faking])
    rig.healthy()
    assert rig.vitals.metrics()["report_timestamp_seconds"] == pytest.approx(time.time() + seconds, abs=60)
    offset.write_text("+0")
    rig.until(lambda now: abs(now["report_timestamp_seconds"] - time.time()) < 60, "the right time", 120)
    rig.recovered()
    for _, now in rig.scrapes:
        assert max((value for series, value in now.items() if "job_age_seconds" in series), default=0) < 60
    rig.counted_every_run()


def data_volume_full(rig):
    """A real ENOSPC, on a small file system in a mount namespace of its own."""
    rig.start_servers()
    mount = 'mkdir data && mount -t tmpfs -o size=8m tmpfs data && exec "$@"'
    rig.serve(["unshare", "--map-root-user", "--mount", "sh", "-c", mount, "sh"])
    rig.healthy()
    filler = Path(f"/proc/{rig.vitals.process.pid}/root{rig.vitals.data_dir}/filler")
    with pytest.raises(OSError, match="No space"):
        filler.write_bytes(bytes(9_000_000))
    rig.until(lambda now: now["history_up"] == 0, "history to fail", 300)
    assert rig.vitals.status()["history"]["state"] == "full"
    rig.healthy()
    filler.unlink()
    rig.until(lambda now: now["history_up"] == 1, "history to resume")
    rig.recovered()
    rig.counted_every_run()


def history_cannot_grow(rig):
    """A full data directory, as far as one can be had without privileges."""
    start(rig)
    process = psutil.Process(rig.vitals.process.pid)
    unlimited = process.rlimit(psutil.RLIMIT_FSIZE)
    process.rlimit(psutil.RLIMIT_FSIZE, (8192, unlimited[1]))  # Room for the log, but for no database.
    rig.until(lambda now: now["history_up"] == 0, "history to fail")
    assert str(rig.vitals.data_dir) in rig.vitals.status()["history"]["error"]
    rig.healthy()
    process.rlimit(psutil.RLIMIT_FSIZE, unlimited)
    rig.until(lambda now: now["history_up"] == 1, "history to resume")
    rig.recovered()
    rig.counted_every_run()


def sigterm_while_both_servers_hang(rig):
    start(rig, through_links=True)
    rig.redis_link.black_hole = rig.postgres_link.black_hole = True
    rig.until(lambda now: not now.ok, "the hang to show", 30)

    def terminate():
        rig.vitals.process.stop(grace_seconds=10)  # Docker's grace.
        assert rig.vitals.logged().endswith("Stopped\n")
        rig.redis_link.black_hole = rig.postgres_link.black_hole = False

    rig.restart_vitals(terminate)
    rig.recovered()


def kill_9(rig):
    start(rig)
    before = rig.until(lambda now: now[SUCCESSES] > 20, "some runs")
    rig.restart_vitals(rig.vitals.kill)
    after = rig.until(lambda now: SUCCESSES in now and ARRIVALS in now, "the counters")
    assert after[SUCCESSES] < before[SUCCESSES] and after[ARRIVALS] < before[ARRIVALS]
    rig.recovered()
    assert rig.vitals.status()["history"]["state"] == "ok"


FAULTS = [
    *(
        (fault, source)
        for fault in (frozen, dropping_packets, killed_then_restarted, down_at_start)
        for source in ("postgres", "redis")
    ),
    (tables_locked,),
    (full_before_we_connect,),
    (full_after_we_connect,),
    (history_cannot_grow,),
    (jobs_vanish_between_two_reads,),
    (sigterm_while_both_servers_hang,),
    (kill_9,),
    (our_sessions_terminated,),
    (redis_flushed,),
    (schema_absent_then_created,),
    (n8n_clock_minutes_off, 300),
    (n8n_clock_minutes_off, -300),
]
NEEDING_MORE = [(data_volume_full,), (own_clock_minutes_off, 300), (own_clock_minutes_off, -300)]
"""Mount namespaces, or libfaketime."""


@pytest.fixture(scope="module")
def trials(side_by_side):
    def trial(fault, interval_seconds):
        function, *arguments = fault
        with Rig(interval_seconds) as rig:
            function(rig, *arguments)

    return side_by_side(trial)


@pytest.mark.parametrize(
    "fault",
    [*FAULTS, *(pytest.param(fault, marks=pytest.mark.full) for fault in NEEDING_MORE)],
    ids=lambda fault: "-".join([fault[0].__name__, *map(str, fault[1:])]),
)
@pytest.mark.parametrize("interval_seconds", [0.5, pytest.param(5, marks=pytest.mark.full)])
def test_it_stays_truthful_and_recovers(trials, request, fault, interval_seconds):
    trials[request.node.nodeid].result()
