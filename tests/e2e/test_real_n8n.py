"""The real command beside a real n8n, under the shipped read-only role and Redis ACL."""

import gzip
import json
import re
import sys
import time
from contextlib import suppress
from dataclasses import replace
from html import unescape

import pytest
from mcp import StdioServerParameters
from prometheus_client.parser import text_string_to_metric_families

from lab import judging
from lab.incidents import INCIDENTS, ongoing
from lab.install import DEFAULT_N8N, N8N_VERSIONS
from lab.processes import wait_for
from lab.servers import MARKER
from lab.service_workflows import MODEL, agent, echoing
from tests.overview.deployments import converse

# Only the scorecard times verdicts. Here a busy machine must not turn a right verdict into a failure.
PATIENCE_SECONDS = 150

RELEASES = [pytest.param(v, marks=[] if v == DEFAULT_N8N else [pytest.mark.full]) for v in N8N_VERSIONS]
pytestmark = [pytest.mark.n8n, pytest.mark.parametrize("lab", RELEASES, indirect=True)]


@pytest.fixture
def vitals(lab):
    with lab.vitals() as vitals:
        wait_for(lambda: vitals.status()["status"] == "ok", "a healthy status", PATIENCE_SECONDS, every=0.5)
        yield vitals


@pytest.fixture
def seasoned_vitals(vitals):
    """One that has seen about half a minute of normal traffic, from which it learns what is usual."""
    await_metric(vitals, lambda jobs: jobs >= 45, "queue_departures_total")
    return vitals


def metric(vitals, name, **labels):
    """The sum of the matching series, or None if there is none."""
    values = [
        sample.value
        for family in text_string_to_metric_families(vitals.get("/metrics"))
        for sample in family.samples
        if sample.name == f"n8n_vitals_{name}" and labels.items() <= sample.labels.items()
    ]
    return sum(values) if values else None


def await_metric(vitals, holds, name, **labels):
    with suppress(TimeoutError):
        wait_for(
            lambda: (value := metric(vitals, name, **labels)) is not None and holds(value),
            name,
            PATIENCE_SECONDS,
            every=0.5,
        )
        return
    pytest.fail(f"{name} {labels} stayed at {metric(vitals, name, **labels)}")


def await_verdict(vitals, incident):
    return await_status(vitals, INCIDENTS[incident].expect)


def await_status(vitals, expect):
    """The first status that is as expected. Harmful advice on the way to it fails the test."""

    def right():
        status = vitals.status()
        assert not judging.opposite_levers(status, vitals.scale(), expect), json.dumps(status, indent=1)
        return judging.is_right(status, expect) and status

    with suppress(TimeoutError):
        return wait_for(right, "the right status", PATIENCE_SECONDS, every=1)
    pytest.fail(f"expected {expect}, but the status is {json.dumps(vitals.status(), indent=1)}")


def test_healthy_n8n_is_ok_and_unsaved_successes_are_counted(lab, vitals):
    assert vitals.status()["bottleneck"] == "none"
    assert vitals.fetch("/api/v1/health")[0] == 200
    assert metric(vitals, "source_up") == 2
    assert metric(vitals, "workers", queue="jobs") == 2
    assert metric(vitals, "processes", role="main") == 1
    assert metric(vitals, "slots") == 10
    assert metric(vitals, "pg_max_connections") == 100
    await_metric(vitals, lambda size: size > 0, "table_size_bytes", table="execution_data")

    unsaved = {"workflow_id": lab.workflow_id("audit-trail")}
    await_metric(vitals, lambda shown: shown == 1, "workflow_info", **unsaved)
    lab.traffic.burst("audit-trail", 6)
    wait_for(lambda: lab.downstream.answers["archive 200"] == 6, "six successes")
    lab.downstream["archive"].error_ratio = 1
    lab.traffic.burst("audit-trail", 2)

    await_metric(vitals, lambda runs: runs >= 8, "workflow_executions_total", **unsaved)
    assert metric(vitals, "workflow_executions_total", status="success", **unsaved) == 6
    assert metric(vitals, "workflow_executions_total", status="error", **unsaved) == 2
    kept = 'SELECT status FROM execution_entity WHERE "workflowId" = %s AND "deletedAt" IS NULL'
    assert lab.postgres.execute(kept, [unsaved["workflow_id"]]) == [("error",), ("error",)]


