"""n8n's webhook and form metrics, in which anyone can plant a path."""

import pytest

from lab.servers import MARKER
from n8n_vitals.collectors import probes
from tests.collectors.test_probes_collector import METRICS, serving
from tests.collectors.test_triggers_collector import FORM, HOOK, node, publish, unpublish

PATH = HOOK["parameters"]["path"]
HEAD = "flows_process_start_time_seconds {}\n# TYPE flows_webhook_request_duration_seconds histogram\n"


def series(count, status, path=PATH, workflow="w", method="POST"):
    labels = f'method="{method}",status_code="{status}",webhook_path="{path}",workflow_id="{workflow}"'
    return f"flows_webhook_request_duration_seconds_count{{{labels}}} {count}\n"


@pytest.fixture
def n8n(database, watch):
    with serving("127.0.0.1", 0) as server:
        server.answers = {"/healthz": (200, ""), "/healthz/readiness": (200, "")}

        def scrape(*lines, started=100):
            server.answers["/metrics"] = 200, HEAD.format(started) + "".join(lines)
            return server.watching.samples("n8n")["probes"]

        def list_workflows():
            server.watching.runner("tables").collectors[0].collect([])

        server.environment = database.env() | {"VITALS_N8N_URLS": f"http://{server.address}"}
        server.watching, server.scrape, server.list_workflows = (
            watch(server.environment | METRICS),
            scrape,
            list_workflows,
        )
        yield server


def told(sample):
    return {
        (calls.workflow_id, calls.trigger and calls.trigger.node): (
            calls.accepted,
            calls.not_found,
            calls.errors,
        )
        for calls in sample.reading.calls
    }


def test_new_answers_are_counted_for_the_triggers_that_have_had_errors(database, n8n):
    publish(database, "w", HOOK, FORM, node("Order", "webhook", True, path="orders/:id", httpMethod="PUT"))
    publish(database, "well", node("Hook", "webhook", True, path="well"))
    n8n.list_workflows()
    assert told(n8n.scrape(series(50, 200), series(9, 403))) == {}
    labels = f'status_code="404",form_path="Form-{MARKER}",workflow_id=""'
    form = f"flows_form_submission_duration_seconds_count{{{labels}}} 2\n"
    orders = [series(1, 404, f"Order-{MARKER}/orders/{number}", "", "PUT") for number in range(3)]
    others = series(7, 200, "well", "well", "GET"), series(4, 500, "from an expression")
    assert told(n8n.scrape(series(51, 200), series(14, 403), form, *orders, *others)) == {
        ("w", "Hook"): (1, 0, {403: 5}),
        ("w", "Form"): (0, 2, {}),
        ("w", "Order"): (0, 3, {}),
        ("w", None): (0, 0, {500: 4}),
    }
    assert told(n8n.scrape(series(70, 403), started=200)) == {}
    assert {path for path, _ in n8n.asked} == {"/healthz", "/healthz/readiness", "/rest/settings", "/metrics"}


def test_callers_of_a_former_path_or_an_unpublished_workflow_are_still_put_down_to_it(database, n8n):
    publish(database, "w", HOOK)
    publish(database, "retired", node("Old", "webhook", True, path="old"))
    n8n.list_workflows()
    publish(database, "w", node("Hook", "webhook", True, path="moved", httpMethod="POST"))
    unpublish(database, "retired")
    n8n.list_workflows()
    n8n.scrape()
    calls = (
        series(3, 404, PATH + "/", ""),
        series(2, 404, "old", "", "GET"),
        series(9, 404, "moved", "", "GET"),
    )
    assert told(n8n.scrape(*calls)) == {("w", "Hook"): (0, 3, {}), ("retired", "Old"): (0, 2, {})}


def test_a_made_up_path_is_not_kept_and_cannot_pass_for_a_workflow_or_a_gauge(database, n8n):
    publish(database, "w", HOOK)
    n8n.list_workflows()
    n8n.scrape()
    planted = [
        *(f"scan-{MARKER}-{number}" for number in range(5000)),
        r"x\",workflow_id=\"w",
        r"x\nflows_process_resident_memory_bytes 5\n",
        "process_resident_memory_bytes{",
        "instance_role_leader{",
        "y" * 5000,
    ]
    sample = n8n.scrape(*(series(5, 404, path, "") for path in planted))
    [probe] = sample.reading.probes
    assert (sample.reading.calls, probe.resident_bytes, probe.role) == ((), None, None)


def test_metrics_that_are_cut_off_say_so(n8n, monkeypatch):
    monkeypatch.setattr(probes, "MAX_METRICS_BYTES", 2000)
    sample = n8n.scrape(*(series(1, 404, f"scan-{number}", "") for number in range(100)))
    assert "n8n_metrics_size" in [gap.name for gap in sample.gaps]


def test_calls_are_unknown_unless_n8n_counts_them_and_we_are_told_to_read_its_metrics(n8n, watch):
    n8n.answers["/metrics"] = 200, "flows_process_start_time_seconds 100\n"
    assert n8n.watching.read("n8n")["probes"].calls is None
    n8n.scrape()
    n8n.asked.clear()
    assert watch(n8n.environment).read("n8n")["probes"].calls is None
    assert "/metrics" not in [path for path, _ in n8n.asked]
