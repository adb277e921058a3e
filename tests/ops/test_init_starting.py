"""What `n8n-vitals init` says about starting and keeping the service, where no engine answers."""

import os
import re
import socket
import subprocess

import pytest
from click.testing import CliRunner

from n8n_vitals.settings import load_settings
from n8n_vitals_cli.main import main
from tests.ops.compose_projects import OVERRIDE, POSTGRES, QUEUE, init, ours, project, refusal, with_compose

pytestmark = pytest.mark.servers

N8N = {"environment": POSTGRES}
WORKER = {"environment": QUEUE, "command": "worker"}


@pytest.mark.parametrize(
    ("script", "text", "flags"),
    [
        ("start.sh", "cd /srv\ndocker compose -p other-name up -d\n", "-p other-name"),
        ("Makefile", "DC = docker-compose --project-name=live\n", "--project-name=live"),
        ("up.sh", "docker compose \\\n  -f compose.yaml \\\n  -f b.yml up\n", "-f compose.yaml -f b.yml"),
        ("up.sh", "# docker compose -p old up\ndocker compose -f compose.yaml up -d\n", None),
    ],
)
@pytest.mark.full
def test_a_script_that_starts_it_otherwise_is_pointed_out(tmp_path, script, text, flags):
    (project(tmp_path / "shop", n8n=N8N) / script).write_text(text)
    _, said = ours(tmp_path / "shop")

    assert "the project is taken to be shop." in said
    assert (f"{script} starts Compose with `{flags}`" if flags else "If you start it with -p or -f") in said


def test_queue_mode_with_no_worker_names_the_file_that_has_one(tmp_path):
    project(tmp_path, n8n={"environment": QUEUE})
    assert "no worker was found in compose.yaml. If they are in another file" in ours(tmp_path)[1]

    project(tmp_path, "scale.yml", jobs=WORKER)
    (flags,) = re.findall(r"run init again with (--force -f .*?)\. ", ours(tmp_path, "--force")[1])
    _, said = ours(tmp_path, *flags.split())
    assert "worker jobs" in said and "no worker" not in said
    assert f"add `-f {OVERRIDE}`" in said and "COMPOSE_FILE" not in said


@pytest.mark.full
def test_files_of_unusual_names_are_read_together_unless_they_are_alternatives(tmp_path):
    project(project(tmp_path, "editor.yml", n8n=N8N), "worker.yml", jobs=WORKER)
    assert "-f editor.yml -f worker.yml" in ours(tmp_path)[1]

    project(tmp_path, "trial.yml", n8n=N8N)
    assert "These speak of n8n: editor.yml, trial.yml, worker.yml" in refusal(tmp_path, "--force")


@pytest.mark.parametrize(
    ("env_file", "text", "arguments"),
    [
        (".env", None, []),
        (".env", "POOL=4", []),
        (".env", "POOL=4\r\nCOMPOSE_FILE=compose.yaml\r\n", []),
        ("prod.env", "POOL=4\n", ["--env-file", "prod.env"]),
    ],
    ids=["no env file", "no last newline", "a list already", "another env file"],
)
def test_the_offered_line_makes_it_part_of_the_project(tmp_path, env_file, text, arguments):
    folder = project(tmp_path / "my n8n", n8n={"environment": POSTGRES | {"POOL": "${POOL:-4}"}})
    if text:
        (folder / env_file).write_text(text)
    (line,) = re.findall(r"^  (cd .* >> .*)", init(folder, *arguments).output, re.MULTILINE)
    script = f"{line} && docker-compose {' '.join(arguments)} config"
    done = subprocess.run(
        ["/bin/sh", "-c", script], env=with_compose(), capture_output=True, text=True, check=True
    )

    assert "\n  n8n-vitals:\n" in done.stdout and 'POOL: "4"\n' in done.stdout
    assert "orphans" not in ours(folder, "--force", *arguments)[1]


