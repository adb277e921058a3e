"""The triggers that n8n's own records show to be failing, and the state of every trigger."""

from dataclasses import replace
from itertools import count, pairwise
from pathlib import Path

import pytest

from lab.rejudge import reports_of, rounds_of
from n8n_vitals.diagnosis import Analyst
from n8n_vitals.history.recording import read_recording
from n8n_vitals.model.deployment import Mute
from n8n_vitals.model.readings.connections import Probe, ProbesReading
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
from n8n_vitals.model.readings.queue import FleetReading
from n8n_vitals.model.readings.triggers import (
    FailedPoll,
    TriggerError,
    TriggerFault,
    TriggersReading,
    WebhookCalls,
)
from n8n_vitals.model.schedules import Schedule
from n8n_vitals.model.triggers import Trigger
from tests.diagnosis.watch import DAY, HOUR, START, Watch, advice, loud

RECORDS = TriggersReading(read=("starts", "registrations", "unpublishing"))
EVERY_MINUTE = (Schedule("0 * * * * *", 59),)
HOOK = Trigger("Hook", "n8n-nodes-base.webhook", "webhook")
FORM = Trigger("Form", "n8n-nodes-base.formTrigger", "form")
EVENTS = Trigger("Events", "n8n-nodes-base.kafkaTrigger", "listener")
FEED = Trigger("Feed", "n8n-nodes-base.rssFeedReadTrigger", "poller", "news.example", None, EVERY_MINUTE)
SHEET = Trigger("Sheet", "n8n-nodes-base.googleSheetsTrigger", "poller", None, "Finance", EVERY_MINUTE)
TICK = Trigger("Tick", "n8n-nodes-base.scheduleTrigger", "schedule", schedules=(Schedule("*/10 * * * * *"),))
DOWN, REJECTED = TriggerError("server", "503", "node"), TriggerError("credentials", "401", "node")

ids = count(1000)


def workflow(name, *triggers, **fields):
    rules = tuple(rule for trigger in triggers if trigger.kind == "schedule" for rule in trigger.schedules)
    return Workflow(
        name, name, **{"active": True, "steps": (), "schedules": rules, "triggers": triggers} | fields
    )


def watching(*workflows, records=RECORDS, **deployment):
    watch = Watch(**{"timezone": "UTC", "timezone_origin": "configured"} | deployment)
    watch.always(WorkflowsReading(workflows), records).see(seconds=10)
    return watch


def faults(*found):
    return replace(RECORDS, faults=found)


def states(watch):
    return {(state.workflow_id, state.node): state.state for state in watch.analyst.triggers}


def only(report):
    [finding] = [finding for finding in report.findings if finding.severity != "info"]
    return finding


def ran(watch, workflow_id, trigger, status="success", runs=1):
    """The readings in which runs of a trigger appear."""
    times = watch.now + 1, watch.now + 1, watch.now + 2
    rows = tuple(Execution(next(ids), workflow_id, status, trigger.mode, *times) for _ in range(runs))
    tally = Tally(workflow_id, runs * (status == "success"), runs * (status != "success"))
    traces = tuple(Trace(row, nodes=(NodeTrace(trigger.node, kind="trigger"),)) for row in rows)
    return ExecutionsReading(2, elapsed_seconds=5, tallies=(tally,), finished=rows), PayloadsReading(traces)


def fail_polls(watch, *pollers, cause=DOWN):
    """One reading, with all that a failed poll leaves. Each poller is a workflow's id and a node."""
    at = watch.now + 2
    rows = tuple(Execution(next(ids), w, "error", "trigger", at, None, at) for w, _ in pollers)
    nodes = [NodeTrace(node or "", kind="trigger", code="503", failed=True) for _, node in pollers]
    tallies = tuple(Tally(w, failed=1, trigger_errors=1) for w, _ in pollers)
    polls = (FailedPoll(w, at, node, row.id, cause) for (w, node), row in zip(pollers, rows, strict=True))
    return watch.see(
        ExecutionsReading(2, elapsed_seconds=5, created=len(rows), tallies=tallies, finished=rows),
        PayloadsReading(tuple(Trace(r, nodes=(n,), error="node") for r, n in zip(rows, nodes, strict=True))),
        replace(RECORDS, failed_polls=tuple(polls)),
    )


