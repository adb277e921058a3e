"""The inventory of triggers, and what n8n's tables record of those that do not work."""

import json
import uuid

import pytest

from lab.servers import MARKER
from n8n_vitals.collectors.payloads.flatted import Value
from n8n_vitals.collectors.payloads.triggers import entrances_of
from n8n_vitals.collectors.tables import triggers, workflows
from n8n_vitals.model.readings.triggers import TriggerError
from tests.collectors.staging import on_both_databases, payload

CORE, AI = "n8n-nodes-base.", "@n8n/n8n-nodes-langchain."


def node(name, kind, webhook=False, **parameters):
    ids = {"id": f"id-{name}"} | ({"webhookId": f"{name}-{MARKER}"} if webhook else {})
    return {"name": name, "type": kind if "." in kind else CORE + kind, "parameters": parameters, **ids}


HOOK = node("Hook", "webhook", True, path=f"in-{MARKER}", httpMethod="POST")
FORM = node("Form", "formTrigger", True)
FEED = node("Feed", "rssFeedReadTrigger", feedUrl=f"https://u:{MARKER}@news.example/{MARKER}")
SHEET = node("Sheet", "googleSheetsTrigger") | {"credentials": {"google": {"id": "1", "name": "Finance"}}}
EVENTS = node("Events", "postgresTrigger")


@pytest.fixture(autouse=True)
def every_reading_looks(monkeypatch):
    monkeypatch.setattr(triggers, "LOOK_SECONDS", 0)


def publish(database, workflow_id, *nodes, version=None):
    version = version or str(uuid.uuid4())
    database.workflow(workflow_id, nodes, version=version)
    database.execute(
        """INSERT INTO workflow_history ("versionId", "workflowId", authors, nodes, connections)
           VALUES (%s, %s, '', %s, '{}')""",
        [version, workflow_id, json.dumps(nodes)],
    )
    database.execute(
        'UPDATE workflow_entity SET "activeVersionId" = %s WHERE id = %s', [version, workflow_id]
    )
    return version


def unpublish(database, workflow_id):
    change = 'UPDATE workflow_entity SET active = false, "activeVersionId" = NULL WHERE id = %s'
    database.execute(change, [workflow_id])


def register(database, workflow_id, name, method="POST"):
    database.execute(
        'INSERT INTO webhook_entity ("workflowId", node, method, "webhookPath") VALUES (%s, %s, %s, %s)',
        [workflow_id, name, method, f"{workflow_id}-{name}-{MARKER}"],
    )


def record_start(database, workflow_id, version, name, error=None):
    database.execute(
        """INSERT INTO workflow_publication_trigger_status
                  ("workflowId", "nodeId", "versionId", status, "errorMessage", "triggerKind")
           VALUES (%s, %s, %s, %s, %s, 'in-memory')""",
        [workflow_id, f"id-{name}", version, "failed" if error else "activated", error],
    )


def attempt(database, workflow_id, version, status, ago="0 seconds"):
    database.execute(
        f"""INSERT INTO workflow_publication_outbox
                   ("workflowId", "publishedVersionId", status, "errorMessage", "createdAt", "updatedAt")
            VALUES (%s, %s, %s, %s, now() - interval '{ago}', now() - interval '{ago}')""",
        [workflow_id, version, status, MARKER],
    )


def fail_poll(database, workflow_id, trigger, error, ago=0.0):
    ids = database.add(workflow_id, "error", mode="trigger", ago=ago, wait=0, run=0)
    database.set(ids, '"startedAt" = NULL')
    error = {"node": trigger, "description": MARKER} | error
    run = {"startTime": 0, "executionTime": 0, "error": error, "source": []}
    data, definition = payload({trigger["name"]: [run]}, error=error), {"nodes": [trigger], "connections": {}}
    database.execute(
        'INSERT INTO execution_data ("executionId", "workflowData", data) VALUES (%s, %s, %s)',
        [ids[0], json.dumps(definition), data],
    )


def faults(watching):
    reading = watching.read("tables")["triggers"]
    return {(f.workflow_id, f.reason, *(trigger.node for trigger in f.triggers)) for f in reading.faults}


def only_on_2(database):
    if database.major == 1:
        pytest.skip("n8n 1.x has no such table")


def test_every_kind_of_trigger_is_told_apart_and_other_nodes_are_left_out():
    nodes = [
        *(HOOK, FORM, FEED, EVENTS),
        node("Chat", AI + "chatTrigger", True, public=True),
        node("GitHub", "githubTrigger", True),
        node("Nightly", "scheduleTrigger"),
        node("Mail", "emailReadImap"),
        node("Their poller", "n8n-nodes-shop.orderTrigger", pollTimes={"item": [{"mode": "everyHour"}]}),
        node("Their hook", "n8n-nodes-shop.refundTrigger", True),
        node("Their socket", "n8n-nodes-shop.priceTrigger"),
        node("Editor's chat", AI + "chatTrigger", True),
        *(node(kind, kind) for kind in ("manualTrigger", "errorTrigger", "executeWorkflowTrigger", "set")),
        node("Pause", "wait", True),
        node("Off", "kafkaTrigger") | {"disabled": True},
    ]
    assert {e.trigger.node: e.trigger.kind for e in entrances_of(Value(nodes))} == {
        **dict.fromkeys(["Hook", "GitHub", "Their hook"], "webhook"),
        **dict.fromkeys(["Feed", "Their poller"], "poller"),
        **dict.fromkeys(["Events", "Mail", "Their socket"], "listener"),
        **{"Form": "form", "Chat": "chat", "Nightly": "schedule"},
    }


