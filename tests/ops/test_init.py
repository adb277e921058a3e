"""`n8n-vitals init` on Compose projects in the shapes that people use. No container is started."""

import base64
import json
import stat
from contextlib import ExitStack
from urllib.request import Request

import pytest
import yaml
from psycopg import sql

from lab.install import DEFAULT_N8N, ROOT
from lab.n8n_process import opener
from lab.processes import Process, free_port, wait_for
from lab.schema import load_n8n_schema
from lab.servers import Postgres, Redis
from lab.vitals import COMMAND
from n8n_vitals.settings import load_serving, load_settings, unknown_variables
from tests.collectors.sqlite_staging import SqliteDatabase
from tests.ops.compose_projects import (
    OVERRIDE,
    POSTGRES,
    POSTGRES_PASSWORD,
    PROJECTS,
    QUEUE,
    REDIS_PASSWORD,
    added_to,
    copy_of,
    init,
    on_this_machine,
    ours,
    project,
    refusal,
    started,
    with_compose,
)

pytestmark = pytest.mark.servers

SHAPES = sorted(folder.name for folder in PROJECTS.iterdir())


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    """For each shape: its folder, our services, the whole project and what was printed."""
    return {name: (it := copy_of(name, tmp_path_factory.mktemp(name)), *added_to(it)) for name in SHAPES}


def settings_of(results, shape, name="n8n-vitals"):
    _, services, model, _ = results[shape]
    return load_settings(on_this_machine(services[name], model))


@pytest.mark.parametrize("shape", SHAPES)
def test_it_adds_one_private_file_with_no_secret_of_n8ns_and_a_password(results, shape, tmp_path):
    folder, services, model, said = results[shape]
    before = copy_of(shape, tmp_path)

    def files(root):
        return {path.relative_to(root): path.read_bytes() for path in root.rglob("*") if path.is_file()}

    assert {str(name) for name, _ in files(folder).items() ^ files(before).items()} == {OVERRIDE}
    assert stat.S_IMODE((folder / OVERRIDE).stat().st_mode) == 0o600
    assert "SECRET" not in (folder / OVERRIDE).read_text() + said
    for service in services.values():
        environment = on_this_machine(service, model)
        assert "encryption" not in json.dumps(service)
        assert len(load_serving(environment).password) == 24 and environment["VITALS_PASSWORD"] not in said
        assert not unknown_variables(environment)
        assert service["build"]["context"] == str(ROOT)
        assert all(port["host_ip"] == "127.0.0.1" for port in service.get("ports", ()))
        assert all(volume["read_only"] for volume in service["volumes"][1:])


@pytest.mark.full
@pytest.mark.parametrize("version", ["2.26.0", "2.40.1"])
@pytest.mark.parametrize("shape", SHAPES)
def test_an_older_compose_gives_the_same_settings(results, shape, version, tmp_path):
    folder = copy_of(shape, tmp_path)
    result = init(folder, environment=with_compose(f"docker-compose={version}"))
    assert result.exit_code == 0, result.output
    services, model = started(folder, result.output)

    for name, service in services.items():
        assert load_settings(on_this_machine(service, model)) == settings_of(results, shape, name)
    # That release does not say which values come from an env file.
    copies = (shape, version) == ("env-file", "2.26.0")
    assert ("SECRET" in (folder / OVERRIDE).read_text()) == copies
    assert not copies or "holds a copy" in result.output
    assert "encryption" not in json.dumps(services)


def test_an_anchor_with_a_list_of_references(results):
    settings = settings_of(results, "anchor")

    assert (settings.postgres.address, settings.redis.address) == ("db:5432", "queue:6379")
    assert settings.n8n_urls == ("http://n8n:5678", "http://worker:5678")
    assert (settings.deployment.concurrency.value, settings.deployment.concurrency.origin) == (
        5,
        "configured",
    )
    assert settings.deployment.editor_url == "http://localhost:5678"
    assert "EXECUTIONS_DATA_PRUNE must be true or false" in results["anchor"][3]


def test_an_env_file_replicas_and_networks_of_its_own(results):
    settings, (service,) = settings_of(results, "env-file"), results["env-file"][1].values()
    deployment = settings.deployment

    assert (deployment.pool_size.value, deployment.pool_size_by_role) == (4, {"main": 10, "webhook": 6})
    assert (deployment.concurrency.value, deployment.concurrency_from_limit) == (8, True)
    assert (deployment.retention.max_age_hours, deployment.execution_timeout_seconds) == (72, 600)
    assert settings.n8n_urls == ("http://editor:8080", "http://hooks:5678", "http://jobs:5680")
    # Not the proxy's network, and one that is not internal, without which no port is published.
    assert list(service["networks"]) == ["backend", "n8n-vitals"]
    assert service["ports"][0]["published"] != service["environment"]["PORT"] == "10678"