def fail_minutes(watch, minutes, *pollers, **how):
    for _ in range(minutes):
        fail_polls(watch, *pollers, **how)
        report = watch.see(seconds=55)
    return report


def test_ten_pollers_of_a_failing_host_are_one_finding_which_ends_by_itself():
    watch = watching(*(workflow(f"news-{number}", FEED) for number in range(10)))
    pollers = [(f"news-{number}", "Feed") for number in range(10)]
    assert only(fail_minutes(watch, 1, *pollers)).severity == "warning"
    finding = only(fail_minutes(watch, 4, *pollers))
    assert (finding.reason, finding.severity, finding.subject) == (
        "poll_errors",
        "critical",
        {"host": "news.example"},
    )
    assert finding.summary == "10 triggers in 10 workflows cannot poll news.example: the service fails (503)"
    assert (watch.ever(), finding.consequences) == ({"trigger_failing"}, ())
    assert set(states(watch).values()) == {"failing"}
    assert watch.see(seconds=120).status == "ok"
    assert set(states(watch).values()) == {"working"}


def test_a_rejected_credential_is_named_and_the_workflows_other_triggers_are_not_blamed():
    watch = watching(workflow("a", SHEET, FEED, HOOK), workflow("b", SHEET))
    assert fail_minutes(watch, 2, ("a", "Sheet"), ("b", "Sheet"), cause=REJECTED).status == "ok"
    assert states(watch)["a", "Sheet"] == "unjudged"
    finding = only(fail_minutes(watch, 1, ("a", "Sheet"), ("b", "Sheet"), cause=REJECTED))
    assert finding.summary.endswith("cannot poll: the credential Finance is rejected (401)")
    assert [states(watch)["a", node] for node in ("Sheet", "Feed", "Hook")] == [
        "failing",
        "working",
        "working",
    ]
    watch.see(*ran(watch, "a", FEED))
    assert states(watch)["a", "Sheet"] == "failing"
    watch.see(*ran(watch, "a", SHEET))
    assert states(watch)["a", "Sheet"] == "working"


def test_polls_that_fail_now_and_then_raise_nothing():
    watch = watching(*(workflow(f"news-{number}", FEED) for number in range(10)))
    for _ in range(4):
        fail_minutes(watch, 2, *((f"news-{number}", "Feed") for number in range(4)))
        watch.see(seconds=60)
    assert watch.ever() == set()


def test_without_payloads_the_workflow_is_named_and_neither_of_its_pollers_is_vouched_for():
    watch = watching(workflow("a", SHEET, FEED, HOOK))
    finding = only(fail_minutes(watch, 3, ("a", None), cause=None))
    assert finding.summary == "A trigger in a cannot poll"
    assert [states(watch)["a", node] for node in ("Sheet", "Feed", "Hook")] == ["unjudged"] * 2 + ["working"]


@pytest.mark.parametrize(
    ("cron", "hours_ago", "severity"),
    [
        ("0 0 * * * *", [2, 1, 0], "critical"),
        ("0 0 * * * *", [3, 2, 0], None),
        ("0 0 * * * *", [4, 3, 2], None),
        ("0 0 9-10 * * *", [24, 1, 0], "critical"),
        ("0 0 8 * * *", [2], "warning"),
    ],
)
def test_a_first_start_judges_slow_pollers_by_their_stored_errors(cron, hours_ago, severity):
    slow = workflow("a", replace(FEED, schedules=(Schedule(cron, 59),)))
    polls = tuple(FailedPoll("a", START - 580 - ago * HOUR, "Feed", next(ids), DOWN) for ago in hours_ago)
    watch = watching(replace(slow, triggers=None))
    watch.see(replace(RECORDS, failed_polls=polls))
    for _ in range(2):
        report = watch.always(WorkflowsReading((slow,))).see(seconds=10)
        assert [finding.severity for finding in report.findings if finding.id == "trigger_failing"] == (
            [severity] if severity else []
        )
        watch.restart()
        watch.see(replace(RECORDS, failed_polls=polls))


