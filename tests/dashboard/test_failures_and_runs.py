"""The Failures page and an execution's waterfall."""

from dataclasses import replace

import pytest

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
from n8n_vitals.model.readings.stored_runs import StoredRunsReading, StoredStretch
from n8n_vitals.model.timeline import NodeTimeline, NotFetched, RelatedRun, Timeline
from n8n_vitals.model.usual import Usual, UsualNode
from n8n_vitals.replay import open_replay
from n8n_vitals_dashboard.pages.waterfall import MAX_BARS, waterfall
from tests.dashboard.documents import Document, shared_client_of
from tests.dashboard.sources import RECORDINGS, Playback, replay_of
from tests.runtime.builders import DAY, DEPLOYMENT, HOUR, T0, finding, tick

WORKFLOWS = WorkflowsReading((Workflow("w", "Orders"), Workflow("quiet", "Audit", saves_successes=False)))
LINKED = replace(DEPLOYMENT, editor_url="https://n8n.example.com")


def run(id, status="success", *, at=T0, wait=0.1, seconds=2.0, workflow="w", mode="webhook"):
    return Execution(id, workflow, status, mode, at - seconds - wait, at - seconds, at, 0.0)


def traced(execution, **call):
    nodes = NodeTrace("Map", seconds=0.1), NodeTrace("Ask", kind="call", host="api.test", **call)
    nodes = nodes[0], replace(nodes[1], seconds=execution.run_seconds - 0.1)
    return Trace(execution, 0.0, nodes, "node" if execution.status == "error" else None)


def ticked(at, *readings, **fields):
    return tick(at, *readings, workflows=WORKFLOWS, deployment=LINKED, **fields)


def finished(at, *traces, failed=0, **fields):
    counted = ExecutionsReading(elapsed_seconds=5.0, tallies=(Tally("w", len(traces), failed),))
    return ticked(at, counted, PayloadsReading(traces), **fields)


def page(source, path, status=200):
    response = shared_client_of(source).get(path)
    assert response.status_code == status
    return Document(response.text)


def links(document):
    return [a.get("href") for a in document.find("main").iter("a")]


@pytest.fixture(scope="module")
def morning():
    refused = traced(run(2, "error"), failed=True, code="401")
    return replay_of(
        [
            ticked(T0, ExecutionsReading()),
            finished(T0 + 5, traced(run(1, "error"), failed=True, code="503"), failed=1),
            finished(T0 + HOUR, refused, traced(run(3), code="429"), failed=4),
            finished(T0 + HOUR + 5, traced(run(4, "error"), failed=True, code="503"), failed=1),
        ]
    )


def test_failures_are_grouped_with_what_is_new_first_and_counts_that_say_what_they_are(morning):
    document = page(morning, "/failures?range=30m")
    first, went_on, unread, old = (
        document.text(row) for row in document.find("groups").findall(".//tbody/tr")
    )
    assert first.startswith("Credentials refused (HTTP 401) New Orders · node Ask · api.test at least 1")
    assert "n8n calls these runs successful" in went_on
    assert unread.startswith("Cause not read Orders 3")
    assert old.startswith("The service failed (HTTP 503) recurring")
    assert document.text("figures").startswith("Failed runs 5 ")
    assert {"/executions/2", "https://n8n.example.com/workflow/w/executions/2"} <= set(links(document))


def test_failures_can_be_asked_for_since_a_time_and_for_one_workflow(morning):
    client = shared_client_of(morning)
    [group] = client.get(f"/api/v1/failures?since={T0 + HOUR + 1}").json["groups"]
    assert (group["code"], group["count"], group["is_exact"], group["workflow"]) == ("503", 1, True, "Orders")
    assert client.get("/api/v1/failures?workflow=quiet").json["groups"] == []
    assert client.get("/api/v1/failures?page=9").json["group_count"] == 4
    assert client.get("/failures?since=yesterday").status_code == 400


def test_no_failure_is_claimed_where_executions_were_not_read(sources_down):
    assert "It is unknown what failed" in page(sources_down, "/failures").text("groups")
    assert shared_client_of(sources_down).get("/api/v1/failures").json["runs"] is None


