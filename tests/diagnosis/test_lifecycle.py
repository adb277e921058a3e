"""The phases of a finding, with checks that detect whatever the test says."""

from dataclasses import replace
from itertools import groupby

import pytest

from n8n_vitals.diagnosis.findings import FINDINGS
from n8n_vitals.diagnosis.findings.base import CannotJudge, Detection, Scope
from n8n_vitals.model.report import Finding
from tests.diagnosis.faults import Faulty, told
from tests.diagnosis.watch import loud

CAUSE, EFFECT = "lock_contention", "workflow_failing"


@pytest.fixture
def detected(monkeypatch):
    """By finding id: its detection, or what its check raises."""
    found = {}

    def check(finding_id):
        def detect(context):
            if isinstance(found.get(finding_id), Exception):
                raise found[finding_id]
            return [found[finding_id]] if finding_id in found else []

        return detect

    for finding_id in (CAUSE, EFFECT):
        monkeypatch.setitem(FINDINGS, finding_id, replace(FINDINGS[finding_id], detect=check(finding_id)))
    return found


def cause(severity="warning", **fields):
    return Detection(Finding(CAUSE, "A lock", severity), leads_to=frozenset({"failure"}), **fields)


def effect(severity="warning", **fields):
    return Detection(Finding(EFFECT, "Runs fail", severity), trouble="failure", **fields)


def phases(watch, key, seconds):
    """One for each tick, and None while it is closed."""
    seen = []
    for _ in range(seconds // 5):
        watch.run(5)
        seen.append(track.phase if (track := watch.tracks().get(key)) else None)
    return seen


def test_a_finding_is_pending_until_it_has_lasted_and_lingers_when_it_is_gone(detected):
    watch = Faulty()
    detected[CAUSE] = cause(confirm_seconds=9, linger_seconds=10)
    assert phases(watch, CAUSE, 15) == ["pending", "pending", "open"]
    detected.clear()
    assert phases(watch, CAUSE, 15) == ["open", "open", None]
    assert [report.status for report in watch.reports[-6:]] == ["ok", "ok", *["warning"] * 3, "ok"]


def test_a_pending_finding_starts_again_after_a_gap(detected):
    watch = Faulty()
    for _ in range(2):
        detected[CAUSE] = cause(confirm_seconds=9)
        assert phases(watch, CAUSE, 10) == ["pending", "pending"]
        detected.clear()
        assert phases(watch, CAUSE, 5) == [None]


def test_an_open_finding_stays_for_a_minute_and_a_half_when_it_cannot_be_judged(detected):
    watch = Faulty()
    detected[CAUSE] = cause()
    watch.run(5)
    detected[CAUSE] = CannotJudge("No data")
    assert phases(watch, CAUSE, 95) == [*["open"] * 18, None]


def test_a_severity_falls_only_after_half_a_minute(detected):
    watch = Faulty()
    detected[CAUSE] = cause("critical")
    watch.run(5)
    detected[CAUSE] = cause("warning")
    assert (watch.run(30).status, watch.run(5).status) == ("critical", "warning")


def test_a_consequence_confirms_its_cause_and_opens_when_it_outlasts_it(detected):
    watch = Faulty()
    detected |= {CAUSE: cause(confirm_seconds=60, linger_seconds=0), EFFECT: effect("critical")}
    assert phases(watch, EFFECT, 5) == ["listed"]
    assert (watch.reports[-1].status, watch.reports[-1].summary) == ("critical", "A lock")
    del detected[CAUSE]
    assert phases(watch, EFFECT, 5) == ["open"]
    assert watch.reports[-1].summary == "Runs fail"


def test_a_consequence_that_ended_with_its_cause_is_spent_until_another_run_goes_wrong(detected):
    watch = Faulty()
    detected |= {CAUSE: cause(linger_seconds=0), EFFECT: effect(last_bad_at=watch.now)}
    watch.run(10)
    del detected[CAUSE]
    assert (phases(watch, EFFECT, 10), told(watch.reports[-1])) == (["spent", "spent"], set())
    detected[EFFECT] = effect(last_bad_at=watch.now)
    assert phases(watch, EFFECT, 5) == ["open"]


@pytest.mark.parametrize(
    ("later", "scope", "shown"),
    [(30, "w1", [CAUSE]), (90, "w1", [CAUSE, EFFECT]), (0, "w2", [CAUSE, EFFECT])],
)
def test_a_cause_must_cover_its_consequence_and_begin_no_later(detected, later, scope, shown):
    watch = Faulty()
    detected[EFFECT] = effect(scope=Scope(workflow_ids=frozenset({"w1"})))
    watch.run(later)
    detected[CAUSE] = cause(scope=Scope(workflow_ids=frozenset({scope})))
    assert sorted(loud(watch.run(5))) == shown


def test_a_cause_is_recovering_while_its_backlog_drains_and_opens_again_if_it_returns(detected):
    watch = Faulty()
    detected[CAUSE] = cause(holds="database")
    watch.run(60, per_second=14)
    detected.clear()
    assert set(phases(watch, CAUSE, 10)) == {"recovering"}
    detected[CAUSE] = cause(holds="database")
    assert phases(watch, CAUSE, 5) == ["open"]
    detected.clear()
    assert [phase for phase, _ in groupby(phases(watch, CAUSE, 60))] == ["recovering", None]