def test_polls_that_the_durable_scheduler_holds_back_stay_failed():
    watch = watching(workflow("a", FEED))
    watch.see(replace(RECORDS, failed_polls=(FailedPoll("a", watch.now + 600, "Feed", in_a_row=5),)))
    assert only(watch.see(seconds=500)).reason == "poll_errors"


def test_a_listeners_stored_errors_are_failures_of_its_workflow_and_no_fault_of_redis():
    watch = watching(workflow("a", EVENTS))
    for _ in range(20):
        fail_polls(watch, ("a", "Events"))
    assert watch.ever() == {"workflow_failing"}


def test_a_failed_start_is_critical_at_once_and_explains_the_missed_schedule():
    watch = watching(workflow("a", TICK, HOOK))
    fault = TriggerFault("a", "not_started", (TICK,), watch.now, TriggerError("network", "ECONNREFUSED"))
    finding = only(watch.always(faults(fault)).see())
    assert (finding.severity, finding.subject["node"]) == ("critical", "Tick")
    assert "did not start: the service cannot be reached (ECONNREFUSED)" in finding.summary
    assert [effect.id for effect in only(watch.see(seconds=90)).consequences] == ["workflow_silent"]
    assert list(states(watch).items()) == [(("a", "Tick"), "failing"), (("a", "Hook"), "working")]


def test_a_failed_start_does_not_explain_another_workflows_silence_nor_outlast_a_firing():
    watch = watching(workflow("a", EVENTS), workflow("b", TICK))
    watch.always(faults(TriggerFault("a", "not_started", (EVENTS,), watch.now)))
    assert sorted(loud(watch.see(seconds=90))) == ["trigger_failing", "workflow_silent"]
    assert states(watch)["b", "Tick"] == "silent"
    watch.see(*ran(watch, "a", EVENTS))
    assert loud(watch.see(seconds=20)) == ["workflow_silent"]


def test_on_1x_a_failed_start_is_known_from_redis_unless_it_passes_or_the_workflow_is_unpublished():
    listed = workflow("a", EVENTS, HOOK), workflow("draft", active=False)
    watch = watching(*listed, records=TriggersReading(read=("registrations", "unpublishing")))
    watch.see(FleetReading(1, 0, 2, failed_starts=("a", "draft")))
    assert watch.see(FleetReading(1, 0, 2, failed_starts=("draft",)), seconds=30).status == "ok"
    finding = only(watch.see(FleetReading(1, 0, 2, failed_starts=("a", "draft")), seconds=15))
    assert (finding.reason, finding.subject["node"]) == ("not_started", "Events")
    assert watch.ever() == {"trigger_failing"}


def test_many_faults_of_one_kind_are_one_finding_for_as_long_as_any_is_left():
    watch = watching(*(workflow(f"w{number}", HOOK, FORM) for number in range(40)))
    found = [TriggerFault(f"w{number}", "webhook_unregistered", (HOOK, FORM)) for number in range(40)]
    many = only(watch.see(faults(*found)))
    assert many.summary.startswith("Calls to 80 triggers in 40 workflows are refused")
    assert len(many.harms) == 40
    assert only(watch.see(faults(*found[:2]), seconds=30)).key == many.key


def test_a_webhook_that_n8ns_cache_still_serves_is_not_said_to_refuse_calls():
    watch = watching(workflow("a", HOOK)).always(faults(TriggerFault("a", "webhook_unregistered", (HOOK,))))
    assert "will be refused" in only(watch.see(*ran(watch, "a", HOOK))).summary
    assert "are refused" in only(watch.see(seconds=120)).summary


def switched_off():
    watch = watching(workflow("a", active=False))
    watch.see(faults(TriggerFault("a", "switched_off", (HOOK,), watch.now)))
    return watch


@pytest.mark.parametrize(
    "end", [workflow("a", HOOK), workflow("a", active=False, archived=True), workflow("b")]
)
def test_a_workflow_that_n8n_unpublished_stays_critical_through_pruning_and_our_restart(end):
    watch = switched_off()
    watch.restart(after_seconds=DAY)
    finding = only(watch.see(seconds=60))
    assert (finding.reason, finding.severity, states(watch)) == (
        "switched_off",
        "critical",
        {("a", "Hook"): "failing"},
    )
    assert watch.see(WorkflowsReading((end,)), seconds=30).status == "ok"