def test_a_fresh_install_shows_what_n8n_had_stored():
    runs = [run(n, "error", at=T0 - n * 600, workflow="w" if n > 5 else "quiet") for n in range(1, 106)]
    stretch = StoredStretch(T0 - DAY, T0, tuple(runs), (0,) * len(runs))
    source = replay_of([ticked(T0, ExecutionsReading()), ticked(T0 + 5, StoredRunsReading(stretch))])
    assert page(source, "/failures").text("figures").startswith("Failed runs 105 ")
    workflows = page(source, "/workflows?range=24h")
    assert "100 (100%)" in workflows.text("workflow-w")
    # Its successes were never stored, so its ratio is not known.
    assert "5 (unknown)" in workflows.text("workflow-quiet")
    assert "/executions/6" in links(page(source, "/workflows/w?range=24h"))


@pytest.mark.parametrize("name", ["failing-1.123.81-seed1", "overload-and-429s-2.40.7-seed4"])
def test_in_a_recording_the_groups_add_up_to_the_workflows_failures(name):
    source = open_replay(RECORDINGS / f"{name}.jsonl.gz")
    client = shared_client_of(source)
    runs = client.get("/api/v1/failures").json["runs"]
    assert runs["failed"] + runs["crashed"] == client.get("/api/v1/report").json["figures"]["failed"] > 0


USUAL = Usual(2.0, (UsualNode("Map", 0.1), UsualNode("Ask", 1.9, runs=1)), 10)


def summary(trace, usual=USUAL, now=T0):
    return waterfall(Timeline(trace), usual, now).summary


@pytest.mark.parametrize(
    ("trace", "expected"),
    [
        (traced(run(1, seconds=2.3)), "This run was not slow: it took 2.4 s, and the usual is 2 s."),
        (
            traced(run(1, seconds=12)),
            "This run took 12 s, which is 10 s more than usual, and the extra time was spent in the node "
            "“Ask”, calling api.test.",
        ),
        (traced(run(1, wait=60)), "the extra time was spent waiting to start."),
        (
            traced(run(1, wait=10.1, seconds=13)),
            "an extra 11 s in the node “Ask”, calling api.test and 10 s waiting",
        ),
        (
            traced(run(1, seconds=12), retry_pause_seconds=8),
            "8 s of that was spent in pauses between retries of “Ask”",
        ),
        (traced(run(1, seconds=12), items=40), "(it got 40 items, and usually gets 1)"),
        (traced(run(1, seconds=12), runs=6, items=6), "(it ran 6 times, and usually runs 1 time)"),
        (Trace(run(1, seconds=12)), "the extra time was spent running."),
        (
            traced(run(1, "error", seconds=0.4), failed=True),
            "This run failed after 500 ms, in the node “Ask”. A whole run usually takes 2 s.",
        ),
        (
            traced(run(1, "error", seconds=12), failed=True),
            "This run failed after 12 s, in the node “Ask”. That is 10 s more than usual, and the extra time",
        ),
        (
            traced(run(1, "error", seconds=62), failed=True, error_kind="runner_wait"),
            "the extra time was spent waiting for a task runner in “Ask”.",
        ),
        (Trace(replace(run(1, "canceled"), timed_out=True)), "This run timed out after 2.1 s."),
        (Trace(run(1, "canceled")), "This run was stopped after 2.1 s."),
        (Trace(Execution(1, "w", "error", "trigger", T0, None, T0)), "This run failed. A whole"),
        (Trace(run(1, "crashed", seconds=900)), "its real length is unknown"),
        (Trace(Execution(1, "w", "new", "webhook", T0 - 90)), "has waited 90 s and has not started yet"),
        (Trace(Execution(1, "w", "running", "webhook", T0 - 90, T0 - 80)), "90 s ago and is still running"),
    ],
)
def test_one_sentence_names_what_took_the_extra_time(trace, expected):
    assert expected in summary(trace)


def test_without_enough_good_runs_nothing_is_called_slow_or_usual():
    expected = "This run took 12 s, and 12 s of that was spent in the node “Ask”, calling api.test."
    assert summary(traced(run(1, seconds=12)), Usual()) == expected


def test_a_pause_is_not_taken_for_time_in_the_queue():
    """n8n 1.x overwrites the start when the run resumes."""
    resumed = replace(run(1, wait=100, seconds=1), resumed=True)
    nodes = NodeTimeline("Map", ((T0 - 100.8, 0.1),)), NodeTimeline("Ask", ((T0 - 0.9, 0.9),))
    fall = waterfall(Timeline(replace(traced(run(1, seconds=1)), execution=resumed), nodes), USUAL, T0)
    assert [(part.kind, round(part.seconds, 1)) for part in fall.parts if not part.node] == [
        ("queue", 0.2),
        ("pause", 99.8),
    ]
    assert "paused" in fall.summary


