"""One incident gives one cause with one set of figures, from its onset until its backlog has drained."""

import re
from dataclasses import replace

import pytest

from n8n_vitals.diagnosis import bugs
from n8n_vitals.diagnosis.findings import FINDINGS
from n8n_vitals.model.deployment import Mute
from n8n_vitals.model.readings import Sample
from n8n_vitals.model.readings.connections import PoolerReading
from n8n_vitals.model.readings.executions import ExecutionsReading, Tally, WorkflowsReading
from tests.diagnosis.watch import SYNC, Watch, advice, desired, loud, queue, seasoned

CRASHES = ExecutionsReading(2, elapsed_seconds=5, tallies=(Tally("w1", crashed=2),))
WITH_POOLER = {"sources": ("redis", "postgres", "pgbouncer")}


def pooler(wait_seconds):
    return PoolerReading(clients_waiting=3, max_wait_seconds=wait_seconds, pool_size=5)


def test_advice_and_signal_give_one_worker_count_and_one_drain_time():
    watch = seasoned()
    for per_second, workers in ((14, 2), (19, 2), (19, 5), (2, 5)):
        watch.traffic(seconds=45, per_second=per_second, workers=workers)
    advised = [report for report in watch.reports if "capacity_exhausted" in loud(report)]
    assert len(advised) > 10
    for report in advised:
        assert re.findall(r"(?:Run|Keep) (\d+) workers", advice(report.findings[0])) == [str(desired(report))]
        drains = [e.value for f in report.findings for e in f.evidence if e.name == "drain_seconds"]
        assert drains in ([], [report.flows[0].drain_seconds])


def test_workers_that_cure_an_overload_are_not_followed_by_more():
    watch = seasoned()
    assert desired(watch.traffic(seconds=90, per_second=14)) == 4
    watch.traffic(seconds=200, per_second=14, workers=4)
    assert max(desired(report) or 0 for report in watch.reports) == 4


def test_the_terms_of_the_account_add_up_and_the_largest_is_the_cause():
    [account] = seasoned().traffic(seconds=60, per_second=3, takes=(8.0,)).slot_accounts
    assert (account.terms[0].kind, account.terms[0].service) == ("service", "api.example")
    assert account.usual_slots + sum(term.slots for term in account.terms) == pytest.approx(
        account.needed_slots
    )
    assert account.needed_slots == pytest.approx(3 * 8, rel=0.1)
    assert account.usual_slots == pytest.approx(2, abs=1)


@pytest.mark.parametrize(
    ("trouble", "cause"),
    [({"per_second": 14}, "capacity_exhausted"), ({"per_second": 6, "takes": (8.0,)}, "downstream_slow")],
)
def test_an_incident_is_recovering_until_its_backlog_has_drained(trouble, cause):
    watch = seasoned()
    began_at = watch.now
    assert watch.traffic(seconds=90, **trouble).findings[0].since == pytest.approx(began_at, abs=6)
    watch.traffic(seconds=200, per_second=6)
    draining = [report for report in watch.reports[-40:] if report.flows[0].waiting]
    assert len(draining) > 10
    assert {report.findings[0].id for report in draining} == {cause}
    assert draining[-1].findings[0].recovering
    assert watch.ever() == {cause, "backlog_growing"}
    [ended_at] = [at for report in watch.reports for key, at in report.recovered_at.items() if cause in key]
    assert ended_at == pytest.approx(draining[-1].sampled_at, abs=10)


def test_a_failure_ends_at_its_last_bad_run_and_not_when_that_is_sure():
    watch = seasoned()
    watch.traffic(seconds=30, code="503", bad=1.0)
    cured_at = watch.now
    watch.traffic(seconds=60)
    assert [report.recovered_at for report in watch.reports if report.recovered_at] == [
        {"downstream_failing:api.example": cured_at}
    ]


