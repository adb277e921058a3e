"""What real nodes stored under each fault, on both releases. `python -m lab.payloads` renews the files."""

import gzip
import json
from functools import cache

import pytest

from lab.install import N8N_VERSIONS
from lab.payloads import FIXTURES
from lab.servers import MARKER
from lab.service_workflows import MODEL
from n8n_vitals.collectors.payloads.flatted import parse_json
from n8n_vitals.collectors.payloads.nodes import nodes_of
from n8n_vitals.collectors.payloads.trace import trace_of
from n8n_vitals.model.readings.executions import Execution

pytestmark = pytest.mark.parametrize("version", N8N_VERSIONS)

WAYS = ("", "-continues", "-error-output", "-retries")
HTTP_FAULTS = [
    ("429", "rate_limit", "429"),
    ("503", "server", "503"),
    ("401", "credentials", "401"),
    ("400", "own", "400"),
]
NOT_CAPTURED = {
    ("1.123.81", "refresh", "oauth-continues"),
    ("1.123.81", "429", "mail-continues"),
    ("1.123.81", "stopped", "http"),
    ("1.123.81", "refused", "mysql"),
    ("1.123.81", "none", "approval"),
}


@cache
def stored(version):
    with gzip.open(FIXTURES / f"{version}.jsonl.gz") as lines:
        return [json.loads(line) for line in lines]


def outline(row):
    times = (row["created"], row["started"], row["stopped"])
    execution = Execution(row["id"], row["workflow"], row["status"], row["mode"], *times)
    return trace_of(execution, row["data"], nodes_of(parse_json(row["definition"])))


def traces(version, fault, workflow):
    found = [outline(row) for row in stored(version) if (row["fault"], row["workflow"]) == (fault, workflow)]
    if not found and (version, fault, workflow) in NOT_CAPTURED:
        pytest.skip("The stored file has no such run")
    assert found, (fault, workflow)
    return found


def trace(version, fault, workflow):
    return traces(version, fault, workflow)[0]


def culprit(version, fault, workflow):
    """The one node with an error. It fails the run unless the workflow goes on past it."""
    [node] = [node for node in trace(version, fault, workflow).nodes if node.error_kind]
    assert node.failed == (not workflow.endswith(("-continues", "-error-output"))), workflow
    return node


def test_no_text_of_a_payload_is_kept(version):
    for row in stored(version):
        assert MARKER in row["data"] + row["definition"]
        assert MARKER not in repr(outline(row))


def test_healthy_runs_have_no_error(version):
    healthy = [row for row in stored(version) if (row["fault"], row["status"]) == ("none", "success")]
    assert len(healthy) > 30
    assert [(row["workflow"], n) for row in healthy for n in outline(row).nodes if n.error_kind] == []


@pytest.mark.parametrize(
    ("fault", "kind", "code"), [*HTTP_FAULTS, ("quota", "quota", "429"), ("reset", "network", None)]
)
def test_an_agents_or_chains_error_is_its_models(version, fault, kind, code):
    for workflow in ("agent-2", *(root + way for root in ("agent", "chain") for way in WAYS)):
        node = culprit(version, fault, workflow)
        assert (node.name, node.kind, node.error_kind, node.code) == ("Model", "call", kind, code), workflow
        assert (node.host, node.model, node.credential) == ("openai.localhost", MODEL, "OpenAI")
    node = culprit(version, fault, "chain-anthropic")
    assert (node.error_kind, node.host, node.model) == (kind, "anthropic.localhost", "claude-haiku-4-5")


@pytest.mark.parametrize(("fault", "kind", "code"), [*HTTP_FAULTS, ("reset", "network", "ECONNRESET")])
def test_a_services_error_is_found_however_the_node_handles_it(version, fault, kind, code):
    workflows = [
        root + way for root, ways in (("http", 4), ("gitlab", 3), ("openai", 2)) for way in WAYS[:ways]
    ]
    for workflow in workflows:
        node = culprit(version, fault, workflow)
        assert (node.error_kind, node.code, node.failed_calls) == (kind, code, 1), workflow


def test_a_vendors_own_node_tells_a_quota_from_a_rate_limit(version):
    assert culprit(version, "quota", "openai").error_kind == "quota"


def test_a_token_that_cannot_be_refreshed_is_a_rejected_credential(version):
    for workflow in ("oauth", "oauth-continues"):
        node = culprit(version, "refresh", workflow)
        assert (node.error_kind, node.host, node.credential) == ("credentials", "crm.localhost", "CRM login")


def test_pauses_between_tries_are_not_the_services_time(version):
    for workflow in ("http-retries", "agent-retries", "chain-retries"):
        nodes = trace(version, "503", workflow).nodes
        assert sum(node.retry_pause_seconds for node in nodes) == 4, workflow
        assert all(node.seconds - node.retry_pause_seconds < 2 for node in nodes)
        assert not any(node.retry_pause_seconds for node in trace(version, "none", workflow).nodes)


