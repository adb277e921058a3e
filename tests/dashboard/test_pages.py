"""What the pages say, on recordings of real incidents where there is one."""

import json
import re
from dataclasses import replace
from urllib.parse import urljoin

import plotly.graph_objects as go
import pytest
from markdown_it import MarkdownIt

from n8n_vitals.model.catalogue import FINDING_TITLES
from n8n_vitals.model.deployment import Deployment
from n8n_vitals.model.readings.connections import Client, Limit, Session, SessionsReading
from n8n_vitals.model.readings.executions import Execution, ExecutionsReading, NodeTrace, Trace
from n8n_vitals.model.readings.queue import Job, Queue, QueueReading
from n8n_vitals.model.snapshot import HistoryHealth
from n8n_vitals.outputs.markdown import plain
from n8n_vitals.outputs.status import iso
from n8n_vitals_dashboard.pages import job_path, runs
from n8n_vitals_dashboard.pages.totals import BUCKET_LABELS, bucket_of
from n8n_vitals_dashboard.report_text import markdown
from tests.dashboard.documents import Document, client_of, read
from tests.dashboard.sources import HOSTILE, Playback, before, during, hostile, pages_of, replay_of
from tests.runtime.builders import T0, finding, many_workflows, outcomes, tick
from tests.runtime.everything import GAP, everything

THROTTLING = "downstream_throttling"


def classes(page, id):
    return page.find(id).get("class").split()


@pytest.mark.parametrize(
    ("finding_id", "stage", "where"),
    [
        (THROTTLING, "downstream", "a downstream service"),
        ("capacity_exhausted", "workers", "n8n's own capacity"),
        ("pool_exhausted", "database", "the database"),
        ("lock_contention", "database", "the database"),
    ],
)
def test_now_gives_the_cause_with_its_advice_and_marks_one_stage(finding_id, stage, where):
    source = Playback(during(finding_id))
    page, cause = read(source, "/"), source.report.findings[0]
    assert page.text("summary") == cause.summary
    verdict = page.text("verdict")
    assert f"The bottleneck is {where}" in verdict
    for text in (*(item.text for item in cause.evidence), *cause.do, *cause.avoid, *cause.commands):
        assert " ".join(text.split()) in verdict
    assert [name for name in job_path.STAGES if "bottleneck" in classes(page, f"stage-{name}")] == [stage]


@pytest.mark.parametrize("moment", [before, during])
def test_no_sentence_runs_into_the_next(moment):
    source = Playback(moment("pool_exhausted"))
    for address in pages_of(source):
        page = read(source, address)
        paragraphs = [page.text(element) for element in page.root.iter("p")]
        assert [text for text in paragraphs if re.search(r"[a-z]\.[A-Z][a-z]", text)] == [], address


def test_every_finding_has_one_place_on_the_path():
    assert sorted(id for ids in job_path.STAGES.values() for id in ids) == sorted(FINDING_TITLES)


def test_a_healthy_now_names_the_nearest_limit():
    source = Playback(before("capacity_exhausted"))
    page = read(source, "/")
    assert "Healthy" in page.text("verdict")
    assert re.match(
        r"Nearest limit: (Execution slots|Database connections), with \d+% left", page.text("first-limit")
    )
    assert all(room.text in page.text("verdict") for room in source.report.headroom)


def test_a_muted_finding_is_shown_but_does_not_lead():
    muted = finding(bottleneck="self", muted="The nightly batch")
    page = read(replay_of([tick(T0, findings=(muted,), summary="n8n is keeping up")]), "/")
    assert page.text("summary") == "n8n is keeping up"
    assert "Muted: The nightly batch" in page.text("others")
    assert "bottleneck" not in classes(page, "stage-workers")


def test_a_failed_source_is_named_with_the_setting_to_check(sources_down):
    for url in pages_of(sources_down)[:8]:
        text = read(sources_down, url).text()
        assert all(
            word in text for word in ("Redis", "VITALS_REDIS_URL", "PostgreSQL", "VITALS_POSTGRES_URL")
        ), url
        assert "s3cr3t" not in text


@pytest.mark.parametrize("state", ["just_started", "sources_down"])
def test_unknown_is_never_shown_as_zero_or_healthy(state, request):
    source = request.getfixturevalue(state)
    for url in ("/", "/queue", "/workflows", "/connections", "/storage"):
        text = read(source, url).text()
        assert not re.search(
            r"(?<![\d.:])0(?![\d.:])|Healthy|Connections free|On time|Nothing is|No backlog", text
        ), url
    assert "unknown" in read(source, "/").text("stage-queue")


