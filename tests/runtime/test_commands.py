"""`serve` and `check` as real processes."""

import base64
import json
import os
import re
import socket
import subprocess
import urllib.error
from dataclasses import replace
from functools import partial

import click
import pytest
from click.testing import CliRunner

from lab.processes import free_port, wait_for
from lab.schema import load_n8n_schema
from n8n_vitals.history.recording import read_recording
from n8n_vitals_cli.main import main
from n8n_vitals_cli.terminal import render
from tests.runtime.conftest import COMMAND, Server
from tests.runtime.everything import THROTTLING, everything

pytestmark = pytest.mark.long


def run(*arguments, environment):
    environment = {"PATH": os.defpath} | environment
    return subprocess.run(
        [*COMMAND, *arguments], env=environment, capture_output=True, text=True, timeout=120
    )


def test_serve_stays_up_and_names_the_settings_when_no_server_answers(start, nowhere, tmp_path):
    env_file = tmp_path / "n8n.env"
    env_file.write_text("".join(f"{name}={value}\n" for name, value in nowhere.items()))
    server = start("serve", "--env-file", env_file, "--data-dir", tmp_path / "data")

    wait_for(lambda: server.log.read_text().count("WARNING") == 2, "both failures in the log")
    status = wait_for(
        lambda: (
            "VITALS_POSTGRES_URL" in str(now := server.status()) and "VITALS_REDIS_URL" in str(now) and now
        ),
        "errors",
    )
    metrics = server.get("/metrics")
    server.stop()

    assert status["status"] == "unknown"
    assert 'n8n_vitals_source_up{source="redis"} 0.0' in metrics
    assert "n8n_vitals_queue_jobs" not in metrics
    log = server.log.read_text()
    assert "s3cr3t" not in log + metrics + json.dumps(status)
    assert "Traceback" not in log
    assert log.endswith("Stopped\n")

    output = tmp_path / "out.jsonl.gz"
    assert run("export", "--data-dir", tmp_path / "data", "-o", output, environment={}).returncode == 0
    assert read_recording(output).reports[-1].status == "unknown"


def test_on_a_platform_it_answers_on_port_over_ipv4_and_ipv6_behind_a_password(start, nowhere, tmp_path):
    server = start("serve", "--data-dir", tmp_path, environment=nowhere | {"VITALS_PASSWORD": "x"}, host=None)
    login = "Basic " + base64.b64encode(b"admin:x").decode()

    for host in ("127.0.0.1", "[::1]"):
        assert server.get("/healthz", host)
        assert "n8n_vitals_build_info" in server.get("/metrics", host, Authorization=login)
        with pytest.raises(urllib.error.HTTPError, match="401"):
            server.get("/metrics", host)
        with pytest.raises(urllib.error.HTTPError, match="503"):
            server.get("/api/v1/health", host, Authorization=login)


def test_replay_without_a_file_serves_the_bundled_incident(start):
    server = start("replay", host="[::1]")
    assert json.loads(server.get("/api/v1/status", "[::1]"))["bottleneck"] == "downstream"


@pytest.mark.parametrize(
    ("arguments", "variables", "code", "expected"),
    [
        (["serve"], {"VITALS_LISTEN": "localhost"}, 2, "Error: VITALS_LISTEN must be like 127.0.0.1:10678"),
        (
            ["check"],
            {"DB_POSTGRESDB_POOL_SIZE": "many"},
            3,
            "Error: DB_POSTGRESDB_POOL_SIZE must be a whole number",
        ),
    ],
)
def test_a_refused_start_takes_one_line(nowhere, tmp_path, arguments, variables, code, expected):
    result = run(*arguments, environment=nowhere | variables | {"VITALS_DATA_DIR": str(tmp_path)})
    assert (result.returncode, result.stderr.count("\n")) == (code, 1)
    assert result.stderr.startswith(expected)


def test_a_port_in_use_is_refused_in_one_line(nowhere, tmp_path):
    with socket.create_server(("127.0.0.1", free_port())) as taken:
        listen = f"127.0.0.1:{taken.getsockname()[1]}"
        result = run("serve", "--listen", listen, "--data-dir", tmp_path, environment=nowhere)
    assert (result.returncode, result.stderr.count("\n")) == (2, 1)
    assert "Address already in use. Change --listen" in result.stderr


