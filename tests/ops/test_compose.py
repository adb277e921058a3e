"""docker-compose.yml without a Docker engine: Compose reads it, and its commands run on this machine."""

import json
import os
import re
import shutil
import stat
import subprocess
from contextlib import ExitStack
from pathlib import Path
from urllib.parse import urlsplit
from urllib.request import Request

import psycopg
import pytest
import redis

from lab import install
from lab.install import ROOT
from lab.n8n_process import N8nProcess, opener
from lab.processes import Process, free_port, wait_for
from lab.schema import load_n8n_schema
from lab.servers import Postgres
from lab.vitals import Vitals
from n8n_vitals.settings import unknown_variables
from tests.ops.files import load, run

pytestmark = pytest.mark.servers

PLAIN = {"PATH": os.defpath}


def compose_config(folder):
    command = [install.conda("docker-compose") / "docker-compose", "config", "--format", "json"]
    return subprocess.run(command, cwd=folder, env=PLAIN, capture_output=True, text=True, check=False)


def resolved(folder):
    done = compose_config(folder)
    assert (done.returncode, done.stderr) == (0, "")
    return json.loads(done.stdout.replace("$$", "$"))


def clone_into(folder):
    for name in ("deploy", "alerts", "grafana/dashboards"):
        shutil.copytree(ROOT / name, folder / name)
    for name in ("docker-compose.yml", ".env.example", "Dockerfile"):
        shutil.copy(ROOT / name, folder)
    return folder


@pytest.fixture(scope="module")
def clone(tmp_path_factory):
    folder = clone_into(tmp_path_factory.mktemp("clone"))
    run("sh", "deploy/compose/new-env.sh", cwd=folder)
    return folder


@pytest.fixture(scope="module")
def secrets(clone):
    return dict(re.findall(r"^(\w+)=(.*)$", (clone / ".env").read_text(), re.MULTILINE))


@pytest.fixture(scope="module")
def services(clone):
    return resolved(clone)["services"]


def mounts(service):
    """Where in the clone each mounted path of a container is."""
    return {v["target"]: Path(v["source"]) for v in service.get("volumes", ()) if v["type"] == "bind"}


def outside(service, text):
    for target, source in mounts(service).items():
        text = text.replace(target, str(source))
    return text


def test_no_password_is_shipped_and_none_may_be_left_out(tmp_path):
    shutil.copy(clone_into(tmp_path) / ".env.example", tmp_path / ".env")
    shipped = (ROOT / "docker-compose.yml").read_text()

    assert "run sh deploy/compose/new-env.sh" in compose_config(tmp_path).stderr
    assert set(re.findall(r"\$\{(\w+):\?", shipped)) == set(
        re.findall(r"^(\w+)=$", (ROOT / ".env.example").read_text(), re.MULTILINE)
    )
    values = re.findall(r"^ *\w*(?:PASSWORD|KEY|AUTH|TOKEN): (.*)", shipped, re.MULTILINE)
    assert values and all(re.fullmatch(r"\$\{\w+:\?.*\}", value) for value in values)


def test_secrets_are_random_private_and_never_overwritten(clone, secrets):
    before = (clone / ".env").read_text()
    run("sh", clone / "deploy/compose/new-env.sh")

    assert len(set(secrets.values())) == len(secrets) > 0
    assert all(re.fullmatch(r"[0-9a-f]{48}", secret) for secret in secrets.values())
    assert stat.S_IMODE((clone / ".env").stat().st_mode) == 0o600
    assert (clone / ".env").read_text() == before


def test_an_older_env_file_gains_only_the_secrets_that_it_lacks(tmp_path):
    older = "# N8N_RUNNERS_AUTH_TOKEN=\nexport N8N_ENCRYPTION_KEY = mine"
    (clone_into(tmp_path) / ".env").write_text(older)
    run("sh", tmp_path / "deploy/compose/new-env.sh")

    worker = resolved(tmp_path)["services"]["n8n-worker"]["environment"]
    assert (worker["N8N_ENCRYPTION_KEY"], len(worker["N8N_RUNNERS_AUTH_TOKEN"])) == ("mine", 48)


