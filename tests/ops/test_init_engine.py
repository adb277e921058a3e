"""`n8n-vitals init` beside running containers. Stand-ins sleep where n8n itself is not needed."""

import json
import re
import subprocess
from contextlib import ExitStack

import pytest

from lab.containers.project import compose_project, fetch, new_name, printed_command
from lab.install import DEFAULT_N8N
from lab.processes import wait_for
from lab.vitals import COMMAND
from tests.collectors.sqlite_staging import SqliteDatabase
from tests.ops.compose_projects import OVERRIDE, POSTGRES, QUEUE, init, project

pytestmark = [pytest.mark.servers, pytest.mark.full]

ASLEEP = {"entrypoint": ["sh", "-c", "exec sleep 900"], "stop_signal": "SIGKILL"}
MAIN = ASLEEP | {"environment": QUEUE | {"DB_POSTGRESDB_DATABASE": "${DATABASE:-n8n}"}}
WORKER = MAIN | {"command": "worker"}


def said(running, *arguments):
    result = init(running.folder, *arguments, environment=running.engine.environment)
    return result.output


def flags_in(output):
    return re.search(r"compose (.*) up ", printed_command(output))[1]


def test_the_name_files_env_file_and_profile_are_those_of_the_running_project(engine, tmp_path):
    folder, name = tmp_path / "my n8n", new_name()
    project(project(folder, n8n=MAIN), "more.yml", jobs=WORKER | {"profiles": ["busy"]})
    (folder / "live.env").write_text("DATABASE=live\n")
    with compose_project(engine, folder, name) as running:
        # Main keeps the one file that it was made with.
        flags = ("-p", name, "--env-file", "live.env", "-f", "compose.yaml")
        running.up(flags=flags)
        running.up("jobs", flags=(*flags, "-f", "more.yml"))
        output = said(running)

    assert (
        flags_in(output)
        == f"--env-file live.env --profile busy -p {name} -f compose.yaml -f more.yml -f {OVERRIDE}"
    )
    assert re.search("worker +jobs", output) and "is taken to be" not in output


def test_a_file_that_only_an_older_container_remembers_is_left_out(engine, tmp_path):
    project(tmp_path, n8n=MAIN, redis=ASLEEP | {"image": "redis"})
    for place in ("dev", "prod"):
        project(tmp_path, f"{place}.yml", n8n={"environment": {"DB_POSTGRESDB_DATABASE": place}})
    with compose_project(engine, tmp_path) as running:
        for place in ("dev", "prod"):
            running.up(flags=("-f", "compose.yaml", "-f", f"{place}.yml"))
        assert flags_in(said(running)) == f"-f compose.yaml -f prod.yml -f {OVERRIDE}"


def test_a_copy_of_a_project_that_runs_from_portainers_folder_gets_a_service_to_paste(engine, tmp_path):
    (kept := tmp_path / "portainer/compose/7").mkdir(parents=True)
    with compose_project(engine, project(kept, n8n=MAIN)) as running:
        running.up()
        output = init(project(tmp_path / "copy", n8n=MAIN), environment=engine.environment).output

    assert "paste into Portainer" in " ".join(output.split())


def test_files_in_a_subfolder_keep_their_project_directory(engine, tmp_path):
    project(tmp_path / "deploy", "n8n.yml", n8n=ASLEEP | {"volumes": ["./data:/home/node/.n8n"]})
    (tmp_path / "data").mkdir()
    with compose_project(engine, tmp_path, name := new_name()) as running:
        running.up(flags=("-p", name, "--project-directory", ".", "-f", "deploy/n8n.yml"))
        output = said(running)

    assert flags_in(output) == f"-p {name} --project-directory . -f deploy/n8n.yml -f {OVERRIDE}"
    assert "source: ./data\n" in (tmp_path / OVERRIDE).read_text()


def test_of_two_projects_from_one_folder_it_takes_the_running_one_or_asks(engine, tmp_path):
    project(tmp_path, n8n=ASLEEP | {"environment": POSTGRES})
    with ExitStack() as stack:
        live, trial = (stack.enter_context(compose_project(engine, tmp_path, new_name())) for _ in range(2))
        for running in (live, trial):
            running.up(flags=("-p", running.name))

        assert (
            "Several projects" in (refusal := said(live)) and live.name in refusal and trial.name in refusal
        )
        trial.compose("-p", trial.name, "stop")
        assert flags_in(said(live)).startswith(f"-p {live.name} ")


def test_two_projects_run_side_by_side_survive_their_habits_and_answer_on_the_host(engine, tmp_path):
    with ExitStack() as stack:
        projects, outputs = [], []
        for place in ("one", "two"):
            (data := tmp_path / place / "n8n/data").mkdir(parents=True)
            SqliteDatabase(data, DEFAULT_N8N).connection.close()
            project(
                data.parent,
                n8n=ASLEEP
                | {
                    "volumes": ["./data:/home/node/.n8n"],
                    "user": "root",
                    "environment": {"N8N_USER_FOLDER": "/home/node"},
                },
            )
            projects.append(running := stack.enter_context(compose_project(engine, data.parent)))
            running.up()
            outputs.append(output := said(running))
            running.run("sh", "-c", printed_command(output))
        addresses = [running.url("n8n-vitals", 10678) for running in projects]
        assert addresses[0] != addresses[1]
        for address, output in zip(addresses, outputs, strict=True):
            assert address.replace("127.0.0.1", "localhost") in output

        (offered,) = re.findall(r"^  (.* >> .*)", output, re.MULTILINE)
        running.run("sh", "-c", offered)
        running.compose("down", "--remove-orphans")
        running.compose("up", "--detach", "--remove-orphans")
        wait_for(lambda: fetch(f"{addresses[1]}/healthz"), "the dashboard", 300, every=1)
        assert addresses[1].replace("127.0.0.1", "localhost") in said(running, "--force")

        def on_the_host(*arguments):
            environment = engine.environment | {"HOME": str(tmp_path)}
            options = {"cwd": running.folder, "env": environment, "capture_output": True, "text": True}
            return subprocess.run([COMMAND, *arguments], check=False, **options)

        checked = on_the_host("check", "--json", "--observe=0")
        status = json.loads(checked.stdout)
        assert status["sources"]["sqlite"]["up"] and f"-p {running.name} exec" in checked.stderr
        assert checked.returncode == ["ok", "warning", "critical", "unknown"].index(status["status"])
        report = wait_for(
            lambda: on_the_host("report", "--range=1h", "--json").stdout, "a report", 300, every=5
        )
        assert json.loads(report)
