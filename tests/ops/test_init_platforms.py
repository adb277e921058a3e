"""`n8n-vitals init` on projects that Swarm, Coolify, Dokploy or Portainer starts. None of those is run."""

import json
import re
import shlex
import subprocess
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from threading import Thread

import pytest
import yaml

from lab import install
from n8n_vitals import __version__
from n8n_vitals.settings import load_settings
from tests.ops.compose_projects import OVERRIDE, POSTGRES, QUEUE, init, ours, project, refusal, with_compose

pytestmark = pytest.mark.servers

ON_A_MANAGER = {"placement": {"constraints": ["node.hostname == one"]}}
STACK = """\
version: "3.7"
x-n8n: &n8n
  image: n8nio/n8n
  networks: [inside, public]
  secrets: [db]
  extra_hosts: ["erp:10.0.0.9"]
  environment:
    DB_TYPE: postgresdb
    DB_POSTGRESDB_HOST: shop_postgres
    DB_POSTGRESDB_USER: ${DB_USER}
    DB_POSTGRESDB_PASSWORD_FILE: /run/secrets/db
    EXECUTIONS_MODE: queue
    QUEUE_BULL_REDIS_HOST: shop_redis
    QUEUE_HEALTH_CHECK_ACTIVE: "true"
services:
  editor: *n8n
  worker: {<<: *n8n, command: worker --concurrency=4, deploy: {replicas: 3}}
  postgres: {image: postgres, networks: [inside]}
  redis: {image: redis, networks: [inside]}
networks: {inside: null, public: {external: true}}
secrets: {db: {file: ./db.txt}}
"""
TEMPLATE = """\
services:
  n8n:
    image: n8nio/n8n
    restart: no
    environment:
      - SERVICE_URL_N8N_5678
      - WEBHOOK_URL=${SERVICE_URL_N8N}
      - DB_TYPE=postgresdb
      - DB_POSTGRESDB_HOST=database
      - DB_POSTGRESDB_DATABASE=${POSTGRES_DB:?}
      - DB_POSTGRESDB_PASSWORD=$SERVICE_PASSWORD_POSTGRES
    volumes: ["n8n-data:/home/node/.n8n"]
  database:
    image: postgres
    exclude_from_hc: true
    volumes:
      - {type: volume, source: rows, target: /var/lib/postgresql/data}
      - {type: bind, source: ./a.sql, target: /a.sql, content: "DO $$ BEGIN END $$; -- ${"}
"""


def said_by(folder, *arguments):
    result = init(folder, *arguments)
    assert result.exit_code == 0, result.output
    assert " up --detach" not in result.output
    return result.output


def deployed(folder, output, **variables):
    """The stack's name and what Docker's own reader makes of the file in the printed command."""
    (line,) = re.findall(r"&& docker stack deploy (.*)", output)
    *files, stack = shlex.split(line)
    command = [install.conda("docker-cli") / "docker", "stack", "config", *files]
    environment = with_compose() | variables
    done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True, check=False)
    assert (done.returncode, done.stderr) == (0, "")
    return stack, yaml.safe_load(done.stdout)


def test_a_stack_gets_a_file_of_its_own_that_swarm_reads(tmp_path):
    (tmp_path / "stack.yml").write_text(STACK)
    output = said_by(tmp_path)
    stack, model = deployed(tmp_path, output, DB_USER="owner")
    (service,) = model["services"].values()

    assert (stack, service["image"]) == ("shop", f"n8n-vitals:{__version__}")
    assert f"docker build --tag {service['image']} {install.ROOT}\n" in output
    assert "first export DB_USER" in " ".join(output.split())
    assert service["environment"]["DB_POSTGRESDB_USER"] == "owner"
    assert (
        service["environment"]["VITALS_N8N_URLS"]
        == "http://tasks.shop_editor:5678,http://tasks.shop_worker:5678"
    )
    assert list(service["networks"]) == list(model["networks"]) == ["inside"]
    assert model["secrets"]["db"]["file"] == str(tmp_path / "db.txt")
    assert (service["user"], service["extra_hosts"]) == ("1000:10678", ["erp:10.0.0.9"])
    assert "ports" not in service


@pytest.mark.parametrize(
    ("n8n", "rest", "arguments", "stack"),
    [
        (
            {"environment": POSTGRES | {"DB_POSTGRESDB_HOST": "db_db"}, "deploy": {"mode": "replicated"}},
            {},
            [],
            "STACK",
        ),
        (
            {"environment": POSTGRES, "deploy": {"labels": ["traefik.enable=true"]}},
            {},
            ["-p", "live"],
            "live",
        ),
        (
            {"environment": POSTGRES, "networks": ["a"]},
            {"networks": {"a": {"driver": "overlay"}}},
            [],
            "STACK",
        ),
        ({"environment": POSTGRES}, {}, ["--platform=swarm", "--image=own/vitals:1", "-p", "a"], "a"),
    ],
    ids=["another stack's database", "labels", "overlay", "named"],
)
@pytest.mark.full
def test_other_signs_of_a_stack(tmp_path, n8n, rest, arguments, stack):
    output = said_by(project(tmp_path, n8n=n8n, **rest), *arguments)

    assert deployed(tmp_path, output)[0] == stack
    assert ("Replace STACK" in " ".join(output.split())) == (stack == "STACK")
    assert ("docker build" in output) == ("--platform=swarm" not in arguments)