def test_overload_is_n8n_itself_and_asks_for_workers(lab, seasoned_vitals):
    vitals = seasoned_vitals
    with ongoing(lab, "overload"):
        status = await_verdict(vitals, "overload")
        assert status["bottleneck"] == "self"
        assert status["findings"][0]["summary"][:20] in unescape(vitals.get("/"))
        await_metric(vitals, lambda flag: flag == 1, "bottleneck", kind="self")
        await_metric(vitals, lambda workers: workers > 2, "desired_workers")


def test_throttling_is_downstream_and_holds_the_scaling_signal_still(lab, vitals):
    with ongoing(lab, "throttling-retries"):
        status = await_verdict(vitals, "throttling-retries")
        await_metric(vitals, lambda jobs: jobs > 30, "queue_jobs", state="waiting")
        assert status["bottleneck"] == "downstream"
        assert vitals.scale()["desired_workers"] == 2


@pytest.mark.full
def test_a_quick_workflow_that_calls_itself_by_a_computed_url_gets_no_workers(lab, seasoned_vitals):
    lab.downstream["archive"].seconds = 0.5
    lab.add_workflows(echoing("order-relay", 1.5, f"127.0.0.1:{lab.traffic.port}"))
    wait_for(lambda: lab.traffic.call("order-relay") == 200, "its webhook", PATIENCE_SECONDS, 1)
    expect = replace(INCIDENTS["self-trigger-hidden"].expect, subject={"workflow": "order-relay"})
    try:
        lab.traffic.steady("order-relay", 0.5, echo=True)
        await_status(seasoned_vitals, expect)
        counted = "The node Notify subscribers starts n8n workflows"
        wait_for(lambda: counted in json.dumps(seasoned_vitals.status()), "the marks", PATIENCE_SECONDS, 1)
        assert seasoned_vitals.scale()["desired_workers"] == 2
    finally:
        lab.editor.deactivate("order-relay")


def test_exhausted_pool_is_not_a_full_server(lab, vitals):
    if lab.version.startswith("1."):
        # Nothing in 1.x's rows shows the wait for a connection; its readiness does.
        vitals.stop()
        vitals.settings["VITALS_N8N_URLS"] = ",".join(m.n8n.url for m in lab.fleet.members.values())
        vitals.start()
    with ongoing(lab, "pool"):
        status = await_verdict(vitals, "pool")
        assert "server_connections_exhausted" not in [finding["id"] for finding in status["findings"]]
        assert "DB_POSTGRESDB_POOL_SIZE" in json.dumps(status["findings"][0])


def test_full_server_names_the_application_that_fills_it(lab, vitals):
    with ongoing(lab, "server-full"):
        status = await_verdict(vitals, "server-full")
        assert status["findings"][0]["subject"]["application_name"] == "bi-dashboard"
        assert status["sources"]["postgres"]["up"]


def test_oldest_job_age_is_right_while_newer_jobs_overtake_it(lab, vitals):
    def oldest_and_next_ages():
        with lab.redis.client() as redis:
            stamps = [
                redis.hget(f"bull:jobs:{job}", "timestamp") for job in redis.lrange("bull:jobs:wait", 0, -1)
            ]
        ages = [time.time() - int(stamp) / 1000 for stamp in stamps if stamp] or [0]
        return max(ages), ages[-1]

    def overtaken():
        oldest, next_in_line = oldest_and_next_ages()
        return oldest > 25 and next_in_line < 8

    with ongoing(lab, "starvation"):
        wait_for(overtaken, "old jobs behind young ones", PATIENCE_SECONDS, every=0.5)
        await_metric(vitals, lambda age: age > 20, "queue_oldest_job_age_seconds")
        reported = metric(vitals, "queue_oldest_job_age_seconds")
        oldest, _ = oldest_and_next_ages()
        assert oldest - 15 < reported <= oldest + 1  # A sample is up to two intervals old.
        assert metric(vitals, "queue_priority_oldest_job_age_seconds", priority="50") < 15


