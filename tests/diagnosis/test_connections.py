from dataclasses import replace

import pytest

from n8n_vitals.model.deployment import Figure
from n8n_vitals.model.readings.connections import PoolerReading, Probe, ProbesReading, Session
from n8n_vitals.model.readings.executions import Execution, ExecutionsReading, Tally
from n8n_vitals.model.readings.queue import FleetReading
from tests.diagnosis.watch import (
    Watch,
    advice,
    desired,
    loud,
    n8n_client,
    queue,
    seasoned,
    sessions,
    stranger,
)

BLOCKER = Session(9, "bi", "reports", "10.0.0.50", "n8n", "other", "idle in transaction", 30.0, 30.0)
BUSY_MAIN = n8n_client(1, idle_seconds=(0.03,) * 9, turnaround_seconds=(0.04,) * 4)


def waiter(pid, blocked_by, seconds=10.0):
    return Session(pid, "n8n", owner="n8n", state="active", state_seconds=seconds, blocked_by=(blocked_by,))


def late_starts(watch, lag_seconds, *readings, seconds=40):
    """Executions that start this long after their creation, although nothing waits in the queue."""
    for _ in range(seconds // 5):
        now = watch.now
        run = Execution(int(now), "w1", "success", "webhook", now - lag_seconds, now, now + 0.1, 4.9)
        watch.see(ExecutionsReading(2, elapsed_seconds=5, finished=(run,)), *readings)
    return watch.reports[-1]


def test_lock_names_the_head_of_the_chain_and_is_not_the_pool():
    locked = sessions(notable=(BLOCKER, waiter(1, 9), waiter(2, 1), waiter(3, 1)))
    watch = seasoned()
    report = late_starts(watch, 8, locked)
    assert (watch.ever(), report.bottleneck) == ({"lock_contention"}, "database")
    assert report.findings[0].subject["application_name"] == "reports"
    assert "WHERE pid = 9 AND" in report.findings[0].commands[1]


def test_passing_row_locks_are_no_contention():
    assert loud(Watch().see(sessions(notable=(waiter(1, 2, seconds=0.02),)), seconds=30)) == []


def test_lock_waits_are_unjudged_when_states_are_hidden():
    assert "pg_monitor" in Watch().see(sessions(states_visible=False)).unjudged["lock_contention"]


def test_exhausted_pool_gets_a_size_that_fits_the_budget():
    clients = [BUSY_MAIN, n8n_client(2), n8n_client(3)]
    report = late_starts(seasoned(), 5, sessions(n8n=clients, usable=40))
    [finding] = report.findings
    assert (finding.id, finding.confidence, desired(report)) == ("pool_exhausted", "high", 2)
    assert finding.subject["client_address"] == "10.0.0.1"
    assert finding.commands == ("DB_POSTGRESDB_POOL_SIZE=10",)


def test_exhausted_pool_shows_when_all_processes_share_an_address():
    watch = Watch().always(sessions(n8n=[n8n_client(1, sessions=6)]))
    late_starts(watch, 0.02)
    report = late_starts(watch, 5)
    assert [(finding.id, finding.confidence) for finding in report.findings] == [("pool_exhausted", "medium")]


def test_busy_pool_that_keeps_up_is_no_finding():
    assert loud(late_starts(seasoned(), 0.7, sessions(n8n=[BUSY_MAIN, n8n_client(2), n8n_client(3)]))) == []


def test_worker_with_a_fast_clock_is_not_an_exhausted_pool():
    assert loud(late_starts(Watch(), 90, sessions(n8n=[n8n_client(1, sessions=6)]), seconds=200)) == []


def test_pool_gauges_are_direct_evidence():
    gauges = ProbesReading((Probe("main:5678", True, True, pool_active=2, pool_max=2, pool_pending=40),))
    report = Watch(sources=("redis", "postgres", "n8n")).see(gauges, seconds=25)
    assert [(finding.id, finding.confidence) for finding in report.findings] == [("pool_exhausted", "high")]


@pytest.mark.parametrize("scope", ["server", "database"])
def test_full_server_names_the_holder_and_never_advises_a_larger_pool(scope):
    watch = seasoned()
    report = late_starts(watch, 5, sessions(stranger(91), scope=scope))
    assert (watch.ever(), report.status) == ({"server_connections_exhausted"}, "critical")
    assert report.findings[0].subject["user"] == "bi"
    assert "DB_POSTGRESDB_POOL_SIZE" not in advice(report.findings[0])


def test_other_program_with_n8ns_login_is_not_n8n():
    hog = replace(stranger(91, user="n8n"), owner="n8n", quiet_seconds=30.0)
    [finding] = Watch().see(sessions(hog), seconds=15).findings
    assert finding.summary.endswith("reports (database user n8n) at 10.0.0.50 holds 91")


def test_busy_server_is_not_a_shortage_of_workers():
    working = sessions(n8n=[n8n_client(number, sessions=6, states={"active": 6}) for number in (1, 2, 3)])
    watch = seasoned()
    report = watch.traffic(working, seconds=60, per_second=5, overhead=2.0)
    assert (watch.ever(), desired(report)) == ({"backlog_growing"}, None)
    assert "PostgreSQL is busy" in report.findings[0].confirm[0]


def test_distant_server_shows_in_the_evidence_of_a_shortage_of_slots():
    cause = seasoned().traffic(seconds=60, per_second=5, overhead=2.0).findings[0]
    assert (cause.id, cause.confidence) == ("capacity_exhausted", "medium")
    assert "database_seconds" in [evidence.name for evidence in cause.evidence]


def test_half_full_server_is_no_finding():
    assert loud(Watch().see(sessions(stranger(45)), seconds=60)) == []


def test_being_refused_is_itself_the_diagnosis():
    report = Watch().see(sessions="full", executions="full", seconds=10)
    assert (loud(report), report.bottleneck) == (["server_connections_exhausted"], "database")


def test_names_stay_text_in_sql_advice():
    report = Watch().see(sessions(stranger(91, user='a"; --', name="it's \\")), seconds=15)
    assert """usename = 'a"; --' AND application_name = E'it''s \\\\'""" in advice(report.findings[0])
    assert 'ALTER ROLE "a""; --" CONNECTION LIMIT' in advice(report.findings[0])


@pytest.mark.parametrize(("held", "age_seconds", "leak"), [(20, 30, False), (20, 70, True), (91, 20, True)])
def test_leak_is_shown_by_age_and_stands_in_for_the_full_server(held, age_seconds, leak):
    idle = tuple(replace(BLOCKER, pid=pid, state_seconds=age_seconds) for pid in range(min(held, 40)))
    watch = Watch()
    watch.see(sessions(stranger(held, "idle in transaction"), notable=idle), seconds=15)
    assert watch.ever() == ({"idle_in_transaction"} if leak else set())


@pytest.mark.parametrize(("usable", "exceeded"), [(120, False), (97, True)])
def test_budget_of_one_main_two_webhook_processes_and_eight_workers(usable, exceeded):
    watch = Watch(pool_size=Figure(10, "configured"))
    fleet = sessions(n8n=[n8n_client(number) for number in range(11)], usable=usable)
    report = watch.see(fleet, FleetReading(1, 2, 8), queue(workers=8), seconds=25)
    assert (report.budget.needed, loud(report)) == (120, ["connection_budget_exceeded"] * exceeded)


@pytest.mark.parametrize(("waiting", "expected"), [(0, []), (12, ["pooler_saturated"])])
def test_clients_waiting_in_pgbouncer(waiting, expected):
    pooler = PoolerReading("transaction", 5, clients_waiting=waiting, max_wait_seconds=waiting / 10)
    watch = Watch(sources=("redis", "postgres", "pgbouncer"))
    assert loud(watch.see(pooler, seconds=25)) == expected


def test_process_without_sessions_is_disconnected_and_named():
    watch = seasoned()
    report = watch.see(sessions(n8n=[n8n_client(2), n8n_client(3)]), seconds=30)
    assert loud(report) == ["n8n_disconnected"]
    assert report.findings[0].subject["client_address"] == "10.0.0.1"


def test_disconnected_process_is_critical_only_when_executions_stop_being_created():
    without_main = sessions(n8n=[n8n_client(2), n8n_client(3)])
    assert seasoned().see(without_main, seconds=30).status == "critical"
    assert seasoned().traffic(without_main, seconds=30).status == "warning"


def test_a_database_that_n8n_was_never_seen_to_use_is_first_a_question_of_settings():
    unused = sessions(n8n=[])
    (doubt,) = Watch().see(unused, seconds=400).findings
    assert (doubt.id, doubt.severity, doubt.confidence) == ("n8n_disconnected", "warning", "low")
    assert "VITALS_POSTGRES_URL" in advice(doubt) and "VITALS_REDIS_URL" in advice(doubt)
    assert "restart" not in advice(doubt)

    assert seasoned().see(unused, seconds=400).status == "critical"
    unready = ProbesReading((Probe("main:5678", alive=True, ready=False),))
    assert Watch(sources=("redis", "postgres", "n8n")).see(unused, unready, seconds=30).status == "critical"
    watch = Watch()
    watch.see(unused, ExecutionsReading(2, tallies=(Tally("w1", last_run_at=watch.now - 600),)))
    assert watch.see(unused, seconds=30).status == "critical"


def test_processes_that_share_an_address_are_not_missing_when_scripts_under_their_login_leave():
    watch = Watch()
    watch.see(sessions(n8n=[n8n_client(1, sessions=6), n8n_client(8), n8n_client(9)]), seconds=30)
    assert loud(watch.see(sessions(n8n=[n8n_client(1, sessions=6)]), seconds=60)) == []
