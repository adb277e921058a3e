"""The rule file against promtool, and against the exporter that it is written for."""

import re
from collections import defaultdict

import pytest

from lab import install
from n8n_vitals.diagnosis.findings import FINDINGS
from n8n_vitals.model.catalogue import FINDING_TITLES
from tests.ops.files import RULES, alert_rules, load, run, unknown_series

CASES = sorted((RULES.parent / "tests").glob("*.test.yml"))


def findings_of(rule):
    return {id for ids in re.findall(r'finding=~?"([\w|]+)"', rule["expr"]) for id in ids.split("|")}


@pytest.mark.servers
def test_promtool_finds_no_fault():
    run(install.program("promtool"), "check", "rules", "--lint-fatal", RULES)


@pytest.mark.servers
@pytest.mark.parametrize("cases", CASES, ids=lambda path: path.name)
def test_promtool_cases_pass(cases):
    run(install.program("promtool"), "test", "rules", cases)


@pytest.mark.full
def test_cases_pass_with_the_ranges_of_prometheus_3(tmp_path):
    """3.x leaves out a sample at the very start of a range. A range 1 ms shorter does the same on 2.x."""

    def open_at_the_start(found):
        return f"[{int(found[1]) * {'m': 60_000, 'h': 3_600_000}[found[2]] - 1}ms]"

    rules, changed = re.subn(r"\[(\d+)([mh])\]", open_at_the_start, RULES.read_text())
    assert changed
    (tmp_path / RULES.name).write_text(rules)
    (tmp_path / "tests").mkdir()
    for cases in CASES:
        (tmp_path / "tests" / cases.name).write_text(cases.read_text())
    run(install.program("promtool"), "test", "rules", *(tmp_path / "tests").iterdir())


def test_every_rule_has_a_case_that_fires_and_one_that_is_silent():
    seen = defaultdict(list)
    for test in (test for cases in CASES for test in load(cases)["tests"]):
        for check in test["alert_rule_test"]:
            seen[check["alertname"]].append({a["exp_labels"]["severity"] for a in check["exp_alerts"]})

    assert seen.keys() == {rule["alert"] for rule in alert_rules()}
    for rule in alert_rules():
        fired = {rule["labels"]["severity"] in severities for severities in seen[rule["alert"]]}
        assert fired == {True, False}, rule["alert"]


def test_rules_read_only_what_the_exporter_has():
    assert unknown_series('n8n_vitals_workers{state="x"} + n8n_vitals_jobs') == ["workers{state}", "jobs"]
    assert unknown_series(RULES.read_text()) == []


def test_every_finding_has_one_warning_and_only_pages_when_critical():
    rules = defaultdict(list)
    for rule in alert_rules():
        for finding in findings_of(rule):
            threshold = re.search(r"\} (>= 2|== 3)", rule["expr"])[1]
            rules[finding].append((rule["labels"]["severity"], threshold))

    expected = dict.fromkeys(FINDING_TITLES, [("warning", ">= 2"), ("critical", "== 3")])  # noqa: RUF024
    expected["backlog_growing"] = [("warning", ">= 2")]  # N8nOldestJobTooOld pages from the raw series.
    del expected["risky_settings"]  # Never more than info.
    assert rules == expected


def test_every_cause_of_a_backlog_is_marked_as_one():
    marked = {
        id for rule in alert_rules() if rule["labels"].get("kind") == "cause" for id in findings_of(rule)
    }
    causes = {kind.id for kind in FINDINGS.values() if kind.bottleneck}
    assert marked == causes - {"queue_not_found"}  # Without a queue, no backlog is seen.


def test_alerts_follow_the_conventions():
    for rule in alert_rules():
        # The runbooks are served by the process that is down.
        links = {"dashboard_url"} if rule["alert"] == "N8nVitalsDown" else {"dashboard_url", "runbook_url"}
        assert re.fullmatch(r"N8n([A-Z][a-z]+)+", rule["alert"])
        assert rule["annotations"].keys() == {"summary", "description", *links}
        assert "{{" not in rule["annotations"]["summary"]


def test_the_manual_lists_every_alert_with_its_findings():
    page = (install.ROOT / "docs" / "alerts.md").read_text()
    rows = dict(re.findall(r"^\| `(N8n\w+)` \|(.*)$", page, re.MULTILINE))

    assert rows.keys() == {rule["alert"] for rule in alert_rules()}
    for rule in alert_rules():
        row = rows[rule["alert"]]
        assert findings_of(rule) == set(re.findall(r"`(\w+)`", row)) & FINDING_TITLES.keys()
        if "for" in rule:
            assert row.endswith(f"| {rule['for'].replace('m', ' min')} |")