@pytest.mark.full
def test_a_script_that_deploys_the_file_gives_the_stacks_name(tmp_path):
    project(tmp_path, n8n={"environment": POSTGRES})
    (tmp_path / "deploy.sh").write_text("docker stack deploy --prune \\\n  -c ./compose.yaml live\n")

    assert deployed(tmp_path, said_by(tmp_path))[0] == "live"


@pytest.mark.full
def test_beside_a_stack_for_each_process_on_a_shared_network_it_is_a_stack_too(tmp_path):
    for role in ("start", "worker"):
        keys = {"command": role, "environment": QUEUE, "networks": ["all"], "deploy": ON_A_MANAGER}
        project(
            tmp_path / "shop", f"{role}.yml", **{f"n8n_{role}": keys}, networks={"all": {"external": True}}
        )
    stack, model = deployed(tmp_path / "shop", output := said_by(tmp_path / "shop"))

    assert (stack, model["networks"]["all"]["external"]) == ("vitals-shop", True)
    assert model["services"]["n8n-vitals"]["environment"]["VITALS_N8N_URLS"] == "http://tasks.n8n_start:5678"
    assert "n8n_worker (concurrency 10)" in output


def test_on_sqlite_it_goes_to_n8ns_node_and_volume_and_a_second_run_keeps_its_port(tmp_path):
    n8n = {"volumes": ["data:/home/node/.n8n"], "deploy": ON_A_MANAGER}
    project(tmp_path, n8n=n8n, volumes={"data": {"external": True, "name": "n8n_data"}})
    _, model = deployed(tmp_path, said_by(tmp_path))
    service = model["services"]["n8n-vitals"]

    assert service["deploy"] == ON_A_MANAGER
    assert model["volumes"]["data"] == {"external": True, "name": "n8n_data"}
    assert [(it["type"], it.get("read_only")) for it in service["volumes"][1:]] == [
        ("volume", True),
        ("tmpfs", None),
    ]
    added = (tmp_path / OVERRIDE).read_text().replace("    deploy:", '    ports: ["9000:10678"]\n    deploy:')
    (tmp_path / OVERRIDE).write_text(added)
    _, again = deployed(tmp_path, said_by(tmp_path, "--force"))
    assert again["services"]["n8n-vitals"].pop("ports")[0]["published"] == 9000 and again == model


@pytest.mark.parametrize(
    "services",
    [
        {"n8n": {"environment": POSTGRES, "deploy": {"replicas": 1, "restart_policy": {"condition": "any"}}}},
        {
            "n8n": {"environment": POSTGRES | {"DB_POSTGRESDB_HOST": "n8n_db"}},
            "db": {"image": "postgres", "container_name": "n8n_db"},
        },
        {
            "n8n": {
                "environment": POSTGRES,
                "deploy": ON_A_MANAGER,
                "depends_on": {"db": {"condition": "service_healthy"}},
            },
            "db": {"image": "postgres"},
        },
    ],
    ids=["keys that Compose follows", "a container's name", "what Swarm refuses"],
)
@pytest.mark.full
def test_a_compose_project_that_resembles_a_stack_is_not_taken_for_one(tmp_path, services):
    assert "looks like" not in ours(project(tmp_path, **services))[1]


class _Swarm(BaseHTTPRequestHandler):
    """As much of Docker's API as it takes to list a Swarm's services, and no containers."""

    def do_GET(self):
        names = ("live_n8n", "live_db", "other_db") if "/services" in self.path else ()
        mode = {"Mode": {"Replicated": {}}, "TaskTemplate": {"ContainerSpec": {"Image": "a"}}}
        listed = [{"ID": name, "Spec": {"Name": name} | mode, "ServiceStatus": {}} for name in names]
        self.send_response_only(200)
        self.send_header("Api-Version", "1.47")
        self.end_headers()
        self.wfile.write(json.dumps(listed).encode() * (self.command == "GET"))

    do_HEAD = do_GET


@pytest.mark.full
def test_a_stack_whose_file_shows_nothing_is_known_by_its_running_services(tmp_path):
    (tmp_path / "cli-plugins").mkdir()
    (tmp_path / "cli-plugins/docker-compose").symlink_to(install.conda("docker-compose") / "docker-compose")
    folder = project(tmp_path / "shop", n8n={"environment": POSTGRES}, db={"image": "postgres"})
    with ThreadingHTTPServer(("127.0.0.1", 0), _Swarm) as server:
        Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        environment = {"PATH": str(install.conda("docker-cli")), "DOCKER_CONFIG": str(tmp_path)}
        result = init(
            folder, environment=environment | {"DOCKER_HOST": f"tcp://127.0.0.1:{server.server_port}"}
        )
        server.shutdown()

    assert deployed(folder, result.output)[0] == "live"


