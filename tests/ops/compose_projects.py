"""Runs `n8n-vitals init` on a copy of a project, and reads the result back with Compose itself."""

import json
import os
import re
import shlex
import shutil
import subprocess
from pathlib import Path

from click.testing import CliRunner

from lab import install
from n8n_vitals_cli.main import main

PROJECTS = Path(__file__).with_name("projects")
OVERRIDE = "compose.n8n-vitals.yml"
POSTGRES_PASSWORD, REDIS_PASSWORD = "postgres-SECRET$a #b", "redis-SECRET"


def with_compose(spec="docker-compose"):
    """An environment in which the standalone Compose is the only program."""
    return {"PATH": str(install.conda(spec))}


def copy_of(name, parent):
    folder = Path(shutil.copytree(PROJECTS / name, parent / name))
    if (folder / "dot.env").exists():
        (folder / "dot.env").rename(folder / ".env")
    return folder


def init(*arguments, environment=None):
    variables = dict.fromkeys(os.environ) | (environment or with_compose())
    return CliRunner().invoke(main, ["init", *map(str, arguments)], env=variables, catch_exceptions=False)


def started(folder, output):
    """The services that the printed command would start, as Compose resolves them."""
    (line,) = re.findall(r"^  (?:cd .* && )?(docker-compose .*)", output, re.MULTILINE)
    command, _, names = line.partition(" up --detach --build --no-deps ")
    config = [*shlex.split(command), "config", "--format", "json"]
    done = subprocess.run(config, cwd=folder, env=with_compose(), capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr
    model = json.loads(done.stdout.replace("$$", "$"))
    return {name: model["services"][name] for name in names.split()}, model


def added_to(folder, *arguments):
    result = init(folder, *arguments)
    assert result.exit_code == 0, result.output
    return *started(folder, result.output), " ".join(result.output.split())


def on_this_machine(service, model, volumes=None):
    """The service's environment, with each path in a container replaced by the one that is mounted there."""
    mounts = {s["target"]: model["secrets"][s["source"]]["file"] for s in service.get("secrets", ())}
    for volume in service["volumes"][1:]:
        mounts[volume["target"]] = str((volumes or {}).get(volume["source"], volume["source"]))
    environment = {"PORT": "10678"} | service["environment"]
    for target, source in mounts.items():
        environment = {name: value.replace(target, source) for name, value in environment.items()}
    return environment
