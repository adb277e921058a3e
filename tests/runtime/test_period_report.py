"""The report on a week: its figures, its formats, the command and the schedule."""

import csv
import gzip
import io
import json
from dataclasses import replace
from datetime import datetime
from pathlib import Path

import pytest
from click.testing import CliRunner

from n8n_vitals.history import schema
from n8n_vitals.history.store import Store
from n8n_vitals.model.readings.executions import (
    Execution,
    ExecutionsReading,
    NodeTrace,
    PayloadsReading,
    Tally,
    Trace,
    Workflow,
    WorkflowsReading,
)
from n8n_vitals.model.report import Flow, Growth, Headroom
from n8n_vitals.outputs.period_report import build_report, formats
from n8n_vitals.outputs.period_report.selection import Selection, SelectionError
from n8n_vitals.outputs.period_report.sending import ReportSender
from n8n_vitals.settings import SettingsError, load_settings
from n8n_vitals_cli.main import main
from tests.runtime.builders import DAY, DEPLOYMENT, HOUR, T0, finding, record, tick

END = T0 + 14 * DAY
STEP = 6 * HOUR
WORKFLOWS = WorkflowsReading(
    (
        Workflow("steady", "=cmd() @all", tags=("Billing",), project="Shop"),
        Workflow("breaks", "Sync, “CRM”", tags=("crm", "Billing"), project="Sales"),
        Workflow("slows", "Render", tags=(), project="Shop"),
        Workflow("stops", "007", tags=(), project="Shop"),
    )
)


def six_hours(at):
    """In the second week one workflow fails, one slows down and one stops. The slots fill day by day."""
    later = at > T0 + 7 * DAY
    tallies = [
        Tally("steady", 100 + later, wait_buckets={2: 90 + later, 12: 10}),
        Tally("breaks", 40 if later else 50, 10 if later else 0),
        Tally("slows", 10, run_buckets={5: 10}, run_sum_seconds=50 if later else 20),
        *([] if later else [Tally("stops", 5)]),
    ]
    asked = Trace(
        Execution(int(at), "steady", "success"),
        nodes=(NodeTrace("Ask", model="m", input_tokens=7, output_tokens=3),),
    )
    broken = finding("workflow_failing", "critical", since=at, subject={"workflow_id": "breaks"})
    return tick(
        at,
        ExecutionsReading(elapsed_seconds=STEP, tallies=tuple(tallies)),
        PayloadsReading((asked,)),
        workflows=WORKFLOWS,
        findings=(broken,) * (at == T0 + 10 * DAY),
        flows=(Flow("jobs", 0, round(20 + 2 * (at - T0) / DAY), DEPLOYMENT.concurrency, slots=100),),
    )


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    store = Store(tmp_path_factory.mktemp("history"), 15, 5)
    first = tick(T0, ExecutionsReading(), workflows=WORKFLOWS)
    yield record(store, [first, *(six_hours(T0 + STEP * n) for n in range(1, 57))])
    store.close()


def week(store, selection=None, change=lambda snapshot: snapshot):
    snapshot = change(store.reader.at(END))
    return build_report(store.reader, snapshot, END - 7 * DAY, END, selection or Selection())


def test_the_figures_are_those_of_the_week_and_of_the_week_before(store):
    report = week(store)
    assert (report.figures.runs, report.figures.failed, report.before.runs) == (28 * 161, 280, 28 * 165)
    assert report.figures.started_in_time_ratio == 91 / 101
    assert (report.figures.input_tokens, report.figures.output_tokens) == (28 * 7, 28 * 3)
    assert [(it.severity, it.seconds) for it in report.incidents] == [("critical", STEP)]
    assert [(it.workflow_id, it.cause, it.count) for it in report.failures] == [
        ("breaks", "Cause not read", 280)
    ]
    assert report.notes == ()


def test_only_clear_changes_are_named(store):
    assert [(shift.workflow_id, shift.text) for shift in week(store).shifts] == [
        ("breaks", "20% of its runs failed, up from 0%."),
        ("slows", "A run took 5 s on average, up from 2 s."),
        ("stops", "It did not run. In the period before it ran 140 times."),
    ]


def test_a_period_with_nothing_before_it_is_not_compared(store):
    report = build_report(store.reader, store.reader.at(END), T0, T0 + 7 * DAY)
    assert (report.before, report.shifts) == (None, ())
    assert "too short to compare" in formats.as_markdown(report)


def test_a_wait_limit_inside_a_bucket_gives_a_lower_bound(store):
    def with_limit(seconds):
        return week(
            store, change=lambda it: replace(it, deployment=replace(DEPLOYMENT, max_wait_seconds=seconds))
        )

    assert "Started within the wait limit: at least 90%" in formats.as_markdown(with_limit(600))
    assert "Started within the wait limit: 100%" in formats.as_markdown(with_limit(900))


def test_the_nearest_limit_is_the_one_with_the_earliest_date(store):
    slots = week(store).limit
    assert (slots.limit, slots.reached_at) == ("slots", pytest.approx(END + 26 * DAY, abs=DAY))
    disk = {"headroom": (Headroom("disk", 0.3, "It takes 3 GB"),), "growth": Growth(1, True, None, 9 * DAY)}
    sooner = week(store, change=lambda it: replace(it, report=replace(it.report, **disk))).limit
    assert (sooner.limit, sooner.reached_at) == ("disk", END + 9 * DAY)


