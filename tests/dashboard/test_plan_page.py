import json
import shlex
from dataclasses import replace

import pytest
from click.testing import CliRunner
from playwright.sync_api import expect

from n8n_vitals.model.deployment import Deployment, Figure, HostLimit
from n8n_vitals.model.readings.executions import ExecutionsReading, Tally, Workflow, WorkflowsReading
from n8n_vitals.model.report import Budget, Flow, NodeLoad, WorkflowLoad
from n8n_vitals_cli.plan import plan as command
from tests.dashboard import saturated
from tests.dashboard.documents import Document, read, shared_client_of
from tests.dashboard.saturated import HOST
from tests.dashboard.sources import during, replay_of
from tests.runtime.builders import T0, finding, tick

BUDGET = Budget({"main": 1, "webhook": 2, "worker": 2}, {"worker": Figure(10)}, 0, 10, 60, 97, "server", 5)


def traffic(*stretches):
    """Each stretch: its ticks, jobs a second, slot time, and findings."""
    steps = [stretch[1:] for stretch in stretches for _ in range(stretch[0])]
    return replay_of(
        [
            tick(
                T0 + 5 * step,
                flows=(Flow("jobs", 0, 0, Figure(10, "observed"), 0, 2, 20, rate, rate, slot_seconds),),
                budget=BUDGET,
                findings=tuple(findings),
            )
            for step, (rate, slot_seconds, *findings) in enumerate(steps)
        ]
    )


@pytest.fixture(scope="module")
def steady():
    return traffic((20, 15.0, 2.0))


def form(page):
    return {field.get("name"): field.get("value") for field in page.find("figures").iter("input")}


def test_twice_the_measured_peak_on_pools_of_ten_needs_120_connections(steady):
    page = read(steady, "/plan")
    assert "30 executions/s on 8 workers at concurrency 10 does not fit" in page.text("answer")
    assert "2 times the highest rate that n8n has completed so far, which is 15" in page.text("answer")
    assert (
        "1 main × 10 + 2 webhook processes × 10 + 8 workers × 10 + 0 for other clients + 10 kept free = 120"
        in page.text("checks")
    )


def test_a_short_burst_is_no_peak_and_an_incident_does_not_set_the_slot_time():
    values = form(
        read(
            traffic((30, 2.0, 1.0), (1, 26.0, 1.0), (20, 2.0, 1.0), (20, 1.0, 9.0, finding("slots_hung"))),
            "/plan",
        )
    )
    assert (values["rate"], values["slot_seconds"]) == ("4", "1")


def test_a_slot_time_measured_only_in_an_incident_says_so():
    assert "while n8n was not healthy" in read(traffic((20, 1.0, 9.0, finding("slots_hung"))), "/plan").text(
        "answer"
    )


def test_sending_the_form_unchanged_gives_the_same_plan_and_so_does_its_command():
    source = during("capacity_exhausted")
    page = read(source, "/plan")
    assert read(source, "/plan", **form(page)).text("result") == page.text("result")
    [typed] = page.values("data-copy")
    result = CliRunner().invoke(command, [*shlex.split(typed.replace("\\\n", ""))[2:], "--json"])
    assert json.loads(result.output)["summary"] in page.text("answer")


def test_an_emptied_field_is_not_filled_in_again(steady):
    page = read(steady, "/plan", **form(read(steady, "/plan")) | {"connection_limit": ""})
    assert "PostgreSQL connections" in page.text("unchecked")


def test_a_throttling_service_objects_until_its_limit_is_given():
    source = during("downstream_throttling")
    page, cause = read(source, "/plan"), source.latest().snapshot.report.findings[0]
    assert "do not add workers" in page.text("answer")
    assert cause.summary in page.text("answer")
    values = form(page)
    row = next(name for name, value in values.items() if value == cause.subject["host"]).removesuffix(".name")
    answer = read(source, "/plan", **values | {f"{row}.max_concurrent": "1"}).text("answer")
    assert f"does not fit. The first limit is {cause.subject['host']}" in answer
    assert cause.summary not in answer


