"""Whether n8n could run an error workflow, from its real tables."""

import json

import pytest

from n8n_vitals.collectors.tables import workflows
from tests.collectors.staging import NODES, on_both_databases

pytestmark = pytest.mark.servers

TRIGGER = {"name": "On error", "type": "n8n-nodes-base.errorTrigger"}


def publish(database, key, nodes=(TRIGGER,), draft=None, **settings):
    database.workflow(key, draft or nodes, settings=settings, version=f"{key}-{2 if draft else 1}")
    database.execute(
        """INSERT INTO workflow_history ("versionId", "workflowId", authors, nodes, connections)
           VALUES (%s, %s, 'Ann', %s, '{}')""",
        [f"{key}-1", key, json.dumps(nodes)],
    )
    database.execute('UPDATE workflow_entity SET "activeVersionId" = %s WHERE id = %s', [f"{key}-1", key])


def own(database, project, *keys):
    database.execute("INSERT INTO project (id, name, type) VALUES (%s, 'Same name', 'team')", [project])
    for key in keys:
        database.execute(
            """INSERT INTO shared_workflow ("workflowId", "projectId", role)
               VALUES (%s, %s, 'workflow:owner')""",
            [key, project],
        )


def call(database, *keys):
    for key in keys:
        database.workflow(f"to-{key}", settings={"errorWorkflow": key})


def faults(watching):
    read = watching.read("tables")["workflows"].workflows
    return {w.id.removeprefix("to-"): w.error_workflow_fault for w in read if w.error_workflow_fault}


@on_both_databases
def test_each_reason_for_which_n8n_runs_no_error_workflow(database, watch):
    publish(database, "good")
    publish(database, "disabled", [TRIGGER | {"disabled": True}])
    publish(database, "plain", NODES)
    publish(database, "closed", callerPolicy="none")
    publish(database, "listed", callerPolicy="workflowsFromAList", callerIds="x , to-listed")
    publish(database, "unlisted", callerPolicy="workflowsFromAList", callerIds="to-unlisted-2")
    publish(database, "foreign")
    publish(database, "open", callerPolicy="any")
    for key in ("inactive", "archived"):
        database.workflow(key, [TRIGGER], active=False)
    database.execute("""UPDATE workflow_entity SET "isArchived" = true WHERE id = 'archived'""")
    call(database, "good", "disabled", "plain", "closed", "listed", "unlisted", "foreign", "open")
    call(database, "inactive", "archived", "gone", "DEFAULT")
    own(database, "p1", "good", "to-good", "to-foreign", "to-open")
    own(database, "p2", "foreign", "open")

    expected = {"gone": "missing", "plain": "no_error_trigger", "foreign": "other_project"}
    expected |= dict.fromkeys(("closed", "unlisted"), "caller_not_allowed")
    if database.major == 2:
        expected |= {"inactive": "unpublished", "archived": "archived"}
    assert faults(watch(database.env())) == expected
    del expected["foreign"]
    assert faults(watch(database.env() | {"N8N_WORKFLOW_CALLER_POLICY_DEFAULT_OPTION": "any"})) == expected


def test_the_published_version_counts_and_not_the_draft(database, watch):
    publish(database, "added", NODES, draft=[TRIGGER])
    publish(database, "removed", draft=NODES)
    call(database, "added", "removed")
    assert faults(watch(database.env())) == {"added": "no_error_trigger"}


@on_both_databases
def test_one_past_the_cap_of_the_list_is_not_missing(database, watch, monkeypatch):
    monkeypatch.setattr(workflows, "MAX_WORKFLOWS", 2)
    publish(database, "zulu")
    call(database, "zulu", "gone")
    assert faults(watch(database.env())) == {"gone": "missing"}


def test_a_missing_grant_costs_only_its_own_check(database, watch):
    publish(database, "foreign", NODES, draft=NODES)
    database.workflow("archived", [TRIGGER], active=False)
    call(database, "foreign", "archived", "gone")
    own(database, "p1", "to-foreign")
    own(database, "p2", "foreign")
    environment = database.env()
    database.execute("REVOKE ALL ON shared_workflow, workflow_history FROM n8n_vitals")
    database.execute('REVOKE SELECT ("isArchived") ON workflow_entity FROM n8n_vitals')
    unpublished = {"archived": "unpublished"} if database.major == 2 else {}
    assert faults(watch(environment)) == {"gone": "missing"} | unpublished
    database.execute("REVOKE SELECT (settings) ON workflow_entity FROM n8n_vitals")
    assert faults(watch(environment)) == {}