def test_files_are_read_as_n8ns_user_and_only_those_that_are_needed(results):
    (service,) = results["secrets"][1].values()

    assert (service["user"], service["group_add"]) == ("1000:1000", ["10678"])
    assert [secret["source"] for secret in service["secrets"]] == ["db_password"]
    assert [volume["target"] for volume in service["volumes"]] == ["/data", "/n8n/data/redis.txt"]
    assert "-m 775 -o vitals -g vitals /data" in (ROOT / "Dockerfile").read_text()


def test_two_n8n_in_one_file_get_a_service_each(results, tmp_path):
    _, services, _, said = results["two-stacks"]
    staging = settings_of(results, "two-stacks", "n8n-vitals-staging")

    assert len({service["ports"][0]["published"] for service in services.values()}) == 2
    assert len({service["volumes"][0]["source"] for service in services.values()}) == 2
    assert settings_of(results, "two-stacks").deployment.concurrency.value == 7
    assert (staging.deployment.concurrency.value, staging.redis.db) == (2, 1)
    assert (staging.postgres.parameters["password"], staging.redis.queue_prefix) == ("spelled$out", "1e3")
    assert "holds a copy of DB_POSTGRESDB_PASSWORD" in said

    chosen, _, _ = added_to(copy_of("two-stacks", tmp_path), "--service", "staging-worker")
    assert [s["environment"]["DB_POSTGRESDB_DATABASE"] for s in chosen.values()] == ["staging"]


def test_a_custom_image_is_told_from_other_services_that_share_its_env_file(results):
    assert "main app worker background (concurrency 10) PostgreSQL postgres" in results["custom-image"][3]


def test_on_the_hosts_network_it_listens_on_loopback(results):
    (service,) = results["host-network"][1].values()

    assert (service["network_mode"], "ports" in service) == ("host", False)
    assert load_serving(service["environment"]).host == "127.0.0.1"
    assert settings_of(results, "host-network").redis is None


def test_the_sqlite_volume_is_mounted_read_only(results):
    (service,) = results["sqlite"][1].values()
    _, volume = service["volumes"]

    assert volume["source"] == "n8n_data"
    assert service["environment"]["VITALS_SQLITE_PATH"] == f"{volume['target']}/database.sqlite"
    assert load_settings(service["environment"]).deployment.editor_url == "https://n8n.example.com"


def test_the_product_reads_the_sqlite_file_on_that_volume(results, tmp_path):
    _, services, model, _ = results["sqlite"]
    (tmp_path / "volume").mkdir()
    database = SqliteDatabase(tmp_path / "volume", DEFAULT_N8N)
    environment = on_this_machine(services["n8n-vitals"], model, {"n8n_data": tmp_path / "volume"})

    with ExitStack() as stack:
        stack.callback(database.connection.close)
        assert sources_up(serve(stack, environment, tmp_path / "data")) == {"sqlite": "up"}


def serve(stack, environment, folder):
    """Starts the product with a container's environment, and gives a function that asks for its status."""
    port = free_port()
    place = {"VITALS_LISTEN": f"127.0.0.1:{port}", "VITALS_DATA_DIR": str(folder), "VITALS_N8N_URLS": ""}
    process = Process([COMMAND, "serve"], folder.with_suffix(".log"), env=environment | place)
    stack.callback(process.kill)
    login = base64.b64encode(f"admin:{environment['VITALS_PASSWORD']}".encode()).decode()
    request = Request(f"http://127.0.0.1:{port}/api/v1/status", headers={"Authorization": f"Basic {login}"})

    def status():
        process.wait_until(lambda: "Dashboard at" in process.log.read_text())
        with opener.open(request, timeout=60) as answer:
            return json.load(answer)

    return status


def sources_up(status):
    def settled():
        sources = status()["sources"]
        return sources and all(s["up"] or s["error"] for s in sources.values()) and sources

    return {name: source["error"] or "up" for name, source in wait_for(settled, "a sample", 90, 0.3).items()}


def test_the_product_starts_with_each_result_and_logs_in_to_real_servers(results, tmp_path):
    with ExitStack() as stack:
        postgres, redis = stack.enter_context(Postgres()), stack.enter_context(Redis(password=REDIS_PASSWORD))
        load_n8n_schema(postgres)
        postgres.execute(sql.SQL("ALTER ROLE n8n PASSWORD {}").format(POSTGRES_PASSWORD))
        redis.client().set("bull:jobs:id", 1)
        # Docker's names and ports are the one thing that has to be replaced.
        both = postgres.env() | redis.env()
        places = {name: value for name, value in both.items() if name.endswith(("_HOST", "_PORT"))}
        running = {
            shape: serve(stack, on_this_machine(services["n8n-vitals"], model) | places, tmp_path / shape)
            for shape, (_, services, model, _) in results.items()
            if shape != "sqlite"
        }

        assert {shape: sources_up(status) for shape, status in running.items()} == {
            shape: {"postgres": "up"} | ({} if shape == "host-network" else {"redis": "up"})
            for shape in running
        }