def test_a_report_that_is_no_longer_renewed_is_marked_by_the_server():
    source = Playback(replay_of([tick(T0)]))
    assert "hidden" in read(source, "/").find("stale").attrib
    source.late_seconds = 31
    page = read(source, "/")
    assert "hidden" not in page.find("stale").attrib
    assert "icon-unknown" in page.find("favicon").get("href")


def test_trouble_with_history_is_shown():
    source = replay_of([tick(T0)], health=HistoryHealth("full", "The data directory is full."))
    for url in ("/", "/incidents", "/setup"):
        assert "The data directory is full." in read(source, url).text()


def test_names_stay_text_on_every_page():
    for url in pages_of(hostile()):
        page = read(hostile(), url)
        assert not {"planted", "img"} & {element.tag for element in page.root.iter()}, url
        assert not any(
            "<planted" in figure for figure in map(str, map(json.loads, page.values("data-figure")))
        )
        assert HOSTILE in page.text() or url.startswith("/runbooks") or url == "/executions", url


def test_an_editor_url_that_is_no_web_address_is_not_linked():
    def editor(url):
        one = everything()
        one = replace(one, snapshot=replace(one.snapshot, deployment=Deployment(editor_url=url)))
        return read(replay_of([one]), "/workflows/w1")

    links = editor("https://n8n.example/").values("href")
    assert {"https://n8n.example/workflow/w1", "https://n8n.example/workflow/w1/executions/7"} <= set(links)
    assert editor("javascript:alert(1)//").find("editor") is None


@pytest.mark.parametrize(
    "name",
    [
        HOSTILE,
        "# a",
        "1. a",
        "- a",
        "> a",
        "a\n\n    b",
        "_a_ __b__ ~~c~~",
        "![a](b)",
        "a\\",
        "<http://a.example>",
        "---",
    ],
)
def test_a_name_renders_as_itself_in_markdown(name):
    [*_, inline, _, _, _] = tokens = MarkdownIt().enable("strikethrough").parse(f"- {plain(name)}")
    assert len(tokens) == 7
    assert [(part.type, part.content.replace("\N{WORD JOINER}", "")) for part in inline.children] == [
        ("text", " ".join(name.split()))
    ]


def test_the_markdown_report_keeps_commands_and_settings_ready_to_paste():
    command = "SELECT '```';"
    cause = finding(do=("Set DB_POSTGRESDB_POOL_SIZE=10 and tell @all.",), commands=(command,))
    text = markdown(tick(T0, findings=(cause,)).snapshot.report)
    assert "DB_POSTGRESDB_POOL_SIZE=10" in text
    assert "@all" not in text
    assert [token.content for token in MarkdownIt().parse(text) if token.type == "fence"] == [f"{command}\n"]


def test_every_figure_is_valid_for_plotly():
    def in_black(pairs):
        return {key: "black" if key.endswith("color") else value for key, value in pairs}

    source = during(THROTTLING)
    figures = [text for url in pages_of(source) for text in read(source, url).values("data-figure")]
    assert len(figures) >= 20
    for text in figures:
        go.Figure(json.loads(text, object_pairs_hook=in_black))


def test_a_gap_in_history_stays_a_gap():
    times = [0, 5, 10, 100, 200, 205]
    [trace] = read(replay_of([tick(T0 + at, waiting=3) for at in times]), "/queue").figure("depth")["data"]
    assert trace["y"] == [3, 3, 3, None, 3, None, 3, 3]
    assert "fill" not in trace
    assert [index for index, size in enumerate(trace["marker"]["size"]) if size] == [4]


def test_the_longest_waiting_leaves_out_the_newest_jobs_that_were_also_read():
    jobs = tuple(Job(n, n, "w1", 100, 500.0 - n) for n in (*range(1, 9), *range(493, 501)))
    page = read(replay_of([tick(T0, QueueReading((Queue(waiting=500, waiting_jobs=jobs),)))]), "/queue")
    assert [row[0] for row in page.rows("waiting")] == [str(n) for n in range(1, 9)]