def test_a_few_days_of_growth_give_no_date(store):
    limit = build_report(store.reader, store.reader.at(END), T0, T0 + 3 * DAY).limit
    assert (limit.reached_at, "needs 7 days" in limit.text) == (None, True)


def test_a_tag_or_a_project_limits_runs_incidents_and_failures(store):
    assert {row.id for row in week(store, Selection(tag="billing")).workflows} == {"steady", "breaks"}
    shop = week(store, Selection("Billing", "shop"))
    assert (shop.figures.runs, shop.incident_count, shop.failures) == (28 * 101, 0, ())
    with pytest.raises(SelectionError, match="The tags in use are: Billing, crm"):
        week(store, Selection(tag="biling"))
    with pytest.raises(SelectionError, match="grants"):
        week(
            store, Selection(tag="crm"), lambda it: replace(it, workflows=WorkflowsReading((Workflow("w"),)))
        )


def test_names_stay_text_in_a_spreadsheet(store):
    report = build_report(store.reader, store.reader.at(END), T0, END)
    rows = list(csv.DictReader(io.StringIO(formats.as_csv(report).decode("utf-8-sig"))))
    assert [row["workflow"] for row in rows] == ["'=cmd() @all", "Sync, “CRM”", "Render", "'007"]
    assert (rows[1]["failed"], rows[1]["success_ratio"], rows[1]["mean_run_seconds"]) == ("280", "0.9", "")


def test_a_ratio_is_never_rounded_up_to_all():
    assert [formats.fine_percent(r) for r in (1, 0.999999, 0.999, 0.57, 0)] == [
        "100%",
        "99.99%",
        "99.9%",
        "57%",
        "0%",
    ]


def command(*arguments):
    return CliRunner().invoke(main, ["report", *map(str, arguments)])


def test_the_command_reads_history_while_it_is_in_use(store):
    here = "--data-dir", store.path.parent
    assert command(*here).output == formats.as_markdown(week(store))
    answer = json.loads(command(*here, "--json", "--tag", "crm", "--range", "24h").output)
    assert (answer["figures"]["failed"], answer["end"]) == (40, "2027-01-08T00:00:00Z")
    for wrong, reason in (
        ("--tag=x", "No workflow has"),
        ("--range=week", "7d"),
        ("--until=2020-01-01", "reaches"),
    ):
        refused = command(*here, wrong)
        assert (refused.exit_code, reason in refused.output) == (2, True)


def test_the_command_reads_what_the_first_release_stored(tmp_path):
    assert "There is no history" in command("--data-dir", tmp_path).output
    released = Path(__file__).with_name("formats")
    (tmp_path / schema.FILE_NAME).write_bytes(
        gzip.decompress((released / "history-1.sqlite3.gz").read_bytes())
    )
    for source in (["--data-dir", tmp_path], [released / "recording-1.jsonl.gz"]):
        assert json.loads(command(*source, "--json").output)["figures"]["runs"] > 0


def schedule(nowhere, text, **more):
    environment = {"VITALS_REPORT_SCHEDULE": text, "VITALS_NOTIFY_URLS": "json://127.0.0.1"} | more
    return load_settings(nowhere | environment).report_schedule


def test_a_schedule_follows_the_wall_clock_of_its_zone(nowhere):
    def at(text):
        return datetime.fromisoformat(text).timestamp()

    weekly = schedule(nowhere, "Monday 8:00 Europe/Berlin")
    assert weekly.last_period(at("2027-03-29T06:00Z")) == (at("2027-03-22T07:00Z"), at("2027-03-29T06:00Z"))
    assert weekly.last_period(at("2027-03-29T05:59Z"))[1] == at("2027-03-22T07:00Z")
    assert schedule(nowhere, "daily 07:30").last_period(T0) == (T0 - 40.5 * HOUR, T0 - 16.5 * HOUR)


@pytest.mark.parametrize(
    ("text", "more", "reason"),
    [
        ("0 8 * * 1", {}, "mon 08:00"),
        ("mon 25:00", {}, "24-hour"),
        ("mon 08:00 Berlin", {}, "time zone"),
        ("mon 08:00", {"VITALS_NOTIFY_URLS": ""}, "needs VITALS_NOTIFY_URLS"),
    ],
)
def test_a_wrong_schedule_is_refused(nowhere, text, more, reason):
    with pytest.raises(SettingsError, match=reason):
        schedule(nowhere, text, **more)


def test_the_report_is_sent_once_also_when_it_fell_due_during_a_restart(store, nowhere):
    sent, due = [], END - 6 * HOUR
    thursday = schedule(nowhere, "thu 18:00", VITALS_REPORT_TAG="crm")

    def process(last_tick_before, *times):
        sender = ReportSender(
            thursday, store.reader, lambda *it: sent.append(it), "https://v.test", times[0], last_tick_before
        )
        for at in times:
            sender.tick(tick(at, workflows=WORKFLOWS).snapshot)

    process(None, due - 10, due - 5)
    process(due - 5, due + 60, due + 65)
    process(due + 65, due + 300)
    [(key, message)] = sent
    assert (key, message.title) == ("report-2027-01-07T18:00:00Z", "Weekly report")
    assert "- Runs: 1,400" in message.body
    assert message.body.endswith("https://v.test/report?range=168h&at=2027-01-07T18:00:00Z&tag=crm")
