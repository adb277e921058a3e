"""Triggers in the metrics and in the report on a period."""

import json
from dataclasses import replace

from n8n_vitals.outputs.period_report import build_report, formats
from n8n_vitals.outputs.period_report.selection import Selection
from tests.dashboard.sources import replay_of
from tests.dashboard.trigger_states import MIXED, POLLS_FAIL, state, tick_of
from tests.runtime.builders import T0, finding, tick
from tests.runtime.test_metrics import publish, series


def test_every_kind_and_state_is_counted_and_each_trigger_has_its_series():
    publication = publish(tick_of(MIXED))
    counts, named = series(publication, "triggers"), series(publication, "trigger_info")

    assert (len(counts), sum(counts.values())) == (24, 7)
    assert (counts["poller", "failing"], counts["chat", "failing"]) == (2, 0)
    assert len(named) == 7
    assert ("news", "News", "Read the feed", "poller", "failing", "poll_errors") in named
    assert series(publication, "trigger_last_fired_timestamp_seconds") == {
        ("news", "Read the feed"): T0 - 4000,
        ("prices", "Read the feed"): T0 - 4000,
        ("backup", "Schedule"): T0 - 7200,
        ("news", "Webhook"): T0 - 2,
    }


def test_of_many_triggers_all_are_counted_and_a_hundred_are_shown_with_the_broken_among_them():
    states = [state(f"w{n:04}", node=node, last_fired_at=T0) for n in range(1000) for node in "ab"]
    publication = publish(tick_of([*states, state("zz", health="silent")]))
    named = series(publication, "trigger_info")

    assert sum(series(publication, "triggers").values()) == 2001
    assert (len(named), len(series(publication, "trigger_last_fired_timestamp_seconds"))) == (100, 99)
    assert publication.metrics.count(b"\nn8n_vitals_trigger") <= 225
    assert [labels[0] for labels in named if labels[4] == "silent"] == ["zz"]


def test_triggers_that_cannot_be_read_are_absent_and_not_zero():
    assert series(publish(tick_of(MIXED, readings=())), "triggers") == {}
    unread = publish(tick_of((), unread=4))
    assert (series(unread, "triggers"), series(unread, "trigger_unread_workflows")) == ({}, {(): 4})


def report_on(*ticks, stored=False, tag=None):
    history, end = replay_of(list(ticks)).history, ticks[-1].snapshot.report.sampled_at
    return build_report(history, history.at(end) if stored else ticks[-1].snapshot, T0, end, Selection(tag))


def trouble():
    missed_deadline = finding("workflow_silent", reason="deadline_missed", subject={"workflow_id": "backup"})
    findings = (replace(POLLS_FAIL, since=T0), replace(missed_deadline, since=T0))
    return [tick_of(MIXED, T0 + 5 * n, findings) for n in range(7)]


def test_the_report_has_the_triggers_at_its_end_and_their_incidents():
    for stored in (False, True):
        report = report_on(*trouble(), stored=stored)
        text, triggers = (
            formats.as_text(report, formats.UTC, str),
            json.loads(formats.as_json(report))["triggers"],
        )

        assert "2 of 7 triggers are failing, 1 is silent, and 1 cannot be judged." in text
        assert "- News, trigger Read the feed, is failing: Its last 5 polls ended in HTTP 503." in text
        assert "- Triggers had 1 incident, open for 30 s in all." in text
        assert triggers["counts"] == {"failing": 2, "silent": 1, "unjudged": 1, "working": 3}
        assert [it["since"] for it in triggers["broken"]] == ["2026-12-24T23:55:00Z"] * 2 + [None]


def test_a_report_on_a_tag_tells_nothing_of_other_workflows_triggers():
    news, orders = report_on(*trouble(), tag="n").triggers, report_on(*trouble(), tag="o")

    assert (news.summary, news.incident_count) == ("1 of 2 triggers is failing", 1)
    assert (orders.triggers.summary, orders.triggers.broken) == ("The one trigger is working", ())
    assert "feeds.example.com" not in formats.as_markdown(orders)


def test_history_gives_no_counts_for_a_tag_and_an_earlier_releases_gives_none_at_all():
    stored = report_on(*trouble(), stored=True, tag="n").triggers
    assert (stored.counts, [it.workflow_id for it in stored.broken]) == (None, ["news"])
    assert json.loads(formats.as_json(report_on(tick(T0), tick(T0 + 5))))["triggers"] is None