def test_a_changed_password_is_followed_without_another_init(tmp_path):
    for shape, file in (("anchor", ".env"), ("env-file", "config/n8n.env"), ("custom-image", ".env")):
        folder = copy_of(shape, tmp_path)
        output = init(folder).output
        (folder / file).write_text((folder / file).read_text().replace("redis-SECRET", "rotated"))

        (service,) = started(folder, output)[0].values()
        assert service["environment"]["QUEUE_BULL_REDIS_PASSWORD"] == "rotated"


def test_a_second_run_needs_force_and_keeps_what_was_added_by_hand(tmp_path):
    folder = copy_of("anchor", tmp_path)
    first, _ = ours(folder)
    edited = yaml.safe_load((folder / OVERRIDE).read_text())
    service = edited["services"]["n8n-vitals"]
    service["environment"] |= {"VITALS_MAX_WORKERS": 4, "VITALS_CONFIG": "/policy.toml"}
    service["volumes"].append("./policy.toml:/policy.toml:ro")
    service["labels"] = {"team": "ops"}
    (folder / OVERRIDE).write_text(yaml.safe_dump(edited))
    with (folder / ".env").open("a") as file:
        file.write(f"CONCURRENCY=9\nCOMPOSE_FILE=docker-compose.yml:{OVERRIDE}\n")

    assert "--force" in refusal(folder)
    second, _ = ours(folder, "--force")
    changed = {"VITALS_WORKER_CONCURRENCY": "9", "VITALS_MAX_WORKERS": "4", "VITALS_CONFIG": "/policy.toml"}
    assert second["environment"] == first["environment"] | changed
    assert (second["volumes"][1]["target"], second["labels"]) == ("/policy.toml", {"team": "ops"})


def test_composes_own_flags_are_used_and_repeated(tmp_path):
    environment = POSTGRES | {"DB_POSTGRESDB_PASSWORD": "${PASSWORD}"}
    (tmp_path / "my stack").mkdir()
    project(tmp_path / "my stack", n8n={"environment": environment, "profiles": ["app"], "scale": 2})
    (tmp_path / "prod.env").write_text("PASSWORD=from-prod\nVITALS_PASSWORD=chosen\n")
    file = ["-f", "my stack/compose.yaml"]

    assert "--profile" in refusal(tmp_path, *file)
    service, said = ours(
        tmp_path, *file, "--profile=app", "--env-file=prod.env", "-p", "live", "--image=my/own:1"
    )
    assert (service["image"], "build" in service) == ("my/own:1", False)
    assert service["environment"]["DB_POSTGRESDB_PASSWORD"] == "from-prod"
    assert service["environment"]["VITALS_PASSWORD"] == "chosen"
    assert "-p live" in said and "main n8n (2 replicas)" in said
    assert "chosen" not in (tmp_path / OVERRIDE).read_text()


def test_a_variable_of_an_included_project_keeps_its_value(tmp_path):
    (tmp_path / "n8n").mkdir()
    project(tmp_path / "n8n", n8n={"environment": POSTGRES | {"DB_POSTGRESDB_PASSWORD": "${PASSWORD}"}})
    (tmp_path / "n8n/.env").write_text("PASSWORD=inner\n")
    (tmp_path / "compose.yaml").write_text("include: [n8n/compose.yaml]\n")

    assert ours(tmp_path)[0]["environment"]["DB_POSTGRESDB_PASSWORD"] == "inner"