@pytest.mark.parametrize(
    ("item", "crons"),
    [
        ({}, ["0 0 14 * * *"]),
        ({"mode": "everyHour", "minute": 5}, ["0 5 * * * *"]),
        ({"mode": "everyWeek", "hour": 0, "weekday": "0"}, ["0 0 0 * * 0"]),
        ({"mode": "everyX", "value": 10, "unit": "minutes"}, ["0 */10 * * * *"]),
        ({"mode": "everyX"}, ["0 0 */2 * * *"]),
        ({"mode": "custom", "cronExpression": "*/20 * 9-17 * * 1-5"}, ["*/20 * 9-17 * * 1-5"]),
        ({"mode": "custom", "cronExpression": MARKER}, []),
        ({"mode": "everyHour", "minute": "={{ 5 }}"}, []),
        ({"mode": "everyFortnight"}, []),
    ],
)
def test_a_pollers_times_are_read_as_n8n_reads_them(item, crons):
    [entrance] = entrances_of(Value([node("Poll", "notionTrigger", pollTimes={"item": [item]})]))
    assert [rule.cron for rule in entrance.trigger.schedules] == crons


@on_both_databases
def test_the_inventory_is_of_the_published_version_and_holds_no_path(database, watching):
    publish(database, "both", HOOK, FEED, SHEET)
    database.workflow("both", [EVENTS], version="a draft")
    database.workflow("draft", [HOOK], active=False, settings={"errorWorkflow": "both"})
    both, draft = watching.read("tables")["workflows"].workflows
    assert [(t.node, t.host, t.credential) for t in both.triggers] == [
        ("Hook", None, None),
        ("Feed", "news.example", None),
        ("Sheet", None, "Finance"),
    ]
    assert (draft.triggers, draft.error_workflow_id, both.error_workflow_id) == ((), "both", None)


def test_definitions_go_on_being_read_between_the_lists_of_workflows(database, watching, monkeypatch):
    monkeypatch.setattr(workflows, "DEFINITIONS_A_READING", 2)
    for number in range(9):
        publish(database, f"w{number}", FEED)
    listed = watching.read("tables")["workflows"].workflows
    assert sum(workflow.triggers is not None for workflow in listed) == 2
    database.workflow("w8", [EVENTS], version="saved meanwhile")
    for _ in range(3):
        watching.read("tables")
    listed = watching.runner("tables").collectors[0].collect([]).workflows
    assert [workflow.triggers[0].node for workflow in listed] == ["Feed"] * 9


@on_both_databases
def test_a_failed_start_names_its_node_and_the_kind_of_its_error_but_not_the_text(database, watching):
    only_on_2(database)
    version = publish(database, "w", FEED, EVENTS)
    record_start(database, "w", version, "Feed")
    record_start(database, "w", version, "Events", f"connect ECONNREFUSED {MARKER}:5432")
    record_start(database, "mended", publish(database, "mended", EVENTS), "Events", MARKER)
    publish(database, "mended", EVENTS)
    [fault] = watching.read("tables")["triggers"].faults
    assert (fault.workflow_id, [trigger.node for trigger in fault.triggers]) == ("w", ["Events"])
    assert fault.cause == TriggerError("network", "ECONNREFUSED", "node")


@on_both_databases
def test_a_start_that_hangs_or_left_no_result_counts_until_a_later_one_has_a_result(database, watching):
    only_on_2(database)
    versions = {w: publish(database, w, EVENTS) for w in ("hangs", "gave-up", "starting", "mended")}
    attempt(database, "hangs", versions["hangs"], "in_progress", "70 seconds")
    attempt(database, "starting", versions["starting"], "in_progress", "5 seconds")
    attempt(database, "gave-up", versions["gave-up"], "failed", "300 seconds")
    attempt(database, "mended", versions["mended"], "failed", "300 seconds")
    record_start(database, "mended", versions["mended"], "Events")
    assert faults(watching) == {("hangs", "not_started"), ("gave-up", "not_started")}