def test_regular_mode_shows_held_back_executions_as_its_queue():
    rows = ExecutionsReading(open=(Execution(4, "w1", "new", age_seconds=12), Execution(2, "w1", "running")))
    source = replay_of([tick(T0, rows, deployment=Deployment("regular", ("postgres",)))])
    assert read(source, "/queue").rows("waiting") == [["4", "w1", "12 s"]]
    assert "EXECUTIONS_MODE=queue" in read(source, "/setup").text("source-redis")


@pytest.fixture(scope="module")
def many():
    workflows = many_workflows(120)
    runs = {workflow.id: number for number, workflow in enumerate(workflows.workflows)}
    return replay_of([tick(T0 + 5 * step, outcomes(**runs), workflows=workflows) for step in range(3)])


def test_workflows_are_sorted_searched_and_paged(many):
    def names(**query):
        return [row[0] for row in read(many, "/workflows", **query).rows("rows")]

    assert names(sort="-rate")[:2] == ["Workflow 119", "Workflow 118"]
    assert (
        names(sort="-rate", page=3)
        == names(sort="-rate", page=99)
        == [f"Workflow {n}" for n in range(19, -1, -1)]
    )
    assert names(q="  119 WORKFLOW ") == ["Workflow 119"]
    assert names(sort="run_p95", page=3)[-1] == names(sort="-run_p95", page=3)[-1] == "Workflow 0"


def test_a_workflow_row_has_its_rate_and_leaves_unread_figures_unknown(many):
    [row] = read(many, "/workflows", q="Workflow 119").rows("rows")
    assert row[:9] == [
        "Workflow 119",
        "unknown",
        "24/s",
        "0",
        "unknown",
        "unknown",
        "≤ 250 ms",
        "≤ 250 ms",
        "unknown",
    ]


def test_a_percentile_is_the_bound_of_its_bucket():
    counts = [50, 45, *[0] * 12, 5]
    assert [BUCKET_LABELS[bucket_of(counts, part)] for part in (0.5, 0.95, 0.96)] == [
        "≤ 50 ms",
        "≤ 100 ms",
        "> 30 min",
    ]
    assert bucket_of([0] * 15, 0.5) is None


def test_a_throttled_workflow_shows_the_node_host_and_code():
    subject = during(THROTTLING).latest().snapshot.report.findings[0].subject
    page = read(during(THROTTLING), f"/workflows/{subject['workflow_id']}")
    assert page.rows("nodes")[0][:2] == [subject["node"], f"calls {subject['host']}"]
    assert page.rows("errors")[0][0].startswith("HTTP 429")
    assert page.rows("errors")[0][1:3] == [subject["host"], subject["node"]]


def test_overtaking_counts_runs_that_end_before_an_earlier_one():
    ends = {1: 10.0, 2: 30.0, 3: 20.0, 4: 25.0, 5: 30.0}
    paused = Execution(0, stopped_stamp=99.0, resumed=True)
    assert runs.overtaking([paused, *(Execution(id, stopped_stamp=end) for id, end in ends.items())]) == (
        2,
        5,
    )


def traces(concurrency, seconds, status="success", count=10):
    run = Execution(1, "w1", status, started_stamp=0.0, stopped_stamp=seconds)
    return [Trace(run, concurrency=concurrency)] * count


def test_the_trend_counts_failed_runs_too():
    text = runs.trend(traces(1, 1.0) + traces(9, 1.0) + traces(9, 5.0, "error"))
    assert "1 s with 1 running at once, and 3 s with 9. Failures rise from 0% to 50%" in text
    assert "not varied enough" in runs.trend(traces(8, 1.0) + traces(9, 5.0))


def test_errors_include_those_that_the_run_went_past_and_those_of_no_node():
    passed = NodeTrace("Call", kind="call", host="a.example", code="429")
    found = runs.errors(
        [Trace(Execution(1), nodes=(passed,)), Trace(Execution(2), nodes=(passed,), error="timeout")]
    )
    assert found == [
        (runs.Error("HTTP 429", "Call", "a.example", True), 2),
        (runs.Error("The execution timed out"), 1),
    ]


def test_the_two_exhaustions_mark_opposite_sides():
    pool, server = (
        read(during(id), "/connections", at="8s") for id in ("pool_exhausted", "server_connections_exhausted")
    )
    assert ("marked" in classes(pool, "pools"), "marked" in classes(pool, "server")) == (True, False)
    assert ("marked" in classes(server, "pools"), "marked" in classes(server, "server")) == (False, True)
    assert "Exhausted" in pool.rows("pools")[0][0]
    assert "Connections free" in pool.text("server")


