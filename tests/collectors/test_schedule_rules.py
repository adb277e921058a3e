"""Schedule Triggers' rules as we read them, against the firings of n8n's own node and cron library."""

import json
import subprocess
from datetime import datetime
from itertools import pairwise, product
from pathlib import Path

import pytest

from lab import install
from lab.servers import MARKER
from n8n_vitals.collectors.payloads.flatted import Value
from n8n_vitals.collectors.payloads.schedules import schedules_of
from tests.collectors.staging import NODES, on_both_databases

FREQUENT = [
    {"field": "seconds", "secondsInterval": 45},
    {"field": "minutes"},
    {"field": "minutes", "minutesInterval": 7},
    {"field": "minutes", "minutesInterval": 30},
    {"field": "minutes", "minutesInterval": 45},
    {"field": "hours"},
    {"field": "hours", "hoursInterval": 2},
    {"field": "hours", "hoursInterval": 5, "triggerAtMinute": 40},
    {"field": "hours", "hoursInterval": 6, "triggerAtMinute": 15},
    {"field": "hours", "triggerAtMinute": None},
    {"field": "cronExpression", "expression": "*/5 * * * * *"},
    {"triggerAtHour": 2},
    {"triggerAtHour": 2, "triggerAtMinute": None},
    {"triggerAtHour": 1, "triggerAtMinute": 30},
]
RARE = [
    {},
    {"triggerAtHour": None, "triggerAtMinute": None},
    {"daysInterval": 3, "triggerAtHour": 6},
    {"field": "weeks", "triggerAtDay": [1, 5], "triggerAtHour": 9},
    {"field": "weeks", "triggerAtDay": [], "triggerAtHour": 9},
    {"field": "weeks", "weeksInterval": 2, "triggerAtDay": [2, 4]},
    {"field": "months", "triggerAtDayOfMonth": 31, "triggerAtHour": 23},
    {"field": "months", "triggerAtDayOfMonth": None},
    {"field": "months", "monthsInterval": 3},
    {"field": "cronExpression", "expression": "*/20 8-17 * * MON-FRI"},
    {"field": "cronExpression", "expression": "30 0 9 1,15 * 1"},
    {"field": "cronExpression", "expression": "0 9 15 * 1-7"},
    {"field": "cronExpression", "expression": "0 9 1-31 JAN,JUL,DEC 7"},
]
"""Both as n8n's editor saves them: without the values that are defaults, and with null for an empty field."""

CLOCK_CHANGES = [
    ("Europe/Berlin", "2027-03-27T22:17:31Z"),  # The clock skips 02:00 to 03:00 in this night.
    ("America/New_York", "2027-03-14T06:59:42Z"),  # It does so at once.
    ("America/New_York", "2027-11-07T04:47:00Z"),  # It repeats 01:00 to 02:00.
    ("America/Santiago", "2027-09-05T01:17:00Z"),  # It skips midnight.
]
YEAR_ENDS = [("America/New_York", "2027-11-06T04:10:00Z"), ("Asia/Kolkata", "2028-12-20T11:00:00Z")]


def trigger(*rules, **fields):
    node = {"id": "t", "name": "Every", "type": "n8n-nodes-base.scheduleTrigger", "typeVersion": 1.2}
    return node | {"parameters": {"rule": {"interval": list(rules)}}} | fields


def read(*nodes):
    return schedules_of(Value(list(nodes)))


@pytest.mark.n8n
def test_each_of_n8ns_schedulers_fires_by_each_due_time_and_mostly_within_it(n8n_version):
    is_1x = n8n_version.startswith("1.")
    cases = [
        {"node": trigger(rule), "zone": zone, "from": datetime.fromisoformat(start).timestamp(), "count": 5}
        | {"scheduler": scheduler}
        for rule, (zone, start) in (*product(FREQUENT, CLOCK_CHANGES), *product(RARE, YEAR_ENDS))
        for scheduler in ("memory", "legacy", "new")
        if scheduler == "memory" or not (is_1x or (scheduler == "new" and rule not in FREQUENT[:5]))
    ]
    script = Path(__file__).with_name("n8n_schedules.js")
    output = subprocess.check_output(
        [install.node(), script], input=json.dumps(cases).encode(), cwd=install.n8n(n8n_version).parent
    )
    within = total = 0
    late, strays = [], []
    for case, fired in zip(cases, json.loads(output), strict=True):
        [schedule], zone = read(case["node"]), case["zone"]
        about = (case["node"]["parameters"], zone, case["scheduler"])
        assert fired, case
        for last, actual in pairwise([None, *fired]):
            due = next(schedule.dues(zone, last or case["from"], last))
            # n8n 1.x waits for the exact hour or week, and so stalls when a change of clock or year skips it.
            stalled = is_1x and schedule.unit in ("hours", "weeks") and actual > due.latest_at + 3600
            late += [] if actual <= due.latest_at or stalled else [(*about, last, actual, due)]
            strays += [] if schedule.on_any_day().fits(zone, actual, 1) else [(*about, actual)]
            within, total = within + (due.earliest_at <= actual), total + 1
    assert (late, strays) == ([], [])
    # The rest come early: around a change of the clock or the year, and where cron steps unevenly.
    assert within / total > 0.9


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
        trigger({"triggerAtMinute": ""}),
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
