"""The curve, the account's bar, and what each change did."""

import re
from dataclasses import replace

import pytest

from n8n_vitals.history import thinning
from n8n_vitals.model.history import Series
from n8n_vitals.model.report import Scale, SlotAccount, SlotTerm
from n8n_vitals_dashboard.pages.throughput import MOST_DOTS, smoothed
from tests.dashboard import saturated
from tests.dashboard.documents import client_of, read
from tests.dashboard.saturated import CAUSE, END, HOST, NO, NOTHING
from tests.dashboard.sources import replay_of
from tests.runtime.builders import DAY, T0, tick

SENTENCE = "Workers went from 2 to 4 at 2026-12-25 00:08:00 UTC. Runs still finish at 3.0/s, so go back to 2."


@pytest.fixture(scope="module")
def source():
    return replay_of(saturated.course())


def traces(page):
    return {
        trace["name"]: list(zip(trace["x"], trace["y"], strict=True))
        for trace in page.figure("throughput")["data"]
    }


def incident_page(source):
    found = next(one for one in source.history.incidents(0, 2 * T0) if one.finding.key == CAUSE.key)
    return read(source, f"/incidents/{found.id}")


def test_the_queue_page_plots_the_curve_with_its_knee_and_the_answer(source):
    page = read(source, "/queue")
    drawn, (flow,) = traces(page), source.latest().snapshot.report.flows
    assert drawn["Knee"] == [(9, 3)]
    assert drawn["Latest"] == [(24, pytest.approx(flow.departures_per_second, abs=0.001))]
    assert min(drawn["Earlier"])[1] < 1
    assert all(2.8 < rate < 3.2 for slots, rate in drawn["Earlier"] if slots > 10)
    assert page.text("lever-jobs") == f"More slots would not finish more runs. {NO.text}"
    assert "Adding slots would not close this gap" in page.text("account-jobs")


def test_no_knee_is_drawn_without_one_or_over_the_sum_of_several_queues():
    assert "Knee" not in traces(read(replay_of([saturated.at(saturated.ONSET)]), "/queue"))
    (flow,) = saturated.at(END).snapshot.report.flows
    page = read(replay_of([saturated.at(END, flows=(flow, replace(flow, queue="other")))]), "/queue")
    assert "Knee" not in traces(page)
    assert "more than about 9 slots" in page.text("chart-throughput")


def test_slots_are_averaged_over_the_time_of_their_rate_and_never_across_a_gap():
    active = (*[2, 6] * 6, None, *[20] * 1000)
    values = {"active": active, "departures_per_second": tuple(slots and 1.0 for slots in active)}
    points = smoothed(Series(tuple(range(0, 5 * len(active), 5)), values, 5.0))
    assert [round(slots) for slots, _ in points] == [4, *[20] * (len(points) - 1)]
    assert len(points) <= MOST_DOTS


def test_the_bar_runs_from_the_usual_slots_to_those_needed_and_back_for_a_saving():
    terms = (SlotTerm("arrivals", -5), SlotTerm("service", 16, HOST), SlotTerm("slots_lost", 6))
    account = SlotAccount("jobs", 4, 15, terms)
    page = read(replay_of([saturated.at(saturated.ONSET, slot_accounts=(account,))]), "/queue")
    places = {
        span.get("class"): [float(number) for number in re.findall(r"([\d.]+)%", span.get("style"))]
        for span in page.find("account-jobs").iterfind(".//span[@style]")
    }
    assert places == {
        "track": [60],
        "part pattern-usual": [0, 20],
        "part pattern-added-0": [20, 80],
        "part pattern-saved": [75, 25],
        "veil": [75, 25],
        "flag available leftwards": [60],
        "flag needed leftwards": [75],
    }
    assert page.rows("account-jobs")[-1] == ["−", "Less work arrives than usual", "5.0 slots"]


def test_the_sum_ends_at_the_reports_figure_when_small_terms_are_left_out():
    account = SlotAccount("jobs", 4, 10.3, (SlotTerm("arrivals", 6),))
    page = read(replay_of([tick(T0, slot_accounts=(account,))]), "/queue")
    assert page.rows("account-jobs")[-1] == ["+", "Smaller changes", "0.3 slots"]
    assert "Needed now 10.3 slots" in page.text("account-jobs")


def test_now_and_its_copied_report_say_what_a_change_did_and_what_follows_from_the_cause(source):
    page = read(source, "/")
    copied = page.find("copy-report").get("data-copy")
    assert SENTENCE in page.text("experiments")
    assert f"Workers went from 2 to 4 at 2026-12-25T00:08:00Z. {NOTHING.result}" in copied
    assert all("As a result: Runs of Refunds time out" in text for text in (page.text("verdict"), copied))


def test_an_ended_incident_keeps_its_experiments_and_knee_after_history_is_thinned():
    early = [one for one in saturated.course() if one.snapshot.report.sampled_at < saturated.DOUBLED]
    cure = replace(saturated.PENDING, kind="workflow", at=END + 10, change="Orders was changed")
    cured = replace(cure, outcome="helped", result="The backlog has drained since.")
    milder = (replace(CAUSE, severity="warning"),)
    source = replay_of(
        [
            *early,
            tick(END, findings=milder, experiments=(saturated.PENDING,)),
            tick(END + 5, findings=milder, experiments=(NOTHING,), levers=(NO,)),
            tick(END + 10, findings=milder, experiments=(cure,), levers=(saturated.UNDECIDED,)),
            tick(END + 15, experiments=(cure,)),
            tick(END + 20, experiments=(cured,)),
            *(tick(END + 1800 * n) for n in range(1, 3 * 48 + 1)),
        ]
    )
    thinning.thin(source.history.writer.db, END + 3 * DAY, 14 * DAY, 10**9)
    assert source.history.at(END + 20).report.experiments == ()

    page = incident_page(source)
    assert [page.text(item) for item in page.find("experiments").iter("li")] == [
        f"No effect {SENTENCE}",
        "Helped Orders was changed at 2026-12-25 00:11:10 UTC. The backlog has drained since.",
    ]
    assert all(it.result in page.find("copy-report").get("data-copy") for it in (NOTHING, cured))
    assert traces(page)["Knee"] == [(9, 3)]
    assert len(traces(page)["Earlier"]) > 20
    assert page.text("lever-jobs").startswith("More slots could not finish more runs.")
    assert f"Calls to {HOST} take longer" in page.text("account-jobs")


@pytest.mark.parametrize("trial", [False, True])
def test_a_trial_is_called_one_by_the_api_the_metrics_and_the_page(trial):
    source = replay_of([tick(T0, scales=(Scale("jobs", 3, 2, "It may help", trial),))])
    client = client_of(source)
    assert client.get("/api/v1/scale").json["trial"] is trial
    assert f'n8n_vitals_desired_workers_trial{{queue="jobs"}} {int(trial)}' in client.get("/metrics").text
    assert ("3 recommended, as a trial" in read(source, "/queue").text("queue-jobs")) is trial