def test_a_failure_stays_while_nothing_runs_and_says_how_old_its_evidence_is():
    watch = seasoned()
    watch.traffic(seconds=10, code="503", bad=1.0)
    [finding] = watch.see(seconds=600).findings
    assert "last seen 10 min ago" in finding.evidence[-1].text
    assert loud(watch.see(WorkflowsReading((replace(SYNC, active=False),)), seconds=30)) == []


def version(number, digest):
    return WorkflowsReading((replace(SYNC, version=number, steps=(replace(SYNC.steps[0], digest=digest),)),))


def test_an_edit_that_leaves_a_node_alone_keeps_its_baseline():
    watch = Watch().always(version("1", "a"))
    watch.traffic(seconds=60)
    assert loud(watch.always(version("2", "a")).traffic(seconds=60, takes=(4.0,))) == ["downstream_slow"]


def test_an_edit_during_a_slowdown_does_not_make_it_the_usual():
    watch = Watch().always(version("1", "a"))
    watch.traffic(seconds=60)
    watch.traffic(seconds=60, takes=(4.0,))
    report = watch.always(version("2", "b")).traffic(seconds=90, per_second=6, takes=(4.0,))
    assert (loud(report)[0], desired(report)) == ("downstream_slow", 2)


def test_an_edited_node_may_take_longer_and_the_edit_is_a_suspect_for_failures():
    watch = Watch().always(version("1", "a"))
    watch.traffic(seconds=60)
    watch.always(version("2", "b")).traffic(seconds=60, takes=(4.0,))
    assert watch.ever() == set()
    [finding] = watch.traffic(seconds=10, takes=(4.0,), bad=1.0).findings
    assert "sync was edited" in " ".join(evidence.text for evidence in finding.evidence)


@pytest.mark.parametrize(("per_second", "blames_load"), [(2, False), (8, True)])
def test_calls_are_blamed_for_a_slow_service_only_if_they_increased(per_second, blames_load):
    watch = Watch()
    watch.traffic(seconds=120, per_second=2, takes=(0.4,))
    finding = watch.traffic(seconds=60, per_second=per_second, takes=(1.6,)).findings[0]
    assert (finding.id, "fewer calls" in advice(finding)) == ("downstream_slow", blames_load)


@pytest.mark.parametrize("mutes", [(), (Mute("pooler_saturated"),)])
@pytest.mark.parametrize("wait_seconds", [0.1, 5.0])
def test_crashes_stay_critical_whatever_else_is_found_or_muted(wait_seconds, mutes):
    report = Watch(mutes=mutes, **WITH_POOLER).see(CRASHES, pooler(wait_seconds), seconds=30)
    absorbed = wait_seconds > 1 and not mutes
    assert (report.status, "executions_lost" in loud(report)) == ("critical", not absorbed)


def test_a_check_that_raises_leaves_only_its_own_finding_unjudged(monkeypatch):
    def broken(context):
        raise ZeroDivisionError

    monkeypatch.setattr(bugs, "_logged", set())
    monkeypatch.setitem(FINDINGS, "vacuum_behind", replace(FINDINGS["vacuum_behind"], detect=broken))
    report = seasoned().traffic(seconds=45, per_second=14)
    assert loud(report)[0] == "capacity_exhausted"
    assert [key for key, reason in report.unjudged.items() if "bug" in reason] == ["vacuum_behind"]


def test_the_window_covers_its_minutes_at_a_short_interval():
    watch = Watch(interval_seconds=0.5)
    for tick in range(500):
        watch.analyst.observe(Sample("queue", "redis", watch.now + tick / 2, reading=queue()))
    assert len(watch.analyst.window.samples("queue")) == 500


def test_a_backlog_that_has_only_grown_has_no_drain_time():
    watch = seasoned()
    watch.traffic(seconds=45, per_second=14)
    assert [report.flows[0].drain_seconds for report in watch.reports[-9:]] == [None] * 9
