"""Schedule Triggers' rules as we read them, against the firings of n8n's own node and cron library."""

import json
import subprocess
from datetime import datetime
from itertools import pairwise
from pathlib import Path

import pytest

from lab import install
from lab.servers import MARKER
from n8n_vitals.collectors.payloads.flatted import Value
from n8n_vitals.collectors.payloads.schedules import schedules_of
from tests.collectors.staging import NODES, on_both_databases

RULES = [
    {},
    {"triggerAtHour": 2, "triggerAtMinute": 30},
    {"triggerAtHour": 1, "triggerAtMinute": 30},
    {"daysInterval": 3, "triggerAtHour": 6},
    {"field": "seconds", "secondsInterval": 45},
    {"field": "minutes"},
    {"field": "minutes", "minutesInterval": 7},
    {"field": "hours"},
    {"field": "hours", "hoursInterval": 6, "triggerAtMinute": 15},
    {"field": "weeks", "triggerAtDay": [1, 5], "triggerAtHour": 9},
    {"field": "weeks", "weeksInterval": 2, "triggerAtDay": [2, 4]},
    {"field": "months", "triggerAtDayOfMonth": 31, "triggerAtHour": 23},
    {"field": "months", "monthsInterval": 3},
    {"field": "cronExpression", "expression": "*/20 8-17 * * MON-FRI"},
    {"field": "cronExpression", "expression": "30 0 9 1,15 * 1"},
    {"field": "cronExpression", "expression": "0 9 15 * 1-7"},
    {"field": "cronExpression", "expression": "0 9 1-31 JAN,JUL,DEC 7"},
]
"""As n8n's editor saves them: without the values that are defaults."""

STARTS = [
    ("Europe/Berlin", "2027-03-26T23:40:00Z"),  # The clock skips 02:00 to 03:00 in the next night.
    ("America/New_York", "2027-11-06T04:10:00Z"),  # It repeats 01:00 to 02:00.
    ("Asia/Kolkata", "2028-12-20T11:00:00Z"),  # A leap year ends.
]


def trigger(*rules, **fields):
    node = {"id": "t", "name": "Every", "type": "n8n-nodes-base.scheduleTrigger", "typeVersion": 1.2}
    return node | {"parameters": {"rule": {"interval": list(rules)}}} | fields


def read(*nodes):
    return schedules_of(Value(list(nodes)))


@pytest.mark.n8n
def test_n8n_fires_by_each_due_time_and_mostly_within_it(n8n_version):
    cases = [
        {"node": trigger(rule), "zone": zone, "from": datetime.fromisoformat(start).timestamp(), "count": 8}
        for rule in RULES
        for zone, start in STARTS
    ]
    script = Path(__file__).with_name("n8n_schedules.js")
    output = subprocess.check_output(
        [install.node(), script], input=json.dumps(cases).encode(), cwd=install.n8n(n8n_version).parent
    )
    within = total = 0
    for case, fired in zip(cases, json.loads(output), strict=True):
        [schedule] = read(case["node"])
        assert len(fired) >= 2, case
        for last, actual in pairwise([None, *fired]):
            due = next(schedule.dues(case["zone"], last or case["from"], last))
            # n8n 1.x waits for week 0 when an interval of weeks ends in week 52, and so misses a year.
            stalled = (
                n8n_version.startswith("1.") and schedule.unit == "weeks" and actual > due.latest_at + 3e7
            )
            assert actual <= due.latest_at or stalled, (case, last, actual, due)
            within, total = within + (due.earliest_at <= actual), total + 1
    # The rest come early: around a change of the clock or the year, and where 1.x steps unevenly.
    assert within / total > 0.93


@pytest.mark.parametrize(
    "node",
    [
        trigger({}, disabled=True),
        trigger({"triggerAtHour": "={{ $vars.hour }}"}),
        trigger({"field": "cronExpression", "expression": f"={{{{ '{MARKER}' }}}}"}),
        trigger({"field": "cronExpression", "expression": "0 0 30 2 *"}),
        trigger({"field": "cronExpression", "expression": "0 0 L * *"}),
        trigger({"field": "minutes", "minutesInterval": 0}),
        trigger({"triggerAtHour": 25}),
    ],
)
def test_nothing_is_expected_of_a_rule_that_cannot_be_read_or_never_fires(node):
    assert read(node) == ()


def publish(database, workflow_id, nodes, version):
    database.execute(
        """INSERT INTO workflow_history ("versionId", "workflowId", authors, nodes, connections)
           VALUES (%s, %s, '', %s, '{}')""",
        [version, workflow_id, json.dumps(nodes)],
    )
    database.execute(
        'UPDATE workflow_entity SET "activeVersionId" = %s WHERE id = %s', [version, workflow_id]
    )
    database.execute(
        """INSERT INTO workflow_publish_history ("workflowId", "versionId", event, "createdAt")
           VALUES (%s, %s, 'activated', '2023-11-14 22:13:20+00:00')""",
        [workflow_id, version],
    )


@pytest.mark.servers
@on_both_databases
def test_schedule_and_nodes_come_from_the_published_version(database, watching):
    database.workflow("w", [trigger({"triggerAtHour": 5})], settings={"timezone": "Asia/Tokyo"}, version="v2")
    publish(database, "w", [trigger({"triggerAtHour": 3}), NODES[1]], "v1")
    [workflow] = watching.read("tables")["workflows"].workflows
    assert [schedule.cron for schedule in workflow.schedules] == ["0 0 3 * * *"]
    assert (workflow.timezone, workflow.published_stamp) == ("Asia/Tokyo", 1_700_000_000)
    assert [step.host for step in workflow.steps] == ["api.example.com"]


@pytest.mark.servers
def test_a_drafts_schedule_is_not_watched_when_the_published_one_is_hidden(database, on_postgres):
    database.workflow("w", [trigger({"triggerAtHour": 5})], settings={"timezone": "DEFAULT"}, version="v2")
    publish(database, "w", [trigger({"triggerAtHour": 3})], "v1")
    database.execute("REVOKE ALL ON workflow_history FROM n8n_vitals")
    sample = on_postgres.samples("tables")["workflows"]
    assert [(workflow.schedules, workflow.timezone) for workflow in sample.reading.workflows] == [((), None)]
    assert [gap.name for gap in sample.gaps] == ["workflow_history"]
