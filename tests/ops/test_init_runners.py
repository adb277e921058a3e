"""`n8n-vitals init` takes the limit of an external task runner from the runner, not from n8n."""

import pytest
import yaml

from tests.ops.compose_projects import QUEUE, added_to, project

pytestmark = pytest.mark.servers

LIMIT, BROKER = "N8N_RUNNERS_MAX_CONCURRENCY", "N8N_RUNNERS_TASK_BROKER_URI"
RUNNER = {LIMIT: "7", BROKER: "http://worker:5679"}


@pytest.mark.parametrize(
    ("mode", "runners", "expected"),
    [
        (
            "external",
            [{LIMIT: "30", BROKER: "http://worker:5679"}, {LIMIT: "2", BROKER: "http://n8n:5679"}],
            "30",
        ),
        ("external", [{BROKER: "http://worker:5679"}], None),
        ("external", [{LIMIT: limit, BROKER: "http://worker:5679"} for limit in ("30", "8")], None),
        ("external", [{LIMIT: "4", BROKER: "http://n8n:5679"}], "4"),
        ("internal", [], "15"),
    ],
    ids=["the worker's runner", "its default", "they differ", "all on main", "internal"],
)
def test_the_limit_is_that_of_the_runners_which_serve_the_workers(tmp_path, mode, runners, expected):
    shared = {"DB_TYPE": "postgresdb", "DB_POSTGRESDB_HOST": "db", "EXECUTIONS_MODE": "queue"}
    n8n = {"image": "n8nio/n8n", "environment": shared | {"N8N_RUNNERS_MODE": mode, LIMIT: "15"}}
    services = {"n8n": n8n, "worker": n8n | {"command": "worker"}, "db": {"image": "postgres"}}
    for number, environment in enumerate(runners):
        services[f"runner-{number}"] = {"image": "n8nio/runners", "environment": environment}
    (tmp_path / "compose.yaml").write_text(yaml.safe_dump({"name": "shop", "services": services}))
    environment = added_to(tmp_path)[0]["n8n-vitals"]["environment"]
    assert (environment["N8N_RUNNERS_MODE"], environment.get(LIMIT)) == (mode, expected)


@pytest.mark.parametrize(
    ("name", "dockerfile", "environment"),
    [
        ("n8n-worker-runner", "FROM n8nio/n8n:2.40.7\nRUN npm install -g left-pad\n", RUNNER),
        ("code", "FROM node:24\nRUN npm i -g n8n@2\n", RUNNER),
        ("n8n-python", "FROM n8nio/n8n AS n8n\nFROM n8nio/runners\nCOPY --from=n8n /a /a\n", QUEUE | RUNNER),
        ("n8n-js", "ARG BASE=n8nio/runners:2\nFROM ${BASE}\n# npm install n8n\n", QUEUE | RUNNER),
        (
            "n8n-tasks",
            f'FROM n8nio/n8n\nENV A=1 \\\n  {LIMIT}=7\nENTRYPOINT ["/usr/local/bin/task-runner-launcher"]\n',
            {BROKER: "http://worker:5679"},
        ),
    ],
    ids=["from n8n", "from node", "two stages", "base in an argument", "limit in the image"],
)
def test_a_runner_from_the_users_own_dockerfile_is_no_n8n(tmp_path, name, dockerfile, environment):
    (tmp_path / "Dockerfile").write_text(dockerfile)
    # An anchor often gives n8n the runner's variables too.
    n8n = {"environment": QUEUE | {"N8N_RUNNERS_MODE": "external", BROKER: "http://worker:5679"}}
    runner = {"image": "shop/n8n:code", "build": ".", "environment": environment}
    services, _, said = added_to(
        project(tmp_path, n8n=n8n, worker=n8n | {"command": "worker"}, **{name: runner})
    )

    assert [service["environment"][LIMIT] for service in services.values()] == ["7"]
    assert "main n8n worker worker (concurrency 10) PostgreSQL" in said


def test_an_n8n_that_copies_the_runner_into_its_own_image_stays_n8n(tmp_path):
    (tmp_path / "Dockerfile").write_text(
        "FROM n8nio/runners AS runners\nFROM n8nio/n8n\nCOPY --from=runners /a /a\nENV DB_TYPE postgresdb\n"
    )
    app = {"image": "shop/app", "build": ".", "environment": {"DB_POSTGRESDB_HOST": "db"} | RUNNER}

    assert "main app PostgreSQL db" in added_to(project(tmp_path, app=app))[2]