def test_the_budget_adds_up():
    page = read(during("pool_exhausted"), "/connections")
    needed = during("pool_exhausted").latest().snapshot.report.budget.needed
    assert sum(int(row[-1]) for row in page.rows("budget")) == needed
    assert f"Needed {needed} " in page.text("budget")


def test_the_root_of_a_lock_queue_comes_first_even_beside_a_deadlock():
    blockers = {3: (2,), 2: (1,), 4: (1, 2), 1: (), 8: (9,), 9: (8,)}
    sessions = SessionsReading(notable=tuple(Session(pid, blocked_by=by) for pid, by in blockers.items()))
    assert read(replay_of([tick(T0, sessions)]), "/connections").rows("blockers")[0][1:3] == [
        "3 wait for it",
        "1",
    ]


def test_hidden_session_states_are_unknown():
    client = Client("n8n", "", "", "n8n", "n8n", 4, {"unknown": 4})
    sessions = SessionsReading(
        100, (Limit("server", 97, 4),), (client,), states_visible=False, database="n8n"
    )
    page = read(replay_of([tick(T0, sessions)]), "/connections")
    assert page.rows("holders")[0][2:] == ["4", *["unknown"] * 4]
    assert "Connections free" not in page.text("pools")


def test_storage_lists_tables_with_their_parts():
    [row] = read(replay_of([everything()]), "/storage").rows("tables")
    assert row == [
        "acme_execution_data",
        "106 kB",
        "unknown",
        "8.2 kB",
        "82 kB",
        "16 kB",
        "100",
        "10 (9%)",
        "40 (9%)",
        "10 min ago",
    ]


def test_an_incident_opens_as_it_was_and_its_links_stay_at_that_time():
    cause = finding(severity="critical", bottleneck="self", since=T0 + 5, execution_ids=(41, 42))
    source = Playback(
        replay_of(
            [
                tick(T0),
                tick(T0 + 5.4, findings=(cause,), summary=cause.summary, waiting=77),
                tick(T0 + 10, summary="n8n is keeping up"),
            ]
        )
    )
    [url] = [link for link in read(source, "/incidents").values("href") if link.startswith("/incidents/")]
    page = read(source, url)
    assert (page.text("summary"), page.find("copy-link").get("data-copy-link")) == (cause.summary, url)
    assert "41, 42" in page.text("affected")
    assert "data-refresh-seconds" not in page.find("status").attrib
    queue = page.find("stage-queue").find(".//a").get("href")
    assert "/queue" in [link.get("href") for link in page.root.find(".//header//nav")]
    assert queue == f"/queue?at={iso(T0 + 6)}"
    assert read(source, queue).text("queue-jobs").startswith("Waiting 77")


def test_an_incident_whose_report_was_thinned_away_still_shows_its_finding():
    cause = finding(bottleneck="self", do=("Add two workers.",))
    source = replay_of(
        [tick(T0, summary="n8n is keeping up"), tick(T0 + 5, findings=(cause,)), tick(T0 + 10)]
    )
    source.history.writer.db.execute("DELETE FROM reports WHERE at = ?", [T0 + 5])
    page = read(source, pages_of(source)[-1])
    assert page.text("summary") == cause.summary
    assert "Add two workers." in page.text("verdict")


def test_setup_gives_the_grant_the_origins_and_what_is_not_checked():
    page = read(replay_of([everything()]), "/setup")
    assert "Limited Execution data" in page.text("source-postgres")
    assert GAP.remedy in page.values("data-copy")
    facts = {row[0]: row[1:3] for row in page.rows("facts")}
    assert (facts["Concurrency"], facts["Pool size"]) == (["1", "Observed"], ["2", "Assumed"])
    assert "pooler_saturated" in page.text("unjudged")


def test_every_runbook_is_served_and_its_links_lead_somewhere():
    client = client_of(replay_of([tick(T0)]))
    targets = set()
    for finding_id in FINDING_TITLES:
        url = f"/runbooks/{finding_id}"
        article = Document(client.get(url).text).find("runbook")
        assert article.find("h1") is not None
        targets |= {urljoin(url, link.get("href")) for link in article.iter("a")}
    assert {client.get(url).status_code for url in targets if url.startswith("/")} == {200}