def test_no_secret_or_payload_gets_out(lab, vitals, tmp_path):
    with ongoing(lab, "throttling"):
        status = await_verdict(vitals, "throttling")
        # The crawl comes second, since it uses up the allowance for fetching runs from n8n.
        outputs = ask_an_assistant(vitals, status["findings"][0]["key"]) | crawl(vitals)
    planted = lab.postgres.execute("SELECT count(*) FROM execution_data WHERE strpos(data, %s) > 0", [MARKER])
    assert planted[0][0] > 10
    assert metric(vitals, "payloads_total", result="read") > 0

    with ongoing(lab, "lock"):  # The blocker's query has the marker as a literal.
        await_metric(vitals, lambda level: level >= 2, "finding_severity", finding="lock_contention")
        outputs |= {f"{path} under a lock": text for path, text in crawl(vitals).items()}
        check = vitals.run(["check", "--observe", "5", "--env-file", vitals.env_file])

    # The marker is in the prompt, the answer, the API key and the provider's error text.
    lab.add_workflows(agent("support-agent"))
    lab.downstream["openai"].error_status, lab.downstream["openai"].next_errors = 400, 1
    for _ in range(2):  # n8n 2.x registers a published webhook a moment later.
        wait_for(lambda: lab.traffic.call("support-agent") == 200, "the agent's webhook", PATIENCE_SECONDS, 1)
    await_metric(vitals, lambda calls: calls == 3, "llm_calls_total", model=MODEL)
    assert metric(vitals, "llm_failed_calls_total") == 1
    billed = lab.downstream.models.tokens[MODEL, "input"]
    assert metric(vitals, "llm_tokens_total", direction="input") == billed
    outputs |= {f"{path} with a model": text for path, text in crawl(vitals).items()}

    vitals.stop()
    vitals.export(tmp_path / "export.jsonl.gz")
    outputs["export"] = gzip.decompress((tmp_path / "export.jsonl.gz").read_bytes()).decode()
    outputs["check"] = check.stdout + check.stderr
    outputs["log"] = vitals.log.read_text()
    # History may be compressed, but the export above has all that it holds in plain text.
    outputs |= {str(file): file.read_text("latin-1") for file in vitals.data_dir.rglob("*") if file.is_file()}

    assert all(kept in outputs["export"] for kept in ("warehouse.localhost", "openai.localhost", MODEL))
    assert "nightly-archive" in outputs["/api/v1/status under a lock"]
    assert len(outputs) > 20
    assert [place for place, text in outputs.items() if MARKER in text] == []


def ask_an_assistant(vitals, key):
    """Follows a throttled service through `n8n-vitals mcp`, and gives each tool's answer."""
    answers = {}

    async def talk(ask, client):
        async def data(tool, **arguments):
            answers[tool] = json.dumps(answer := await ask(tool, **arguments))
            assert isinstance(answer, dict), answer
            return answer

        [finding] = (await data("get_status", finding=key))["findings"]
        assert finding["subject"]["host"] == "warehouse.localhost"
        assert any("workers" in sentence for sentence in finding["avoid"])
        groups = (await data("list_failures", since="10m"))["groups"]
        group = next(it for it in groups if "429" in it["text"])
        run = await data("explain_run", execution_id=group["execution_ids"][0])
        assert (run["source"], run["status"], run["workflow"]) == ("n8n", "error", group["workflow"])
        [incident] = (it for it in (await data("list_incidents"))["incidents"] if it["key"] == key)
        assert (await data("get_incident", incident_id=incident["id"]))["ended_at"] is None
        assert (await data("list_triggers"))["counts"]["working"] > 0
        for tool in ("list_workflows", "list_changes", "get_report", "get_blind_spots"):
            await data(tool)

    arguments = ["-m", "n8n_vitals_cli", "mcp", "--url", vitals.url]
    converse(StdioServerParameters(command=sys.executable, args=arguments), talk)
    return answers


def crawl(vitals):
    """The API, the metrics, and every page within two clicks of the first."""
    pages = {path: vitals.fetch(path)[1] for path in ("/", "/metrics", "/api/v1/status", "/api/v1/scale")}
    for _ in range(2):
        links = {unescape(link) for text in pages.values() for link in re.findall(r'="(/[^"#\s]*)["#]', text)}
        pages |= {link: vitals.fetch(link)[1] for link in links - pages.keys() if "/static/" not in link}
    return pages


@pytest.mark.full
def test_following_the_scaling_signal_drains_an_overload(lab, seasoned_vitals):
    with ongoing(lab, "overload") as scene:
        await_verdict(seasoned_vitals, "overload")
        assert lab.backlog()[0] > 20
        scene.incident.cure(scene, seasoned_vitals)
        wait_for(lambda: lab.backlog()[0] == 0, "an empty queue", 2 * PATIENCE_SECONDS, every=1)
        assert lab.fleet.shape.workers > 2
        await_metric(
            seasoned_vitals, lambda level: level == 0, "finding_severity", finding="capacity_exhausted"
        )
