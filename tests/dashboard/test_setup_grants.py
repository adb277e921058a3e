"""Setup, for a real PostgreSQL role and a real Redis user that lack some rights, or all."""

import pytest

from lab.servers import Redis
from n8n_vitals.diagnosis.assessor import Assessor
from n8n_vitals.history.writer import Tick
from n8n_vitals.settings import load_settings
from tests.collectors.staging import Bull, Watch
from tests.dashboard.documents import read
from tests.dashboard.sources import replay_of

pytestmark = pytest.mark.servers


def shown(environment, *runners):
    watching = Watch(environment)
    try:
        samples = tuple(sample for runner in runners for sample in watching.samples(runner).values())
    finally:
        watching.collectors.close()
    assessor = Assessor(load_settings(environment).deployment)
    return replay_of([Tick(assessor.assess(samples, samples[-1].at), samples)])


def the_one_command(source, name, word):
    """It is the only place on any page where a command stands."""
    for path in ("/", "/queue", "/workflows", "/storage", "/triggers", "/connections", "/failures"):
        assert word not in read(source, path).text(), path
    page = read(source, "/setup")
    [command] = [text for text in page.values("data-copy") if word in text]
    assert page.text().count(word) == page.text(f"grants-{name}").count(word) == command.count(word)
    return command


@pytest.mark.parametrize(
    "setup",
    [
        "REVOKE ALL ON SCHEMA public FROM PUBLIC",
        pytest.param("REVOKE CONNECT ON DATABASE n8n FROM PUBLIC", marks=pytest.mark.full),
        pytest.param("GRANT SELECT ON execution_entity TO bare", marks=pytest.mark.full),
    ],
)
def test_one_block_gives_a_role_what_it_lacks(n8n_postgres, setup):
    server = n8n_postgres
    server.execute(f"DROP ROLE IF EXISTS bare; CREATE ROLE bare LOGIN PASSWORD 'pw'; {setup}")
    environment = server.env() | {"VITALS_POSTGRES_URL": server.url("bare", "pw")}
    with server.connect(user="n8n"):
        server.psql(the_one_command(shown(environment, "server", "tables"), "postgres", "GRANT"))
        assert "GRANT" not in read(shown(environment, "server", "tables"), "/setup").text()


def test_one_block_gives_a_redis_user_what_it_lacks():
    with Redis() as server:
        admin = server.client()
        Bull(admin).add()
        admin.execute_command("ACL", "SETUSER", "bare", "on", ">pw")
        environment = {"DB_TYPE": "postgresdb", "VITALS_REDIS_URL": server.url("bare", "pw")}
        for line in the_one_command(shown(environment, "redis"), "redis", "ACL SETUSER").splitlines():
            admin.execute_command(*line.split())
        assert "ACL SETUSER" not in read(shown(environment, "redis"), "/setup").text()