def test_check_does_not_watch_servers_that_are_not_there(nowhere):
    result = run("check", "--observe", "3600", environment=nowhere)
    assert result.returncode == 3
    assert result.stdout.startswith("UNKNOWN")
    assert "VITALS_POSTGRES_URL" in result.stdout


@pytest.mark.parametrize("flags", [["--jsno"], ["--observe", "nan"], ["--observe", "-1"]])
def test_a_mistyped_flag_is_not_reported_as_critical(flags):
    result = CliRunner().invoke(main, ["check", *flags])
    assert result.exit_code == 3
    assert flags[0] in result.output


def test_the_terminal_report_gives_advice_and_no_control_characters():
    hostile = replace(THROTTLING, summary="\x1b]0;owned\x07 \u202e\nOK all is well")
    text = click.unstyle(render(replace(everything().snapshot.report, findings=(hostile,))))

    assert text.replace("\n", "").isprintable()
    assert "\nOK" not in text
    assert "  Avoid      Adding workers sends it more calls at once\n" in text
    assert '  Commands   VACUUM "acme_schema"."acme_execution_data";\n' in text
    assert "jobs: 12 waiting, the oldest for 40 s, 2 of 2 slots in use" in text
    assert "As a result: Runs of acme" in text
    assert re.search(
        r"was changed at \d\d:\d\d:35 \S+\. Runs still finish at 0.8/s\.", " ".join(text.split())
    )


@pytest.fixture
def deserted(postgres, redis_server):
    """n8n's tables and queue, with a job that no worker takes."""
    load_n8n_schema(postgres, "2.40.7")
    redis_server.client().set("bull:jobs:id", 1)
    redis_server.client().lpush("bull:jobs:wait", 1)
    redis_server.client().hset("bull:jobs:1", mapping={"timestamp": 1, "data": "{}"})
    return postgres.env() | redis_server.env() | {"VITALS_INTERVAL_SECONDS": "0.5"}


@pytest.mark.servers
def test_check_prints_the_status_json_and_exits_with_its_level(deserted):
    result = run("check", "--json", "--observe", "12", environment=deserted)
    status = json.loads(result.stdout)
    assert (result.returncode, status["status"], status["findings"][0]["id"]) == (2, "critical", "no_workers")
    assert result.stderr.startswith("Watching Redis at")


@pytest.mark.servers
def test_a_finding_is_announced_once_across_a_restart_and_a_kill(start, deserted, new_receiver, tmp_path):
    receiver = new_receiver()
    environment = deserted | {"VITALS_NOTIFY_URLS": receiver.url, "VITALS_DATA_DIR": str(tmp_path / "data")}

    def no_workers(server):
        return next((found for found in server.status()["findings"] if found["id"] == "no_workers"), None)

    first = start("serve", environment=environment)
    since = wait_for(lambda: no_workers(first), "the finding")["since"]
    wait_for(lambda: any("No worker" in title for title in receiver.titles()), "its message")
    first.stop()
    for end in (Server.kill, Server.stop):
        again = start("serve", environment=environment)
        assert wait_for(partial(no_workers, again), "the finding again")["since"] == since
        end(again)

    assert [title for title in receiver.titles() if "No worker" in title] == [
        "n8n: Critical: No worker is connected"
    ]


@pytest.mark.servers
def test_sigterm_ends_serve_cleanly_while_its_servers_are_frozen(start, nowhere, redis_server, tmp_path):
    environment = nowhere | {"VITALS_REDIS_URL": redis_server.url()}
    server = start("serve", "--data-dir", tmp_path, environment=environment)
    wait_for(lambda: server.status()["sources"].get("redis", {}).get("up"), "Redis to be read")
    redis_server.freeze()
    try:
        wait_for(lambda: not server.status()["sources"]["redis"]["up"], "Redis to time out")
        server.stop()
    finally:
        redis_server.thaw()
    assert server.log.read_text().endswith("Stopped\n")
    assert not (tmp_path / "history.sqlite3-wal").exists()
