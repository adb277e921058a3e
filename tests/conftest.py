"""Fixtures for real servers. A test that stops, freezes or reconfigures a server starts its own."""

import logging
from contextlib import ExitStack

import pytest

from lab.containers.engine import running_engine
from lab.deployment import Lab
from lab.install import DEFAULT_N8N, N8N_VERSIONS
from lab.schema import load_n8n_schema
from lab.servers import Postgres, Redis
from tests.turns import turn_of

pytest_plugins = ["tests.parallel"]


@pytest.fixture(autouse=True)
def _log_levels():
    """A command that runs in this process sets them, which would hide a later test's lines."""
    yield
    for package in ("n8n_vitals", "n8n_vitals_cli"):
        logging.getLogger(package).setLevel(logging.NOTSET)


@pytest.fixture(scope="session")
def shared_postgres():
    with Postgres() as server:
        yield server


@pytest.fixture
def postgres(shared_postgres):
    """The shared server, with its database `n8n` empty."""
    shared_postgres.create_database("n8n")
    return shared_postgres


@pytest.fixture(params=N8N_VERSIONS)
def n8n_version(request):
    return request.param


@pytest.fixture
def n8n_postgres(shared_postgres, n8n_version):
    """The shared server, with the empty tables of each n8n release in turn."""
    template = f"n8n-{n8n_version}"
    admin = {"database": "postgres"}
    if not shared_postgres.execute("SELECT FROM pg_database WHERE datname = %s", [template], **admin):
        shared_postgres.create_database(template)
        load_n8n_schema(shared_postgres, n8n_version, database=template)
    shared_postgres.create_database("n8n", template=template)
    return shared_postgres


@pytest.fixture
def redis_server():
    """A fresh Redis with no password."""
    with Redis() as server:
        yield server


@pytest.fixture(scope="module")
def engine():
    """A container engine. `lab.containers.project` runs a Compose project on it."""
    with turn_of("containers"), running_engine() as engine:
        yield engine


@pytest.fixture(scope="session")
def labs():
    """Gives the lab of an n8n release. It keeps the last one running, since only one may run at a time."""
    with ExitStack() as stack:
        running = {}

        def lab_of(version):
            if version not in running:
                running.clear()
                stack.close()
                running[version] = stack.enter_context(Lab(version))
            return running[version]

        yield lab_of


@pytest.fixture
def lab(labs, request):
    """A real n8n under normal traffic, with no past. Parametrise it indirectly for another release."""
    lab = labs(getattr(request, "param", DEFAULT_N8N))
    lab.settle()
    lab.normal_traffic()
    yield lab
    lab.traffic.stop()
