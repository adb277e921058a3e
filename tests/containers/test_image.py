"""Our image by itself, as a platform runs it: with no n8n to read yet."""

import json
import re
from contextlib import contextmanager

import pytest

from lab.containers.engine import BASE_IMAGES
from lab.containers.project import compose_project, fetch
from lab.install import ROOT
from lab.processes import free_port, wait_for
from tests.containers.watching import PATIENCE_SECONDS, assert_stops_cleanly

pytestmark = pytest.mark.servers

PORT = 8123


@contextmanager
def image_with(engine, folder, beside=None, **settings):
    service = {
        "build": str(ROOT),
        "ports": [f"127.0.0.1:{free_port()}:{PORT}"],
        "environment": {
            "VITALS_PASSWORD": "chosen",
            "VITALS_POSTGRES_URL": "postgresql://vitals@127.0.0.1:5432/n8n",  # Nothing listens there.
            **settings,
        },
    }
    (folder / "compose.yml").write_text(json.dumps({"services": {"n8n-vitals": service, **(beside or {})}}))
    with compose_project(engine, folder) as project:
        project.up()
        wait_for(lambda: fetch(f"{project.url('n8n-vitals', PORT)}/healthz"), "the image", PATIENCE_SECONDS)
        yield project


def inside(project, *command):
    return project.engine.run("exec", project.container("n8n-vitals")["Id"], *command)


def test_its_base_is_pinned():
    assert BASE_IMAGES and all(re.match(r"python:\d+\.\d+\.\d+-slim", base) for base in BASE_IMAGES)


@pytest.mark.full
def test_it_is_healthy_on_a_platforms_port_without_a_database_and_stops_cleanly(engine, tmp_path):
    notify = "json://127.0.0.1:8000"  # It would not start without the extra.
    with image_with(engine, tmp_path, PORT=str(PORT), VITALS_NOTIFY_URLS=notify) as project:
        project.wait_until_healthy("n8n-vitals")

        status = json.loads(fetch(f"{project.url('n8n-vitals', PORT)}/api/v1/status", "chosen"))
        assert (status["status"], status["history"]["error"]) == ("unknown", None)
        assert inside(project, "python", "-c", "import os; print(os.getuid())") == "10678\n"
        inside(project, "python", "-c", f"import socket; socket.create_connection(('::1', {PORT}))")
        assert_stops_cleanly(project)


@pytest.mark.full
def test_its_health_check_fails_where_nothing_answers_on_its_port(engine, tmp_path):
    with image_with(engine, tmp_path, VITALS_LISTEN=f"0.0.0.0:{PORT}") as project:
        _, *check = project.container("n8n-vitals")["Config"]["Healthcheck"]["Test"]

        with pytest.raises(RuntimeError, match="ConnectionRefusedError"):
            inside(project, *check)


@pytest.mark.full
def test_it_stops_cleanly_while_postgres_and_redis_hang(engine, tmp_path):
    servers = {
        "postgres": {
            "image": "postgres:17.10-alpine",
            "environment": {"POSTGRES_PASSWORD": "chosen"},
            "healthcheck": {"test": ["CMD", "pg_isready", "--host=127.0.0.1"], "start_period": "300s"},
        },
        "redis": {"image": "redis:8.8.0-alpine"},
    }
    settings = {
        "PORT": str(PORT),
        "VITALS_POSTGRES_URL": "postgresql://postgres:chosen@postgres/postgres",
        "VITALS_REDIS_URL": "redis://redis",
    }
    with image_with(engine, tmp_path, servers, **settings) as project:
        url = f"{project.url('n8n-vitals', PORT)}/api/v1/status"

        def sources():
            return json.loads(fetch(url, "chosen"))["sources"]

        def both_hang():
            return all("did not answer" in (source["error"] or "") for source in sources().values())

        wait_for(lambda: sources()["redis"]["up"], "Redis to be read", PATIENCE_SECONDS, every=1)
        project.wait_until_healthy("postgres")
        project.compose("pause", *servers)
        wait_for(both_hang, "both servers to time out", every=1)

        assert_stops_cleanly(project)
