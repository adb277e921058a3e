"""The lab's containers do not outlive the tests."""

import json
import subprocess
import sys

import psutil
import pytest

from lab.containers.project import new_name
from lab.install import ROOT
from lab.processes import wait_for

pytestmark = [pytest.mark.servers, pytest.mark.full]

OWNER = """
import sys
from pathlib import Path
from lab.containers.engine import running_engine
from lab.containers.project import compose_project

with running_engine() as engine, compose_project(engine, Path(sys.argv[1]), sys.argv[2]) as project:
    project.up()
    print(project.container("redis")["State"]["Pid"], flush=True)
    sys.stdin.read()
"""


@pytest.mark.parametrize("killed", [False, True])
def test_a_project_is_removed_however_its_test_ends(engine, tmp_path, killed):
    name = new_name()
    redis = {"image": "redis:8.8.0-alpine", "volumes": ["data:/data"]}
    model = {"name": name, "services": {"redis": redis}, "volumes": {"data": {}}}
    (tmp_path / "compose.yml").write_text(json.dumps(model))

    def left():
        return [
            kind
            for kind in (["ps", "--all"], ["volume", "ls"], ["network", "ls"])
            if name in engine.run(*kind)
        ]

    command = [sys.executable, "-c", OWNER, tmp_path, name]
    with subprocess.Popen(command, cwd=ROOT, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as owner:
        redis_process = int(owner.stdout.readline())
        helpers = psutil.Process(owner.pid).children(recursive=True)
        assert len(left()) == 3
        if killed:
            owner.kill()

    wait_for(lambda: not left(), "the project to be gone", every=1)
    wait_for(lambda: not any(map(psutil.Process.is_running, helpers)), "the engine to end")
    assert engine.pulls or not psutil.pid_exists(redis_process)
