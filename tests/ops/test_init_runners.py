"""`n8n-vitals init` takes the limit of an external task runner from the runner, not from n8n."""

import pytest
import yaml

from tests.ops.compose_projects import added_to

pytestmark = pytest.mark.servers

LIMIT, BROKER = "N8N_RUNNERS_MAX_CONCURRENCY", "N8N_RUNNERS_TASK_BROKER_URI"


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
        ("internal", [], "15"),
    ],
    ids=["the worker's runner", "its default", "they differ", "internal"],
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