def test_each_worker_has_a_runner_of_its_version_that_cannot_reach_the_servers(services):
    runners = [service for service in services.values() if "/runners:" in service.get("image", "")]
    served = {urlsplit(r["environment"]["N8N_RUNNERS_TASK_BROKER_URI"]).hostname: r for r in runners}

    assert served.keys() == {name for name in services if services[name]["command"] == ["worker"]} != set()
    for name, runner in served.items():
        worker, token = services[name], "N8N_RUNNERS_AUTH_TOKEN"
        assert runner["image"].partition(":")[2] == worker["image"].partition(":")[2]
        assert runner["environment"][token] == worker["environment"][token]
        assert (
            runner["networks"].keys() <= worker["networks"].keys() - services["postgres"]["networks"].keys()
        )


def test_services_are_pinned_checked_and_on_loopback(services):
    assert services["n8n"]["image"].endswith(f":{install.DEFAULT_N8N}")
    for name, service in services.items():
        assert "build" in service or re.search(r":v?\d+\.\d+", service["image"]), name
        assert all(port["host_ip"] == "127.0.0.1" for port in service.get("ports", ())), name
        assert all(source.exists() for source in mounts(service).values()), name
    # One has its check in the Dockerfile, one exits, and nothing waits for the runners.
    unchecked = {name for name in services if "healthcheck" not in services[name]}
    assert unchecked == {"n8n-vitals", "grants", "n8n-runner", "n8n-runner-2"}


def test_n8n_vitals_gets_only_its_own_secrets_and_the_workers_facts(services, secrets):
    ours, workers = services["n8n-vitals"]["environment"], services["n8n-worker"]["environment"]

    known = {name for name, secret in secrets.items() if secret in json.dumps(ours)}
    assert known == {"READER_POSTGRES_PASSWORD", "READER_REDIS_PASSWORD", "VITALS_PASSWORD"}
    assert all(value == workers[name] for name, value in ours.items() if not name.startswith("VITALS_"))
    assert not unknown_variables(ours)
    assert int(workers["N8N_GRACEFUL_SHUTDOWN_TIMEOUT"]) >= int(workers["EXECUTIONS_TIMEOUT"])


def test_each_service_can_reach_the_addresses_that_it_is_given(services):
    prometheus = load(mounts(services["prometheus"])["/etc/prometheus/prometheus.yml"])
    (datasource,) = load(ROOT / "deploy/grafana/datasources.yml")["datasources"]
    targets = (*prometheus["scrape_configs"], *prometheus["alerting"]["alertmanagers"])
    addresses = {
        "prometheus": [f"http://{target['static_configs'][0]['targets'][0]}" for target in targets],
        "grafana": [datasource["url"]],
        "n8n-vitals": services["n8n-vitals"]["environment"]["VITALS_N8N_URLS"].split(","),
    }
    for caller, urls in addresses.items():
        for url in map(urlsplit, urls):
            assert services[caller]["networks"].keys() & services[url.hostname]["networks"].keys()
            listens = json.dumps([services[url.hostname].get(key) for key in ("ports", "healthcheck")])
            assert re.search(rf'("target": |127.0.0.1:){url.port}\b', listens)
    assert datasource["jsonData"]["timeInterval"] == prometheus["global"]["scrape_interval"]


def test_prometheus_accepts_its_files_as_they_are_mounted(services, tmp_path):
    service = services["prometheus"]
    (secret,) = service["secrets"]
    (tmp_path / "password").touch()
    config = Path(outside(service, service["command"][0].removeprefix("--config.file="))).read_text()
    config = outside(service, config).replace(f"/run/secrets/{secret['source']}", str(tmp_path / "password"))
    (tmp_path / "prometheus.yml").write_text(config)

    assert "1 rule files found" in run(
        install.program("promtool"), "check", "config", tmp_path / "prometheus.yml"
    )


def test_alertmanager_accepts_its_file_as_it_is_mounted(services):
    service = services["alertmanager"]
    config = outside(service, service["command"][0].removeprefix("--config.file="))
    run(install.program("amtool"), "check-config", config)


def test_grafana_is_pointed_at_the_dashboards(services):
    service = services["grafana"]
    (provider,) = load(mounts(service)["/etc/grafana/provisioning/dashboards/n8n-vitals.yml"])["providers"]
    home = Path(outside(service, service["environment"]["GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH"]))

    assert home in mounts(service)[provider["options"]["path"]].iterdir()


def environment_of(service, **more):
    programs = (install.conda(f"postgresql={install.DEFAULT_POSTGRES}"), install.conda("redis-server"))
    return {"PATH": os.pathsep.join((*map(str, programs), os.defpath))} | service["environment"] | more


def entrypoint_of(service):
    return [outside(service, word) for word in service["entrypoint"]]