def test_a_loop_of_thousands_is_drawn_with_few_bars():
    spans = tuple((T0 - 50 + n / 100, 0.005) for n in range(5000))
    fall = waterfall(Timeline(Trace(run(1, seconds=50)), (NodeTimeline("Loop", spans),)), Usual(), T0)
    [loop] = (part for part in fall.parts if part.node)
    assert (len(loop.spans) <= MAX_BARS, loop.node.runs, round(loop.seconds)) == (True, 5000, 25)


class Fetching(Playback):
    def __init__(self, replay, answer):
        super().__init__(replay)
        self.fetch_execution = lambda execution_id: answer


@pytest.fixture(scope="module")
def slowdown():
    """Usual runs, and then an incident in which every run is slow."""
    slow = finding("downstream_slow", since=T0 + 100)
    quick = finished(T0 + 5, *(traced(run(n)) for n in range(100, 110)))
    return replay_of(
        [replace(quick, snapshot=replace(quick.snapshot, usuals={"w": USUAL}))]
        + [
            finished(
                at,
                *(traced(run(int(at - T0) * 10 + n, at=at, seconds=9)) for n in range(9)),
                findings=(slow,),
            )
            for at in range(int(T0) + 100, int(T0) + 200, 5)
        ]
    )


def test_a_run_in_an_incident_is_compared_with_the_time_before_it(slowdown):
    document = page(slowdown, "/executions/1900")
    assert "7.1 s more than usual" in document.text("summary")
    assert "Summary of downstream_slow" in document.text("meanwhile")
    assert "summary that n8n-vitals kept" in document.text("method")


def test_a_fetched_run_shows_models_under_their_agent_and_links_both_ways(slowdown):
    nodes = (
        NodeTrace("Agent", kind="call", seconds=1),
        NodeTrace("Model", kind="call", seconds=3, runs=2, model="m-1", input_tokens=1200, output_tokens=80),
        NodeTrace("Step", kind="subworkflow", seconds=1),
    )
    placed = (
        NodeTimeline("Step", ((T0 - 1, 1),), sub_runs=(RelatedRun(8, "quiet"),), sub_run_count=3),
        NodeTimeline("Model", ((T0 - 4.9, 1), (T0 - 3.5, 2)), used_by="Agent"),
        NodeTimeline("Agent", ((T0 - 5, 4),)),
    )
    source = Fetching(slowdown, Timeline(Trace(run(7, seconds=5), 0.0, nodes), placed, RelatedRun(6, "w"), 5))
    document = page(source, "/executions/7")
    rows = [document.text(row) for row in document.find("waterfall").findall(".//tbody/tr")]
    assert [row.split()[0] for row in rows] == ["Waiting", "Agent", "Model", "Step"]
    assert "m-1 2 calls 1,200 input and 80 output tokens" in rows[2]
    assert "started 8 of Audit, and 2 more" in rows[3]
    assert {"/executions/5", "/executions/6", "/executions/8"} <= set(links(document))
    answer = shared_client_of(source).get("/api/v1/executions/7").json
    assert (answer["source"], answer["parent"]["execution_id"]) == ("n8n", 6)
    assert answer["parts"][2]["spans"] == [[0.2, 1], [1.6, 2]]


@pytest.mark.parametrize(("kind", "status"), [("missing", 404), ("limited", 429), ("unavailable", 503)])
def test_a_run_that_cannot_be_fetched_says_why_unless_history_has_it(slowdown, kind, status):
    source = Fetching(slowdown, NotFetched(kind, "The reason."))
    assert "The reason." in page(source, "/executions/7", status).text("problem")
    assert shared_client_of(source).get("/api/v1/executions/7").status_code == status
    assert shared_client_of(source).get("/api/v1/executions/100").json["source"] == "history"


@pytest.mark.parametrize(
    "pasted",
    [
        *("1234", " #1234 ", "ID#1234", "https://n8n.example.com/workflow/a1B2/executions/1234"),
        *("n8n.example.com:5678/workflow/77/executions/1234/a8f3?x=1", "http://10.0.0.1/execution/1234"),
    ],
)
def test_an_id_or_an_address_may_be_pasted(morning, pasted):
    assert (
        shared_client_of(morning).get("/executions", query_string={"q": pasted}).location
        == "/executions/1234"
    )


def test_what_is_no_execution_is_refused_with_a_reason(morning):
    for text in ("https://n8n.example.com/workflow/77", "12 34", "9" * 40):
        assert "neither" in page(morning, f"/executions?q={text}", 400).text("problem")
    assert "too large" in page(morning, f"/executions/{'9' * 40}", 404).text("problem")