@pytest.mark.parametrize(
    ("services", "note", "expected"),
    [
        (
            {"n8n": {"environment": QUEUE}}
            | {f"w{n}": {"environment": QUEUE, "command": f"worker --concurrency={n}"} for n in (2, 3)},
            "differ in their concurrency",
            {"VITALS_WORKER_CONCURRENCY": None},
        ),
        (
            {"n8n": {"environment": POSTGRES}, "worker": {"environment": QUEUE, "command": "worker"}},
            "n8n does not have EXECUTIONS_MODE=queue",
            {"EXECUTIONS_MODE": "regular"},
        ),
        (
            {"n8n": {"environment": POSTGRES | {"DB_TYPE": "postgres"}, "volumes": ["./home:/home/node"]}},
            "ignores them and uses SQLite",
            {"DB_POSTGRESDB_HOST": None, "VITALS_SQLITE_PATH": "/n8n/home/node/.n8n/database.sqlite"},
        ),
        (
            {"worker": {"environment": QUEUE | {"EXECUTIONS_MODE": ""}, "command": "worker"}},
            "QUEUE_HEALTH_CHECK_ACTIVE=true on worker",
            {"EXECUTIONS_MODE": "queue", "VITALS_N8N_URLS": None},
        ),
        (
            {"n8n": {"environment": POSTGRES}, "db": {"image": "edoburu/pgbouncer"}},
            "VITALS_PGBOUNCER_URL",
            {"DB_POSTGRESDB_HOST": "db"},
        ),
        (
            {"n8n": {"environment": POSTGRES | {"N8N_PROTOCOL": "https", "N8N_SSL_CERT": "/cert.pem"}}},
            "serves HTTPS",
            {"VITALS_N8N_URLS": None},
        ),
        (
            {"n8n": {"environment": POSTGRES, "network_mode": "service:vpn"}, "vpn": {"image": "vpn"}},
            "to the ports of vpn",
            {"VITALS_N8N_URLS": "http://127.0.0.1:5678"},
        ),
        (
            {"n8n": {"environment": POSTGRES | {"DB_POSTGRESDB_PASSWORD": "${FORGOTTEN}"}}},
            "no value for FORGOTTEN",
            {"DB_POSTGRESDB_PASSWORD": ""},
        ),
    ],
    ids=[
        "concurrency",
        "no queue",
        "misspelt DB_TYPE",
        "workers only",
        "pooler",
        "https",
        "vpn",
        "undefined",
    ],
)
def test_what_it_cannot_settle_is_said(tmp_path, services, note, expected):
    service, said = ours(project(tmp_path, **services))

    assert note in said
    assert {name: service["environment"].get(name) for name in expected} == expected


def test_a_database_on_the_host_and_its_ca_are_reached_as_n8n_reaches_them(tmp_path):
    environment = POSTGRES | {"DB_POSTGRESDB_HOST": "host.docker.internal", "NODE_EXTRA_CA_CERTS": "/ca"}
    keys = {"extra_hosts": ["host.docker.internal:host-gateway"], "configs": ["ca"], "user": "root"}
    project(tmp_path, n8n={"environment": environment, **keys}, configs={"ca": {"file": "ca.pem"}})
    service, _ = ours(tmp_path)

    assert service["extra_hosts"] == ["host.docker.internal=host-gateway"]
    assert (service["configs"], service["user"]) == ([{"source": "ca", "target": "/ca"}], "0:0")


@pytest.mark.parametrize(
    ("services", "arguments", "expected"),
    [
        ({"web": {"image": "nginx"}}, [], "Name n8n's service with --service"),
        ({"n8n": {}}, ["--service", "n9n"], "has no service n9n"),
        ({"n8n": {}}, [], "on no named volume or bind mount"),
        ({"n8n": {"environment": POSTGRES | {"DB_TYPE": "Postgresdb"}}}, [], "not exactly postgresdb"),
        ({"n8n": {"volumes": ["./db:/home/node/.n8n/database.sqlite"]}}, [], "on no named volume"),
        (
            {"n8n": {"environment": POSTGRES | {"DB_POSTGRESDB_PASSWORD_FILE": "/p"}}},
            [],
            "as a Compose secret",
        ),
        ({"n8n": {"environment": POSTGRES}, "n8n-vitals": {"image": "x"}}, [], "already has a service"),
        ({"n8n": {"environment": {"DB_TYPE": "mysqldb"}}}, [], "must be postgresdb or sqlite"),
        (
            {"n8n": {"environment": POSTGRES | {"DB_POSTGRESDB_HOST": "db:5432"}}},
            [],
            "host name or address only",
        ),
        ({"n8n": {"volumes": 5}}, [], "Compose cannot read"),
        ({"n8n": {"environment": ["A=${B:?set B first}"]}}, [], "set B first"),
    ],
)
def test_a_project_that_cannot_be_watched_gets_one_message_and_no_file(
    tmp_path, services, arguments, expected
):
    assert expected in refusal(project(tmp_path, **services), *arguments)
    assert not (tmp_path / OVERRIDE).exists()


def test_without_a_project_or_without_compose_it_says_so(tmp_path):
    assert "no compose.yaml or docker-compose.yml" in refusal(tmp_path)
    assert "is not a folder" in refusal(tmp_path / "missing")
    assert "Install Compose" in refusal(copy_of("anchor", tmp_path), environment={"PATH": str(tmp_path)})