@pytest.mark.parametrize(
    ("figures", "message"),
    [
        ({"rate": "-5"}, "Peak rate should be a number from 0.0001 to 100000."),
        ({"rate": "1.125"}, "Peak rate could mean two things: write 1125 or 1.1250."),
        ({"slot_seconds": "0"}, "Time per execution should be a number from 0.001 to"),
        ({"concurrency": "1e99"}, "Concurrency should be a whole number from 1 to 1,000."),
        ({"multiplier": "nan"}, "Multiplier should be a number from 0.01 to 1000."),
        ({"multiplier": "0"}, "Multiplier should be a number from 0.01 to 1000."),
        (
            {"rate": "1000", "multiplier": "1000"},
            "Multiplier gives a rate that should be a number from 0.0001 to",
        ),
        ({"disk_size": "lots"}, "Disk should be a size from 10 MB to 10 PB."),
        ({"disk_size": "50"}, "Disk needs a unit: write 50MB or 50GB."),
        ({"payload_size": "1.5"}, "Data per execution needs a unit: write 1.5kB or 1.5MB or 1.5GB."),
        ({"utilisation": "80"}, "Utilisation needs a percent sign: write 80%."),
        ({"retention_hours": "1.000"}, "Retention hours could mean two things: write 1000 or 1."),
        ({"max_wait_seconds": "5e-324", "burst": "9"}, "Wait limit should be a number from 0.001 to"),
        ({"hosts.7.max_rate": "5"}, "Service 1, host is required."),
    ],
)
def test_an_absurd_figure_gets_a_message_and_no_plan(steady, figures, message):
    page = read(steady, "/plan", **figures)
    assert message in page.text("answer")
    assert (page.find("checks"), page.values("aria-invalid")) == (None, ["true"])


def test_a_rate_below_the_measured_average_can_be_planned_for(steady):
    assert "1 executions/s fits on 1 worker" in read(steady, "/plan", rate="1").text("answer")


def test_without_measurements_it_asks_for_figures(just_started):
    assert "Too little traffic has been measured" in read(just_started, "/plan").text("answer")
    answer = read(just_started, "/plan", rate="10", slot_seconds="1").text("answer")
    assert "No limit was checked A peak of 10 executions/s needs 2 workers" in answer


def test_a_plan_that_needs_more_workers_than_there_are_is_not_an_all_clear(steady):
    page = read(steady, "/plan", connection_limit="1000")
    assert page.text("answer").startswith("Your present workers are not enough for this peak")
    assert "30 executions/s (2 × the measured one) needs 8 workers at concurrency 10, and" in page.text(
        "answer"
    )
    assert "worker memory" in page.text("not-checked")


def test_every_wrong_field_gets_its_message(steady):
    page = read(steady, "/plan", multiplier="x", disk_size="50", mains="0", average_rate="99")
    assert page.values("aria-invalid") == ["true"] * 4


def test_the_disk_follows_the_planned_load():
    quiet = traffic((20, 0.25, 2.0))
    sizes = {"payload_size": "100kB", "retention_count": "0", "disk_size": "100GB"}
    doubled = read(quiet, "/plan", **sizes)
    assert "Average rate: 0.25/s (measured) × 2 = 0.5 executions/s" in doubled.text("answer")
    assert "61 GB of 100 GB" in doubled.text("checks")

    planned = read(quiet, "/plan", **form(doubled) | {"rate": "5", "slot_seconds": "8"})
    assert "Average rate: 0.25/s (measured) × 20 = 5 executions/s" in planned.text("answer")
    assert "The first limit is the disk" in planned.text("answer")
    assert "5 executions/s (the average rate) × 336 hours = 6,048,000 executions" in planned.text("checks")
    assert read(quiet, "/plan", **form(planned)).text("result") == planned.text("result")


def test_an_entered_time_is_not_called_measured():
    unhealthy = traffic((20, 1.0, 9.0, finding("slots_hung")))
    answer = read(unhealthy, "/plan", slot_seconds="8").text("answer")
    assert "Time per execution: 8 s (entered)" in answer
    assert "was measured" not in answer