def port_of(folder, *arguments):
    return int(ours(folder, *arguments)[0]["ports"][0]["published"])


def test_a_second_project_gets_another_port_and_each_keeps_its_own(tmp_path):
    first, second = (project(tmp_path / name, n8n=N8N) for name in "ab")
    ports = port_of(first), port_of(second)

    assert ports[0] != ports[1]
    with socket.create_server(("127.0.0.1", ports[1])):
        assert (port_of(first, "--force"), port_of(second, "--force")) == ports


@pytest.mark.full
def test_a_port_that_another_program_holds_is_passed_over(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as other:
        taken = other.getsockname()[1]
        service, said = ours(project(tmp_path / "shop", n8n=N8N), f"--port={taken}")

    assert f"Port {taken} is taken, so the dashboard has {service['ports'][0]['published']}." in said
    assert int(service["ports"][0]["published"]) > taken


@pytest.mark.parametrize(
    ("variables", "has_webhook_process", "expected"),
    [
        ({"N8N_WEBHOOK_URL": "https://a.test/"}, False, "https://a.test"),
        (
            {"N8N_WEBHOOK_URL": "https://a.test:10443/n8n/", "WEBHOOK_URL": "https://b.test"},
            True,
            "https://a.test:10443/n8n",
        ),
        ({"WEBHOOK_URL": "https://b.test", "N8N_EDITOR_BASE_URL": "https://c.test"}, False, "https://c.test"),
        (
            {"N8N_WEBHOOK_URL": "https://b.test", "N8N_PROTOCOL": "https", "N8N_HOST": "d.test"},
            True,
            "https://d.test",
        ),
        ({"N8N_WEBHOOK_URL": "http://localhost:5679"}, True, "http://localhost:5678"),
    ],
    ids=["alone", "wins over the old name", "the editor's wins", "two domains", "a webhook process's port"],
)
@pytest.mark.full
def test_links_lead_to_the_editor(tmp_path, variables, has_webhook_process, expected):
    hooks = {"hooks": {"environment": QUEUE, "command": "webhook", "ports": ["5679:5678"]}}
    n8n = {"environment": QUEUE | variables, "ports": ["5678:5678"]}
    service, _ = ours(project(tmp_path, n8n=n8n, **(hooks if has_webhook_process else {})))

    assert load_settings(service["environment"]).deployment.editor_url == expected


def test_an_address_that_n8n_is_given_later_replaces_localhost(tmp_path):
    ours(project(tmp_path, n8n=N8N | {"ports": ["5678:5678"]}))
    project(tmp_path, n8n={"environment": POSTGRES | {"N8N_WEBHOOK_URL": "https://a.test"}})

    assert (
        load_settings(ours(tmp_path, "--force")[0]["environment"]).deployment.editor_url == "https://a.test"
    )


def test_commands_on_the_host_give_the_one_that_runs_them_in_the_container(tmp_path, monkeypatch):
    folder = project(tmp_path / "shop", n8n=N8N)
    ours(folder, "-p", "live")
    (folder / "backups").mkdir()
    monkeypatch.chdir(folder / "backups")
    environment = dict.fromkeys(os.environ) | with_compose() | {"HOME": str(tmp_path)}
    start = "`docker-compose -p live exec n8n-vitals n8n-vitals"

    for arguments, code, expected in (
        ("check --json", 3, f"{start} check --observe=35 --json`"),
        ("report --range 1h --tag a;b", 2, f"{start} report --range=3600s '--tag=a;b' --format=markdown`"),
        ("notify-test", 2, f"{start} notify-test`"),
        ("export", 2, f"{start} export "),
        ("report --data-dir .", 2, "There is no history in ."),
    ):
        result = CliRunner().invoke(main, arguments.split(), env=environment, catch_exceptions=False)
        assert (result.exit_code, result.stdout) == (code, "") and expected in result.stderr