@pytest.fixture
def its_postgres(services):
    """Set up by the mounted script, as at the image's first start, and then by the service `grants`."""
    database, n8n = services["postgres"], services["n8n"]["environment"]
    password = database["environment"]["POSTGRES_PASSWORD"]
    with Postgres() as server:
        bare = f"DROP DATABASE n8n; DROP ROLE n8n; ALTER ROLE postgres PASSWORD '{password}'"
        server.psql(bare, database="postgres")
        place = {"PGHOST": server.host, "PGPORT": str(server.port)}
        admin = environment_of(database, **place, PGUSER="postgres", PGPASSWORD=password)
        run("psql", "-vON_ERROR_STOP=1", "-f", *mounts(database).values(), env=admin)
        psycopg.connect(server.url(n8n["DB_POSTGRESDB_USER"], n8n["DB_POSTGRESDB_PASSWORD"])).close()
        load_n8n_schema(server)
        server.psql("DELETE FROM deployment_key")  # The dump's were made with the lab's encryption key.
        run(*entrypoint_of(services["grants"]), env=environment_of(services["grants"], **place))
        yield f"{server.host}:{server.port}"


@pytest.fixture
def its_redis(services, tmp_path):
    service, port = services["redis"], free_port()
    on_loopback = f"redis-server --bind 127.0.0.1 --port {port} -"
    command = [word.replace("redis-server -", on_loopback) for word in entrypoint_of(service)]
    _, client, *check = service["healthcheck"]["test"]
    health = [client, "-p", str(port), *check]

    def healthy():
        return subprocess.run(health, env=environment_of(service), check=False).returncode == 0

    assert not healthy()
    server = Process(command, tmp_path / "redis.log", env=environment_of(service))
    server.wait_until(healthy)
    with redis.Redis(
        "127.0.0.1", port, password=services["n8n"]["environment"]["QUEUE_BULL_REDIS_PASSWORD"]
    ) as n8n:
        n8n.set("bull:jobs:id", 1)
    yield f"127.0.0.1:{port}"
    server.kill()


@pytest.fixture
def its_vitals(services, its_postgres, its_redis):
    """Not yet started."""
    settings = {
        name: value.replace("postgres:5432", its_postgres).replace("redis:6379", its_redis)
        for name, value in services["n8n-vitals"]["environment"].items()
        if name not in ("VITALS_N8N_URLS", "VITALS_PASSWORD")
    }
    return Vitals(settings | {"VITALS_INTERVAL_SECONDS": "1"})


def test_its_own_commands_give_n8n_vitals_working_read_only_logins(its_vitals):
    def working_collectors():
        found = its_vitals.status()["collectors"]
        return {"queue", "storage"} <= found.keys() and all(c["up"] for c in found.values()) and found

    with its_vitals:
        collectors = wait_for(working_collectors, "every collector", every=0.3)
    assert [gap for collector in collectors.values() for gap in collector["gaps"]] == []


@pytest.mark.n8n
@pytest.mark.full
def test_n8n_starts_with_its_settings_and_is_found_healthy(services, its_postgres, its_redis, its_vitals):
    places = {"N8N_RUNNERS_BROKER_LISTEN_ADDRESS": "127.0.0.1"}
    for prefix, address in (("DB_POSTGRESDB", its_postgres), ("QUEUE_BULL_REDIS", its_redis)):
        places[f"{prefix}_HOST"], places[f"{prefix}_PORT"] = address.split(":")
    with ExitStack() as stack:
        for name in ("n8n", "n8n-webhook", "n8n-worker"):
            (role,) = services[name]["command"] or ["main"]
            places["N8N_RUNNERS_BROKER_PORT"] = str(free_port())
            stack.enter_context(N8nProcess(install.DEFAULT_N8N, role, services[name]["environment"] | places))
        # This is the first thing that a runner asks of its worker.
        token = {"token": services["n8n-runner"]["environment"]["N8N_RUNNERS_AUTH_TOKEN"]}
        broker = f"http://127.0.0.1:{places['N8N_RUNNERS_BROKER_PORT']}/runners/auth"
        request = Request(broker, json.dumps(token).encode(), {"Content-Type": "application/json"})
        with opener.open(request, timeout=30) as answer:
            assert json.load(answer)["data"]["token"]
        stack.enter_context(its_vitals)

        status = wait_for(lambda: (now := its_vitals.status())["status"] == "ok" and now, "ok", every=1)
    assert (status["findings"], status["queues"][0]["slots"]) == ([], 10)