@pytest.mark.parametrize(
    ("subject", "lasts", "status"),
    [
        ("trigger_failing:switched_off:a", 200, "ok"),
        ("a", 200, "ok"),
        ("a", 20, "critical"),
        (None, 200, "critical"),
    ],
)
def test_a_silence_that_names_it_and_runs_its_course_acknowledges_it(subject, lasts, status):
    watch = switched_off()
    silence = Mute("trigger_failing", subject, "Retired", watch.now + 201, watch.now)
    watch.analyst.window.deployment = replace(watch.deployment, mutes=(silence,))
    assert watch.see(seconds=lasts).status == "ok"
    watch.analyst.window.deployment = watch.deployment
    assert {watch.see().status for _ in range(12)} == {status}


def called(*workflows, has_run=True):
    watch = watching(*workflows, sources=("redis", "postgres", "n8n"))
    watch.always(ProbesReading((Probe("main:5678", True, True),), ()))
    watch.see(*ran(watch, "a", HOOK) if has_run else ())
    watch.see(seconds=10)
    return watch


def answer(watch, seconds, *more, every=5, **answers):
    for _ in range(seconds // every):
        calls = replace(watch.usual["probes"], calls=(WebhookCalls("a", HOOK, **answers),))
        watch.see(calls, *(reading for make in more for reading in make()))
        watch.see(seconds=every - 5)
    return watch.reports[-1]


@pytest.mark.parametrize(("seconds", "every"), [(25, 5), (900, 300)])
def test_refused_calls_are_named_at_any_pace_and_end_with_calls_that_get_in(seconds, every):
    watch = called(workflow("a", HOOK, FORM))
    finding = only(answer(watch, seconds, every=every, errors={403: 1}))
    assert (finding.reason, finding.severity, finding.subject["node"]) == (
        "webhook_errors",
        "critical",
        "Hook",
    )
    assert "secret" in advice(finding)
    assert states(watch) == {("a", "Hook"): "failing", ("a", "Form"): "working"}
    assert answer(watch, 35, accepted=1).status == "ok"


@pytest.mark.parametrize(
    ("answers", "status"),
    [
        ({"accepted": 50, "errors": {403: 1}}, "ok"),
        ({"accepted": 5, "errors": {401: 5}}, "ok"),
        ({"accepted": 6, "errors": {403: 3}}, "warning"),
        ({"errors": {500: 2}}, "critical"),
    ],
)
def test_the_share_of_refused_calls_decides(answers, status):
    assert answer(called(workflow("a", HOOK)), 60, **answers).status == status


def test_one_burst_of_refused_calls_raises_nothing():
    watch = called(workflow("a", HOOK))
    answer(watch, 15, errors={403: 20})
    watch.see(seconds=120)
    assert watch.ever() == set()


@pytest.mark.parametrize(("code", "outcome"), [(400, "success"), (404, "success"), (500, "error")])
def test_an_error_that_a_run_answered_with_is_no_refusal(code, outcome):
    watch = called(workflow("a", HOOK, caller_waits=True))
    answer(watch, 90, lambda: ran(watch, "a", HOOK, outcome, runs=3), errors={code: 3})
    assert "trigger_failing" not in watch.ever()


def test_the_runs_of_a_workflows_other_webhook_do_not_hide_refused_calls():
    watch = called(workflow("a", HOOK, FORM, caller_waits=True))
    calls = WebhookCalls("a", HOOK, errors={403: 1}), WebhookCalls("a", FORM, accepted=9)
    for _ in range(12):
        report = watch.see(replace(watch.usual["probes"], calls=calls), *ran(watch, "a", FORM, runs=9))
    assert only(report).subject["node"] == "Hook"


def test_a_persons_unpublishing_is_critical_only_while_callers_keep_coming():
    watch = called(workflow("a", HOOK))
    assert watch.always(WorkflowsReading((workflow("a", active=False),))).see(seconds=60).status == "ok"
    finding = only(answer(watch, 30, not_found=2))
    assert (finding.reason, finding.summary) == (
        "switched_off",
        "Callers keep coming to a, which someone has unpublished",
    )
    assert watch.see(seconds=120).status == "ok"
    assert answer(called(workflow("a", active=False), has_run=False), 60, not_found=2).status == "ok"


def test_the_404s_of_a_webhook_without_a_registration_are_evidence_and_no_second_finding():
    watch = called(workflow("a", HOOK)).always(faults(TriggerFault("a", "webhook_unregistered", (HOOK,))))
    finding = only(answer(watch, 40, not_found=2))
    assert [item.name for item in finding.evidence] == ["registrations", "refused_calls"]


def test_each_trigger_has_its_own_last_firing_and_next_time():
    nightly = replace(TICK, schedules=(Schedule("0 0 2 * * *", 59),))
    watch = watching(
        workflow("a", nightly, FEED, HOOK, FORM, timezone="Europe/Berlin"), workflow("unsaved", EVENTS)
    )
    fired = {}
    for trigger in (FEED, FORM):
        fired[trigger.node] = watch.now + 1
        watch.see(*ran(watch, "a", trigger))
    fired["Events"] = watch.see(
        ExecutionsReading(2, elapsed_seconds=5, tallies=(Tally("unsaved", 1),))
    ).sampled_at
    watch.see(seconds=60)
    by_node = {state.node: state for state in watch.analyst.triggers}
    assert {node: state.last_fired_at for node, state in by_node.items() if state.last_fired_at} == fired
    assert by_node["Tick"].next_due_at == START - 600 + 15 * HOUR
    assert by_node["Feed"].next_due_at == START + 120


def test_a_trigger_of_which_nothing_would_show_a_stop_is_not_called_working():
    gmail = replace(SHEET, node="Mail", type="n8n-nodes-base.gmailTrigger")
    listed = (
        workflow("a", gmail, EVENTS, replace(TICK, schedules=())),
        workflow("b", FEED, saves_trigger_errors=False),
    )
    watch = watching(*listed, replace(workflow("unread"), triggers=None))
    assert set(states(watch).values()) == {"unjudged"}
    assert len({state.basis for state in watch.analyst.triggers}) == 4
    assert watch.reports[-1].triggers.unread_workflows == 1


def test_no_trigger_is_working_while_main_is_down():
    watch = watching(workflow("a", HOOK, FEED))
    watch.see(FleetReading(0, 0, 2), seconds=30)
    assert set(states(watch).values()) == {"unjudged"}


def test_a_missing_grant_leaves_its_check_unjudged_and_the_status_ok():
    watch = watching(
        workflow("a", HOOK, FEED), records=TriggersReading(read=("starts",), unread=("registrations",))
    )
    report = watch.see(seconds=30)
    assert (report.status, states(watch)) == ("ok", {("a", "Hook"): "unjudged", ("a", "Feed"): "working"})
    assert "webhooks" in report.unjudged["trigger_failing"]
    report = watch.see(seconds=30, triggers="slow")
    assert (report.status, set(states(watch).values())) == ("ok", {"unjudged"})


def test_a_real_n8n_that_came_back_from_a_crash_with_faults_of_several_kinds():
    """n8n 2.40.7 was killed. Five of its ten feeds failed before their triggers had started again."""
    recording = read_recording(
        Path(__file__).parents[1] / "recordings/unscripted/triggers-fail-together.jsonl.gz"
    )
    reports = list(reports_of(rounds_of(recording), Analyst(recording.deployment)))
    shown = [{f.key: f for f in report.findings if f.id == "trigger_failing"} for report in reports]
    assert {(f.reason, f.subject["workflow"].rstrip("0123456789")) for f in shown[-1].values()} == {
        ("not_started", "stock-events"),
        ("not_started", "news-"),
        ("webhook_unregistered", "order-intake"),
        ("webhook_errors", "payments"),
        ("switched_off", "bulk-export"),
        ("switched_off", "credit-check"),
    }
    assert all(before.keys() <= after.keys() for before, after in pairwise(shown))
    failing = {f.subject.get("workflow") for r in reports for f in r.findings if f.id == "workflow_failing"}
    assert failing == {"bulk-export"}
