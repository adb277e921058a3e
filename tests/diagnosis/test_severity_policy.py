"""The policy file raises and lowers workflows."""

import json
from dataclasses import replace

import pytest

from n8n_vitals.diagnosis import Analyst
from n8n_vitals.model.deployment import SeverityRule
from n8n_vitals.model.readings.executions import Execution, ExecutionsReading, Tally, WorkflowsReading
from n8n_vitals.model.snapshot import HistoryHealth, Snapshot
from n8n_vitals.outputs.metrics.exposition import Exposition
from n8n_vitals.outputs.metrics.verdict import add_verdict
from n8n_vitals.outputs.routing import receivers_for
from n8n_vitals.outputs.status import status_json
from n8n_vitals.settings import SettingsError, load_settings
from n8n_vitals.settings.receivers import TagReceiver
from tests.diagnosis.faults import Faulty, told
from tests.diagnosis.harms import CHECKOUT, TRIAL, Shop
from tests.diagnosis.watch import queue, seasoned

SANDBOX = SeverityRule("info", tags=("sandbox",))


@pytest.fixture
def rules(tmp_path):
    def read(*entries):
        path = tmp_path / "policy.toml"
        path.write_text("".join(f"[[severity]]\n{entry.replace('; ', chr(10))}\n" for entry in entries))
        return load_settings({"DB_TYPE": "postgresdb", "VITALS_CONFIG": str(path)}).deployment.severity_rules

    return read


def said(finding):
    return [item.text for item in finding.evidence if item.name == "policy"]


@pytest.mark.parametrize(
    ("key", "words"),
    [
        ('workflow = "w1"', "Checkout"),
        ('workflow = "Checkout"', "Checkout"),
        ('tag = " shop"', "the tag shop"),
    ],
)
def test_light_losses_are_raised_by_id_name_or_tag_in_status_and_metrics(rules, key, words):
    shop = Shop(past_runs=200, severity_rules=rules(f'{key}; level = "Critical"'))
    report = shop.runs({"w1": (9, 1)}, ticks=15, code="404")
    status = json.loads(status_json(report, HistoryHealth()))
    assert (status["status"], status["findings"][0]["severity"]) == ("critical", "critical")
    assert status["findings"][0]["evidence"][0]["text"] == (
        f"The policy file raises this from warning to critical, by its rule for {words}"
    )
    add_verdict(out := Exposition(), report)
    assert b'finding_severity{finding="workflow_failing"} 3' in out.render({})


@pytest.mark.parametrize(("level", "status"), [("warning", "warning"), ("info", "ok")])
@pytest.mark.parametrize("code", ["401", "404", "500"])
def test_a_lowered_workflow_never_pages(level, status, code):
    shop = Shop(severity_rules=(replace(SANDBOX, severity=level),))
    report = shop.runs({"w2": (0, 5)}, ticks=5, code=code)
    assert (report.status, "critical" in shop.statuses()) == (status, False)
    assert said(report.findings[0]) == [
        f"The policy file lowers this from critical to {level}, by its rule for the tag sandbox"
    ]


@pytest.mark.parametrize(("bad", "status"), [(0, "ok"), (1, "warning"), (20, "critical")])
def test_a_lowered_workflow_neither_hides_nor_worsens_the_harm_to_another(bad, status):
    shop = Shop(severity_rules=(SANDBOX,))
    assert shop.runs({"w1": (20 - bad, bad), "w2": (0, 40)}, ticks=5, code="500").status == status


@pytest.mark.parametrize(
    ("entries", "level"),
    [
        (['tag = "sandbox"; level = "info"', 'tag = "shop"; level = "warning"'], "warning"),
        (['tag = "shop"; level = "critical"', 'workflow = "Trial"; level = "info"'], "info"),
        (['workflow = "Trial"; level = "info"', 'workflow = "w2"; level = "warning"'], "warning"),
        (['workflow = 7; level = "info"', 'tag = "Trial"; level = "info"'], "critical"),
    ],
)
def test_the_most_exact_rule_wins_and_among_tags_the_highest(rules, entries, level):
    report = Shop(severity_rules=rules(*entries)).runs({"w2": (0, 9)}, code="404")
    assert report.findings[0].severity == level


@pytest.mark.parametrize(
    ("entries", "words"),
    [
        (['level = "info"'], "severity[1] needs either workflow or tag"),
        (['tag = "a"; workflow = "b"; level = "info"'], "needs either workflow or tag"),
        (['tag = "a"; level = "high"'], "severity[1].level must be 'critical', 'warning' or 'info'"),
        (['tags = "a"; level = "info"'], "did you mean tag?"),
        (['tag = "a"; level = "info"', 'tag = "A"; level = "critical"'], "gives two levels for 'A'"),
    ],
)
def test_a_mistake_in_a_rule_is_named(rules, entries, words):
    with pytest.raises(SettingsError) as refusal:
        rules(*entries)
    assert words in str(refusal.value)