def test_a_models_error_that_a_retry_overcame_is_seen(version):
    run = trace(version, "passing", "chain-retries")
    if run.execution.failed:
        pytest.skip("In the stored run, no try was served")
    _, model, chain = run.nodes
    assert (model.error_kind, model.failed, model.runs, model.failed_calls) == ("server", False, 2, 1)
    assert (chain.error_kind, chain.retry_pause_seconds) == (None, 2)


@pytest.mark.parametrize(
    ("fault", "kind"),
    [
        ("missing", "own"),
        ("full", "server"),
        ("password", "credentials"),
        ("refused", "network"),
        ("reset", "network"),
    ],
)
def test_database_and_mail_errors_have_their_kind(version, fault, kind):
    for workflow in ("postgres", "postgres-continues", "postgres-error-output", "mail", "mail-continues"):
        assert culprit(version, fault, workflow).error_kind == kind, workflow
    assert trace(version, fault, "postgres").error == "node"


def test_other_wordings_of_databases_and_mail_servers(version):
    assert culprit(version, "silent", "postgres").error_kind == "network"
    assert culprit(version, "refused", "mysql").code == "ECONNREFUSED"
    assert culprit(version, "429", "mail").error_kind == "rate_limit"
    assert culprit(version, "429", "mail-continues").error_kind == "rate_limit"


def test_a_sub_workflows_database_is_not_n8ns_own(version):
    timed_out = [t for t in traces(version, "busy", "nested-busy") if t.execution.failed]
    assert timed_out
    for parent in (*timed_out, trace(version, "full", "nested"), trace(version, "silent", "nested")):
        step = parent.nodes[-1]
        assert (parent.error, step.kind, step.credential) == ("node", "subworkflow", "Shop database")
        assert step.error_kind in ("network", "server")


@pytest.mark.parametrize(
    ("fault", "kind"),
    [("runner-missing", "runner_wait"), ("runner-timeout", "runner_timeout"), ("runner-died", "runner_died")],
)
def test_a_task_runners_trouble_is_named(version, fault, kind):
    failed = trace(version, fault, "code")
    assert (failed.error, failed.nodes[-1].error_kind) == ("task_runner", kind)


def test_a_timeout_is_a_failure_and_a_persons_stop_is_not(version):
    timed_out = trace(version, "hung", "timed-agent")
    assert (timed_out.error, timed_out.execution.failed) == ("timeout", True)
    assert culprit(version, "hung", "timed-agent").name == "Model"
    stopped = trace(version, "stopped", "http")
    assert timed_out.execution.status == stopped.execution.status == "canceled"
    assert (stopped.error, stopped.execution.failed) == (None, False)
    assert not any(node.error_kind for node in stopped.nodes)


def test_a_timeout_names_the_node_that_it_struck(version):
    """A 1.x worker looks at the time only between nodes, so it lets the last one finish."""
    run = trace(version, "hung", "timed")
    last = run.nodes[-1]
    assert (last.name, last.host, last.seconds > 3) == ("Call warehouse", "warehouse.localhost", True)
    expected = ("success", None) if version.startswith("1.") else ("canceled", "execution_timeout")
    assert (run.execution.status, last.error_kind) == expected


def test_waiting_for_a_person_is_not_running_time(version):
    approval = trace(version, "none", "approval")
    assert approval.execution.run_seconds is None
    assert [node.kind for node in approval.nodes] == ["trigger", "sleep", "call"]


def test_hosts_come_from_the_version_that_ran(version):
    """On 1.x an edit takes effect at once; on 2.x it is a draft."""
    before, after = (t.nodes[-1].host for t in traces(version, "none", "edited"))
    assert before == "warehouse.localhost"
    assert after == ("carrier.localhost" if version.startswith("1.") else before)


def test_a_digest_ignores_an_errors_particulars(version):
    first, same_kind, other = (t.nodes[-1].error_digest for t in traces(version, "none", "code-throws"))
    assert first != other
    assert len(first) == 4
    missing = (culprit(version, "missing", name).error_digest for name in ("postgres", "postgres-continues"))
    assert len(set(missing)) == 1
    assert first == same_kind


def test_every_call_of_a_model_has_its_tokens(version):
    for workflow, calls in (("agent", 2), ("agent-2", 2), ("chain", 1), ("chain-anthropic", 1)):
        [model] = [node for node in trace(version, "none", workflow).nodes if node.model]
        assert (model.name, model.runs, model.tokens_estimated) == ("Model", calls, False)
        assert model.input_tokens > model.output_tokens / 10 > 0
