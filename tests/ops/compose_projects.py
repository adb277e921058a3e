"""Runs `n8n-vitals init` on a copy of a project, and reads the result back with Compose itself."""

import json
import os
import re
import shlex
import shutil
import subprocess
from pathlib import Path

import yaml
from click.testing import CliRunner

from lab import install
from n8n_vitals_cli.main import main

PROJECTS = Path(__file__).with_name("projects")
OVERRIDE = "compose.n8n-vitals.yml"
POSTGRES_PASSWORD, REDIS_PASSWORD = "postgres-SECRET$a #b", "redis-SECRET"
POSTGRES = {"DB_TYPE": "postgresdb", "DB_POSTGRESDB_HOST": "db"}
QUEUE = POSTGRES | {"EXECUTIONS_MODE": "queue", "QUEUE_BULL_REDIS_HOST": "redis"}


def with_compose(spec="docker-compose"):
    """An environment in which the standalone Compose is the only program, and no engine answers."""
    return {"PATH": str(install.conda(spec)), "DOCKER_HOST": f"unix://{PROJECTS}/no-engine.sock"}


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


def project(folder, file="compose.yaml", /, **services):
    """Each service is n8n's image unless it says otherwise."""
    more = {
        key: services.pop(key) for key in ("volumes", "networks", "configs", "secrets") if key in services
    }
    services = {name: {"image": "n8nio/n8n"} | keys for name, keys in services.items()}
    folder.mkdir(exist_ok=True)
    (folder / file).write_text(yaml.safe_dump({"services": services, **more}))
    return folder


def ours(folder, *arguments):
    services, _, said = added_to(folder, *arguments)
    return services["n8n-vitals"], said


def refusal(*arguments, **options):
    result = init(*arguments, **options)
    assert (result.exit_code, result.stdout, result.stderr.count("\n")) == (2, "", 1)
    return result.stderr


def on_this_machine(service, model, volumes=None):
    """The service's environment, with each path in a container replaced by the one that is mounted there."""
    mounts = {s["target"]: model["secrets"][s["source"]]["file"] for s in service.get("secrets", ())}
    for volume in service["volumes"][1:]:
        mounts[volume["target"]] = str((volumes or {}).get(volume["source"], volume["source"]))
    environment = {"PORT": "10678"} | service["environment"]
    for target, source in mounts.items():
        environment = {name: value.replace(target, source) for name, value in environment.items()}
    return environment