def test_in_an_overload_the_plan_starts_from_the_reports_own_load():
    values = form(read(traffic((40, 2.0, 1.0), (2, 9.0, 3.0, finding("capacity_exhausted"))), "/plan"))
    assert (values["rate"], values["slot_seconds"]) == ("9", "3")


@pytest.mark.servers
def test_another_range_measures_again_and_keeps_what_was_typed(serve, visit):
    page = visit(serve(traffic((20, 8.0, 2.0), (200, 1.0, 2.0))), "/plan")
    expect(page.get_by_label("Peak rate", exact=True)).to_have_value("8")
    page.get_by_label("Time per execution").fill("7")
    page.get_by_role("link", name="15m").click()
    expect(page.get_by_label("Peak rate", exact=True)).to_have_value("1")
    expect(page.locator("#answer")).to_contain_text("7 s (entered)")


def test_the_plan_starts_from_a_measured_limit_and_advises_no_worker_beyond_it():
    source = replay_of(saturated.course())
    page = read(source, "/plan")
    assert page.text("measured-limits") == (
        f"{HOST} serves about 9 calls at once, and 3 calls/s. This was measured at 2026-12-25 00:09:00 UTC."
        " The plan uses this limit."
    )
    assert "More than 2 workers at concurrency 6 would not help, and you have 4" in page.text("answer")
    assert saturated.NO.text in page.text("lever-jobs")
    assert read(source, "/plan", **form(page)).text("result") == page.text("result")
    [typed] = page.values("data-copy")
    result = CliRunner().invoke(command, [*shlex.split(typed.replace("\\\n", ""))[2:], "--json"])
    assert [json.loads(result.output)[key] for key in ("workers", "limited_by")] == [2, HOST]


@pytest.mark.parametrize("origin", ["configured", "entered"])
def test_a_limit_that_is_given_replaces_the_measured_one_but_the_lever_still_objects(origin):
    deployment = Deployment(host_limits={HOST: HostLimit(100)} if origin == "configured" else {})
    source = replay_of([*saturated.course(), saturated.at(saturated.END + 5, deployment=deployment)])
    typed = {"hosts.0.max_concurrent": "100"} if origin == "entered" else {}
    page = read(source, "/plan", **form(read(source, "/plan")) | typed)
    assert "configured or entered in its place" in page.text("measured-limits")
    assert page.text("answer").startswith("The numbers fit, but do not add workers yet")
    assert "needs 5 workers" in page.text("answer")


def test_the_limit_of_a_node_without_a_host_is_planned_with_and_an_idle_service_is_left_out():
    load = WorkflowLoad("w1", "Orders", 1.0, 9.0, 3.0, nodes=(NodeLoad("Send", "call", None, 3.0, 3.0),))
    limits = tuple(replace(saturated.LIMIT, service=name) for name in ("w1/Send", "idle.example.com"))
    workflows = WorkflowsReading((Workflow("w1", "Orders"),))
    last = saturated.at(saturated.END + 5, loads=(load,), service_limits=limits, workflows=workflows)
    page = read(replay_of([*saturated.course(), last]), "/plan")
    assert "“Send” in Orders cannot serve this peak" in page.text("answer")
    assert "The plan leaves it out" in page.text(page.find("measured-limits")[1])


def test_a_silenced_incident_does_not_set_the_slot_time():
    silenced = finding("downstream_slow", bottleneck="downstream", muted="Known")
    assert form(read(traffic((20, 2.0, 1.0), (20, 2.0, 9.0, silenced)), "/plan"))["slot_seconds"] == "1"


def test_quick_runs_in_the_healthy_past_do_not_leave_a_limit_with_too_few_slots():
    quick = Flow("jobs", 0, 1, Figure(6), 0, 2, 12, 2.0, 2.0, 0.5)
    past = [tick(T0 + 5 * step, flows=(quick,)) for step in range(20)]
    page = read(replay_of([*past, saturated.at(saturated.END)]), "/plan")
    assert form(page)["slot_seconds"] == "3"
    assert "More than 2 workers at concurrency 6 would not help" in page.text("answer")


