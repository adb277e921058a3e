import pytest

from tests.collectors.staging import Bull, Database, Watch, allow, grant


@pytest.fixture
def watch():
    """Makes collectors from an environment, and closes them afterwards."""
    made = []

    def make(environment):
        made.append(Watch(environment))
        return made[-1]

    yield make
    for each in made:
        each.collectors.close()


@pytest.fixture
def database(n8n_postgres, n8n_version):
    database = Database(n8n_postgres, n8n_version)
    yield database
    database.connection.close()


@pytest.fixture
def on_postgres(database, watch):
    return watch(grant(database.postgres))


@pytest.fixture
def bull(redis_server):
    return Bull(redis_server.client())


@pytest.fixture
def on_redis(redis_server, watch):
    return watch(allow(redis_server))