def test_a_rule_holds_after_a_restart_before_tags_are_read_but_not_once_it_is_removed():
    shop = Shop(severity_rules=(SANDBOX,))
    shop.runs({"w2": (0, 9)}, code="404")
    unread = {"code": "404", "failures": {"workflows": "timeout"}}
    shop.restart()
    assert shop.runs({"w2": (0, 9)}, **unread).findings[0].severity == "info"
    shop.analyst = Analyst(replace(shop.deployment, severity_rules=()), shop.analyst.memory())
    assert shop.runs({"w2": (0, 9)}, **unread).status == "critical"


@pytest.mark.parametrize("key", ["workflow", "tag"])
@pytest.mark.parametrize("typed", ["Café\u00a0test", "Cafe\u0301  test"])
def test_a_name_that_looks_the_same_is_the_same(rules, key, typed):
    workflow = replace(TRIAL, name="Café test ", tags=("Café test",))
    shop = Shop([workflow], severity_rules=rules(f'{key} = "{typed}"; level = "warning"'))
    assert shop.runs({"w2": (0, 9)}, code="404").status == "warning"


def test_taking_the_tag_off_ends_its_rule():
    shop = Shop(severity_rules=(SANDBOX,))
    assert shop.runs({"w2": (0, 9)}, code="404").status == "ok"
    assert shop.always(WorkflowsReading((replace(TRIAL, tags=()),))).runs({}).status == "critical"


def test_a_cause_pages_for_a_raised_consequence_and_says_why():
    for raised, status in (("w2", "warning"), ("w1", "critical")):
        shop = Shop(severity_rules=(SeverityRule("critical", raised),))
        overdue = ExecutionsReading(2, overdue_waits=1, open=(Execution(1, "w1", "waiting", age_seconds=90),))
        report = shop.see(queue(paused=True), overdue, seconds=20)
        assert ([it.id for it in report.findings], report.status) == (["queue_paused"], status)
    assert "waits_overdue" in told(report)
    assert said(report.lead) == [
        "The policy file raises this from warning to critical, by its rule for Checkout"
    ]


def test_trouble_of_n8n_itself_is_not_lowered_with_the_workflow_that_it_hits():
    watch = Faulty(severity_rules=(SeverityRule("info", "sync"),))
    report = watch.start("locked", "failing").run(60)
    assert (report.status, report.lead.id, said(report.lead)) == ("critical", "lock_contention", [])


@pytest.mark.parametrize(("crashed", "status"), [(["w2"], "ok"), (["w2", "w2", "w1"], "critical")])
def test_crashed_runs_are_lowered_only_if_all_are_of_lowered_workflows(crashed, status):
    rows = ExecutionsReading(2, elapsed_seconds=5, tallies=tuple(Tally(key, crashed=1) for key in crashed))
    assert Shop(severity_rules=(SANDBOX,)).see(rows).status == status


@pytest.mark.parametrize(
    ("level", "status", "is_past_limit"), [("critical", "critical", True), ("warning", "warning", False)]
)
def test_a_lowered_backlog_is_kept_from_the_alert_rule_on_the_wait_limit(level, status, is_past_limit):
    watch = seasoned(max_wait_seconds=20, severity_rules=(SeverityRule(level, "sync"),))
    report = watch.traffic(seconds=80, per_second=20)
    assert (report.status, report.flows[0].wait_limit_ratio > 1) == (status, is_past_limit)


def test_a_backlog_within_its_limit_is_not_raised():
    watch = seasoned(max_wait_seconds=200, severity_rules=(SeverityRule("critical", "sync"),))
    report = watch.traffic(seconds=90, per_second=12)
    assert (report.status, "backlog_growing" in told(report)) == ("warning", True)


def test_a_shared_finding_reaches_the_receiver_of_a_workflow_that_it_does_not_name():
    shop = Shop()
    receivers = [TagReceiver("sandbox", "", ""), TagReceiver("other", "", "")]
    report = shop.runs({"w1": (0, 20), "w2": (0, 1)}, code="401")
    snapshot = Snapshot(report, shop.deployment, workflows=WorkflowsReading((CHECKOUT, TRIAL)))
    assert report.lead.subject["workflow"] == "Checkout"
    assert receivers_for(report.lead, snapshot, receivers) == receivers[:1]
