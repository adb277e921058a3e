"""Each way to install it, in a clean environment outside the checkout."""

import json
import os
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from importlib import metadata
from pathlib import Path

import pytest

from lab.containers.project import compose_project, fetch
from lab.install import DEFAULT_N8N, ROOT
from lab.n8n_process import opener
from lab.processes import Process, free_port, wait_for
from n8n_vitals.model.catalogue import FINDING_TITLES
from n8n_vitals_cli.compose.image import build_context
from tests.ops.compose_projects import copy_of, started, with_compose
from tests.ops.files import run

pytestmark = pytest.mark.servers

# Compiling every module of every dependency would double the time.
PIP_ENVIRONMENT = os.environ | {"PIP_COMPILE": "false", "PIP_DISABLE_PIP_VERSION_CHECK": "1"}


def pip_install(prefix, *arguments):
    run(sys.executable, "-m", "venv", "--without-pip", prefix)
    pip = [sys.executable, "-m", "pip", "--python", prefix / "bin/python"]
    run(*pip, "install", *arguments, cwd=prefix, env=PIP_ENVIRONMENT)


def install_wheel(prefix):
    run(sys.executable, "-m", "build", "--wheel", "--outdir", prefix.with_name("dist"), ROOT)
    pip_install(prefix, *prefix.with_name("dist").iterdir())


def install_from_git(prefix):
    pip_install(prefix, f"git+{ROOT.as_uri()}")


@pytest.fixture(scope="module")
def prefixes(tmp_path_factory):
    """Both install at once, since much of their time is spent waiting for downloads."""
    folder = tmp_path_factory.mktemp("installs")
    ways = {"wheel": install_wheel, "git": install_from_git}
    with ThreadPoolExecutor() as pool:
        list(pool.map(lambda name: ways[name](folder / name), ways))
    return {name: folder / name for name in ways}


@contextmanager
def serving(command, environment, folder, port):
    """Gives a function that fetches a path."""
    process = Process(command, folder / f"{port}.log", env=environment)

    def get(path):
        with opener.open(f"http://127.0.0.1:{port}{path}", timeout=60) as answer:
            return answer.read().decode(errors="replace")

    with ExitStack() as stack:
        stack.callback(process.kill)
        process.wait_until(lambda: "Dashboard at" in process.log.read_text())
        yield get


def assert_pages_are_whole(get):
    assets = set(re.findall(r'(?:href|src)="(/static/[^"]+)"', get("/")))
    assert {asset.partition("?")[0].rpartition(".")[2] for asset in assets} >= {"css", "js"}
    assert all(get(asset) for asset in assets)
    assert all("What not to do" in get(f"/runbooks/{id}") for id in FINDING_TITLES)


@pytest.mark.parametrize("way", ["wheel", "git"])
@pytest.mark.parametrize("n8n_version", [DEFAULT_N8N])
def test_serve_check_and_replay_have_their_sql_pages_and_recording(
    prefixes, way, n8n_postgres, redis_server, tmp_path
):
    command, port = prefixes[way] / "bin/n8n-vitals", free_port()
    plain = {"PATH": os.defpath, "HOME": str(tmp_path)}
    environment = plain | n8n_postgres.env() | redis_server.env() | {"VITALS_INTERVAL_SECONDS": "0.5"}

    with serving([command, "serve", "--listen", f"127.0.0.1:{port}"], environment, tmp_path, port) as get:
        wait_for(
            lambda: 'table_size_bytes{table="execution_data"}' in get("/metrics"), "table sizes", every=0.3
        )
        assert_pages_are_whole(get)

    check = [command, "check", "--json", "--observe", "1"]
    done = subprocess.run(check, env=environment, cwd=tmp_path, capture_output=True, text=True, check=False)
    status = json.loads(done.stdout)
    assert done.returncode == ["ok", "warning", "critical", "unknown"].index(status["status"])
    assert [source["up"] for source in status["sources"].values()] == [True, True]

    port = free_port()
    with serving([command, "replay", "--listen", f"127.0.0.1:{port}"], plain, tmp_path, port) as get:
        leading = json.loads(get("/api/v1/status"))["findings"][0]
        assert f"/runbooks/{leading['id']}" in get("/")