@pytest.mark.parametrize(
    ("typed", "headline"),
    [
        ({"rate": "5"}, "A peak of 5 executions/s needs 2 workers"),
        ({"rate": "1,5"}, "A peak of 1.5 executions/s needs 1 worker"),
        ({"rate": "5", "multiplier": "2"}, "A peak of 10 executions/s (2 × the entered one) needs 3 workers"),
        ({"multiplier": "1.125"}, "A peak of 16.875 executions/s (1.125 × the measured one)"),
        ({"utilisation": "0,5"}, "A peak of 30 executions/s (2 × the measured one) needs 12 workers"),
    ],
)
def test_the_headline_is_about_what_was_typed(steady, typed, headline):
    assert headline in read(steady, "/plan", **form(read(steady, "/plan")) | typed).text("answer")


def test_an_average_that_is_typed_is_not_doubled(steady):
    page = read(steady, "/plan", average_rate="3", stored_size="1kB", disk_size="1GB")
    assert "3 executions/s (the average rate)" in page.text("checks")


def test_a_typo_in_the_peak_loses_nothing(steady):
    before = read(steady, "/plan")
    wrong = read(steady, "/plan", **form(before) | {"rate": "15o"})
    assert form(wrong) == form(before) | {"rate": "15o"}
    assert read(steady, "/plan", **form(wrong) | {"rate": "15"}).text("result") == before.text("result")


def follow(source, address):
    return Document(shared_client_of(source).get(address, follow_redirects=True).text)


def test_the_address_after_a_range_button_gives_the_same_plan_later():
    source, later = traffic((20, 8.0, 2.0), (200, 1.0, 2.0)), traffic((220, 3.0, 9.0, finding("slots_hung")))
    typed = form(read(source, "/plan")) | {"concurrency": "4", "rate": "1", "range": "15m"}
    address = shared_client_of(source).get("/plan", query_string=typed).location
    page = follow(source, address)
    assert "A peak of 1 executions/s needs 1 worker at concurrency 4" in page.text("answer")
    assert follow(later, address).text("result") == page.text("result")


def test_a_copied_link_keeps_the_limit_that_was_measured(steady):
    page = read(replay_of(saturated.course()), "/plan")
    opened = follow(steady, page.find("copy-link").get("data-copy-link"))
    assert [opened.text(id) for id in ("checks", "measured-limits")] == [
        page.text(id) for id in ("checks", "measured-limits")
    ]


SYNC = Workflow("w1", "Sync")


@pytest.mark.parametrize(
    ("tallies", "saves", "workflow", "share", "needed"),
    [
        ([Tally("w1", 49, 1)], True, SYNC, "100%", "244 GB"),
        ([Tally("w1", 49, 1)], False, SYNC, "2%", "4.9 GB"),
        ([Tally("w1", 49, 1)], True, replace(SYNC, saves_successes=False), "2%", "4.9 GB"),
        ([Tally("w1", 49, 1, unsaved_successes=49)], True, SYNC, "2%", "4.9 GB"),
        ([Tally("w1", 40), Tally("w2", 10)], True, replace(SYNC, saves_successes=False), "20%", "49 GB"),
        ([Tally("w1", 25, 25, unsaved_failures=25)], True, SYNC, "50%", "122 GB"),
    ],
)
def test_only_runs_that_n8n_saves_fill_the_disk(tallies, saves, workflow, share, needed):
    fields = {
        "flows": (Flow("jobs", 0, 0, Figure(10), 0, 2, 20, 10.0, 10.0, 1.0),),
        "deployment": Deployment(saves_successes=saves),
        "workflows": WorkflowsReading((workflow,)),
    }
    runs = ExecutionsReading(elapsed_seconds=5.0, tallies=tuple(tallies))
    source = replay_of([tick(T0 + 5 * step, runs, **fields) for step in range(20)])
    page = read(source, "/plan", stored_size="10kB", retention_count="0", disk_size="4GB")
    assert form(page)["saved_share"] == share
    assert f"{needed} of 4 GB" in page.text("checks")
    assert ("stop saving successful runs" in page.text("checks")) == (share == "100%")