@on_both_databases
def test_a_registration_is_missing_only_if_that_lasts_and_the_workflow_is_still_published(database, watching):
    two_methods = node("Hook", "webhook", True, multipleMethods=True)
    for workflow_id in ("whole", "formless", "republished", "unpublished", "edited"):
        publish(database, workflow_id, HOOK, FORM, FEED)
    publish(database, "half", two_methods)
    for workflow_id, name in (("whole", "Hook"), ("whole", "Form"), ("formless", "Hook"), ("half", "Hook")):
        register(database, workflow_id, name)
    assert faults(watching) == set()
    register(database, "republished", "Hook")
    register(database, "republished", "Form")
    unpublish(database, "unpublished")
    publish(database, "edited", FEED)
    assert faults(watching) == {
        ("formless", "webhook_unregistered", "Form"),
        ("half", "webhook_unregistered", "Hook"),
    }


@on_both_databases
def test_only_crashes_and_no_persons_record_mean_that_n8n_unpublished_a_workflow(database, watching):
    user = str(uuid.uuid4())
    database.execute('INSERT INTO "user" (id, "roleSlug") SELECT %s, min(slug) FROM role', [user])
    for workflow_id, statuses, by in (
        ("crashed", ["crashed"] * 3, None),
        ("by-person", ["crashed"] * 3, user),
        ("by-command", ["crashed", "success", "success"], None),
    ):
        version = publish(database, workflow_id, HOOK)
        for place, status in enumerate(statuses):
            database.add(workflow_id, status, ago=60 - place)
        events = [("activated", user, 900), *[("deactivated", by, 30)] * bool(by or database.major == 2)]
        for event, who, ago in events:
            database.execute(
                f"""INSERT INTO workflow_publish_history
                           ("workflowId", "versionId", event, "userId", "createdAt")
                    VALUES (%s, %s, %s, %s, now() - interval '{ago} seconds')""",
                [workflow_id, version, event, who],
            )
        unpublish(database, workflow_id)
    database.add("crashed", mode="manual")
    database.workflow("sub-workflow", active=False)
    database.add("sub-workflow", "crashed", 3, mode="integrated")
    assert faults(watching) == {("crashed", "switched_off", "Hook")}


@on_both_databases
def test_failed_polls_are_read_from_the_past_and_as_they_come_but_a_run_with_no_job_is_none(
    database, watching
):
    publish(database, "w", FEED, SHEET)
    fail_poll(database, "w", FEED, {"message": "Status code 503"}, ago=3600)
    [stored] = watching.read("tables")["triggers"].failed_polls
    assert (stored.node, stored.cause) == ("Feed", TriggerError("server", "503", "node"))

    fail_poll(database, "w", SHEET, {"message": f"No access to {MARKER}", "httpCode": "401"})
    database.set(database.add("w", "error", mode="trigger", wait=0.004, run=0), '"startedAt" = NULL')
    readings = watching.read("tables")
    assert [(poll.node, poll.cause.error_kind) for poll in readings["triggers"].failed_polls] == [
        ("Sheet", "credentials")
    ]
    assert [(tally.failed, tally.trigger_errors) for tally in readings["executions"].tallies] == [(2, 1)]


@on_both_databases
def test_the_durable_schedulers_own_count_is_read_once_and_its_cursor_never(database, watching):
    only_on_2(database)
    publish(database, "w", FEED)
    database.execute(
        """INSERT INTO poller_state ("workflowId", "nodeId", cursor, "consecutiveErrors", "backoffUntil")
           VALUES ('w', 'id-Feed', %s, 4, now() + interval '600 seconds')""",
        [json.dumps({"last": MARKER})],
    )
    polls = [watching.read("tables")["triggers"].failed_polls for _ in range(2)]
    assert [[(poll.node, poll.in_a_row) for poll in each] for each in polls] == [[("Feed", 4)], []]


def test_the_grants_hide_paths_and_cursors_and_a_missing_one_leaves_only_its_record_unread(database, watch):
    publish(database, "w", HOOK)
    environment = database.env()
    secrets = [("webhook_entity", "webhookPath"), *[("poller_state", "cursor")] * (database.major == 2)]
    for place in secrets:
        allowed = database.execute("SELECT has_column_privilege('n8n_vitals', %s, %s, 'SELECT')", place)
        assert allowed.fetchone() == (False,)
    database.execute("REVOKE ALL ON webhook_entity FROM n8n_vitals")
    watching = watch(environment)
    sample = [watching.samples("tables")["triggers"] for _ in range(2)][-1]
    assert (sample.reading.faults, sample.reading.unread) == ((), ("registrations",))
    assert "unpublishing" in sample.reading.read
    [gap] = sample.gaps
    database.execute(gap.remedy)
    assert watch(environment).read("tables")["triggers"].unread == ()


def test_the_failed_starts_of_1x_are_read_from_redis_without_their_errors(redis_server, bull, on_redis):
    assert on_redis.read("redis")["fleet"].failed_starts == ()
    bull.client.hset("n8n:cache:workflow-activation-errors", "w1", MARKER)
    assert on_redis.read("redis")["fleet"].failed_starts == ("w1",)
    bull.client.execute_command("ACL", "SETUSER", "n8n-vitals", "-hkeys")
    sample = on_redis.samples("redis")["fleet"]
    assert sample.reading.failed_starts is None
    assert ["+hkeys" in gap.remedy for gap in sample.gaps] == [True]