@pytest.mark.parametrize("way", ["wheel", "git"])
def test_the_overview_has_its_page_and_mcp_asks_for_its_extra(prefixes, way, tmp_path):
    command, port, plain = prefixes[way] / "bin/n8n-vitals", free_port(), {"PATH": os.defpath}
    url = f"http://127.0.0.1:{free_port()}"
    (file := tmp_path / "clients.toml").write_text(f'[[deployment]]\nname = "Acme"\nurl = "{url}"\n')
    with serving([command, "overview", file, "--listen", f"127.0.0.1:{port}"], plain, tmp_path, port) as get:
        wait_for(lambda: "It refused the connection." in get("/"), "a silent deployment")
        assert all(map(get, re.findall(r'="(/static/[^"]+)"', get("/"))))

    done = subprocess.run([command, "mcp", "--url", url], env=plain, capture_output=True, text=True)
    assert (done.returncode, "with its mcp extra" in done.stderr) == (2, True)


def build_context_from(prefix, folder):
    """Where the service that this installation's `init` adds to a project is built from."""
    project = copy_of("anchor", folder)
    said = run(prefix / "bin/n8n-vitals", "init", cwd=project, env=with_compose())
    (service,) = started(project, said)[0].values()
    return Path(service["build"]["context"])


@pytest.mark.parametrize("way", ["wheel", "git"])
def test_without_a_clone_init_builds_from_a_copy_of_the_installed_files(prefixes, way, tmp_path):
    context = build_context_from(prefixes[way], tmp_path)

    assert context == tmp_path / "anchor/.n8n-vitals"
    assert {f"!{path.name}" for path in context.iterdir()} == set(
        re.findall(r"^!.*", (ROOT / ".dockerignore").read_text(), re.MULTILINE)
    )
    assert 'install --no-cache-dir ".[notify]"' in (context / "Dockerfile").read_text()


def test_installed_from_a_clone_init_builds_from_that_clone(prefixes, tmp_path):
    prefix = tmp_path / "installed"
    pip_install(prefix, "--no-deps", ROOT)
    (packages,), (borrowed,) = (folder.glob("lib/*/site-packages") for folder in (prefix, prefixes["wheel"]))
    (packages / "dependencies.pth").write_text(str(borrowed))

    assert build_context_from(prefix, tmp_path) == ROOT


@pytest.mark.full
def test_the_image_that_is_built_from_that_copy_is_whole(prefixes, engine, tmp_path):
    port = free_port()
    service = {
        "build": str(build_context_from(prefixes["wheel"], tmp_path)),
        "command": ["replay", "--listen", "0.0.0.0:10678"],
        "environment": {"VITALS_PASSWORD": "chosen"},
        "ports": [f"127.0.0.1:{port}:10678"],
    }
    (tmp_path / "compose.yml").write_text(json.dumps({"services": {"replay": service}}))

    with compose_project(engine, tmp_path) as project:
        project.up()
        project.wait_until_healthy("replay")
        assert_pages_are_whole(lambda path: fetch(f"http://127.0.0.1:{port}{path}", "chosen"))


@pytest.mark.parametrize(
    "url", ["https://git.example.com/n8n-vitals", "https://git.example.com/n8n-vitals.git"]
)
def test_installed_from_a_git_server_init_builds_that_commit(monkeypatch, url):
    origin = json.dumps({"url": url, "vcs_info": {"vcs": "git", "commit_id": "abc123"}})
    monkeypatch.setattr(metadata.PathDistribution, "read_text", lambda self, name: origin)
    assert build_context() == "https://git.example.com/n8n-vitals.git#abc123"
