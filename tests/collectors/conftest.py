import pytest

from lab.install import DEFAULT_POSTGRES, conda
from lab.servers import Postgres, Redis
from tests.collectors.certificates import make_certificates
from tests.collectors.sqlite_staging import SqliteDatabase
from tests.collectors.staging import Bull, Database, Watch, allow, grant


def in_full(*values):
    return [pytest.param(value, marks=pytest.mark.full) for value in values]


@pytest.fixture(scope="session", params=[DEFAULT_POSTGRES, *in_full(13, 18)], ids="pg{}".format)
def shared_postgres(shared_postgres, request):
    """`make test-full` repeats these tests on the oldest and the newest PostgreSQL."""
    if request.param == DEFAULT_POSTGRES:
        yield shared_postgres
    else:
        with Postgres(request.param) as server:
            yield server


@pytest.fixture(params=["redis-server", *in_full("redis-server=6", "valkey-server")])
def redis_server(request):
    """Likewise on the oldest Redis that n8n supports, and on Valkey."""
    server = Redis()
    server.program = conda(request.param) / request.param.partition("=")[0]
    with server:
        yield server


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
def database(request, shared_postgres, n8n_version, tmp_path):
    """On PostgreSQL, unless the test is marked `on_both_databases`."""
    if getattr(request, "param", None) == "sqlite":
        database = SqliteDatabase(tmp_path, n8n_version)
    else:
        database = Database(request.getfixturevalue("n8n_postgres"), n8n_version)
    yield database
    database.connection.close()


@pytest.fixture
def watching(database, watch):
    return watch(database.env())


@pytest.fixture
def on_postgres(database, watch):
    return watch(grant(database.postgres))


@pytest.fixture
def bull(redis_server):
    return Bull(redis_server.client())


@pytest.fixture
def on_redis(redis_server, watch):
    return watch(allow(redis_server))


@pytest.fixture(scope="session")
def certificates(tmp_path_factory):
    return make_certificates(tmp_path_factory.mktemp("certificates"))