def test_a_stack_needs_nothing_from_a_dot_env_that_swarm_does_not_read(tmp_path):
    (tmp_path / ".env").write_text(
        "DB_POSTGRESDB_PASSWORD=theirs\nVITALS_PASSWORD=ours\nN8N_ENCRYPTION_KEY=key\n"
    )
    project(tmp_path, n8n={"environment": POSTGRES, "env_file": ".env", "deploy": ON_A_MANAGER})
    environment = deployed(tmp_path, said_by(tmp_path))[1]["services"]["n8n-vitals"]["environment"]

    assert (environment["DB_POSTGRESDB_PASSWORD"], environment["N8N_ENCRYPTION_KEY"]) == ("theirs", "")
    assert len(environment["VITALS_PASSWORD"]) == 24


def pasted(folder, text, **variables):
    """Our service as Compose resolves it, once it stands in the platform's file with its variables."""
    model, added = yaml.safe_load(text), yaml.safe_load((folder / OVERRIDE).read_text())
    services = {name: keys for name, keys in model["services"].items() if name == "n8n"} | added["services"]
    services["n8n"].pop("restart", None)
    volumes = {"n8n-data": {}} | added["volumes"]
    done = subprocess.run(
        ["docker-compose", "--project-directory=/platform/code", "-f", "-", "config", "--format=json"],
        input=json.dumps({"services": services, "volumes": volumes, "networks": model.get("networks", {})}),
        env=with_compose() | variables,
        capture_output=True,
        text=True,
        check=False,
    )
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)["services"]["n8n-vitals"]


def test_a_coolify_template_gets_a_service_that_follows_the_platforms_variables(tmp_path):
    (tmp_path / "n8n-with-postgres.yaml").write_text(TEMPLATE)
    output = said_by(tmp_path)
    variables = {
        "SERVICE_PASSWORD_POSTGRES": "made",
        "POSTGRES_DB": "shop",
        "SERVICE_URL_N8N": "https://a.test",
    }
    service = pasted(tmp_path, TEMPLATE, **variables)
    settings = load_settings(service["environment"])

    assert "paste into Coolify" in " ".join(output.split()) and "has no value" not in output
    assert (settings.postgres.parameters["password"], settings.deployment.database) == ("made", "shop")
    assert settings.deployment.editor_url == "https://a.test"
    assert (service["pull_policy"], "build" in service) == ("never", False)
    assert "networks" not in yaml.safe_load((tmp_path / OVERRIDE).read_text())["services"]["n8n-vitals"]


@pytest.mark.parametrize(
    ("folder", "mount", "platform", "source"),
    [
        ("copy", "n8n-data:/home/node/.n8n", "Coolify", "n8n-data"),
        ("copy", "../files/n8n:/home/node/.n8n", "Dokploy", "/platform/files/n8n"),
        ("etc/dokploy/compose/a/code", "${DATA:-/srv/n8n}:/home/node:rw", "Dokploy", "/srv/n8n"),
        ("portainer_data/_data/compose/12", "./n8n:/home/node/.n8n/", "Portainer", "/platform/code/n8n"),
    ],
    ids=["undeclared volume", "Dokploy's files", "Dokploy's folder", "Portainer's folder"],
)
@pytest.mark.full
def test_on_sqlite_the_pasted_service_mounts_what_n8n_mounts_there(tmp_path, folder, mount, platform, source):
    (folder := tmp_path / folder).mkdir(parents=True)
    output = said_by(project(folder, n8n={"volumes": [mount]}))
    service = pasted(folder, (folder / "compose.yaml").read_text())
    _, volume = service["volumes"]

    assert f"paste into {platform}" in " ".join(output.split())
    assert (volume["source"], volume["read_only"]) == (source, True)
    assert service["environment"]["VITALS_SQLITE_PATH"].startswith(volume["target"])


@pytest.mark.parametrize(
    ("n8n", "arguments", "expected"),
    [
        ({"env_file": "stack.env"}, [], "Save the variables from the platform's page"),
        ({"labels": ["coolify.managed=true"]}, [], "writes it anew at each deployment"),
        ({"environment": QUEUE | {"DB_TYPE": "${KIND}"}}, ["--platform=portainer"], "the variable KIND"),
        ({"environment": QUEUE | {"EXECUTIONS_MODE": "$MODE"}}, [], "the variable MODE"),
        ({"environment": POSTGRES}, ["--platform=swarm", "--port=9000"], "Leave out --port"),
    ],
)
@pytest.mark.full
def test_what_only_the_platform_knows_is_asked_for(tmp_path, n8n, arguments, expected):
    assert expected in refusal(project(tmp_path, n8n=n8n), *arguments)
