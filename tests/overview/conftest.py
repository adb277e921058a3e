from contextlib import ExitStack

import pytest

from tests.dashboard.conftest import axe, browser, serve, visit  # noqa: F401
from tests.overview.deployments import Scripted


@pytest.fixture
def scripted():
    with ExitStack() as stack:

        def start(**answers):
            stack.callback((server := Scripted(**answers)).close)
            return server

        yield start
