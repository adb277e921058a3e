"""Shares the tests out among pytest-xdist's processes. Most of their time is spent waiting for servers.

A file's tests stay together, since they may share fixtures. The tests of a running n8n are one group, as
only one lab may run at a time. That group is the longest, so it starts first.
"""

import os

import pytest

from lab.install import DEFAULT_N8N, N8N_VERSIONS

N8N, FAULTS, OTHER_SERVERS, REST = range(4)
NICENESS = 10


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_setup(item):
    """The first two groups run against the clock. A process past them yields the CPU to them."""
    if hasattr(item.config, "workerinput") and place(item)[0] > FAULTS and os.nice(0) < NICENESS:
        os.nice(NICENESS)


def parameters(item):
    return item.callspec.params if hasattr(item, "callspec") else {}


def place(item):
    if item.get_closest_marker("n8n"):
        # A test that starts its own lab would wait for good behind the shared one, so those come first.
        shared = "lab" in item.fixturenames
        return N8N, N8N_VERSIONS.index(parameters(item).get("lab", DEFAULT_N8N)) if shared else -1
    if item.path.name == "test_faults.py":
        return FAULTS, 0
    return OTHER_SERVERS if item.get_closest_marker("servers") else REST, 0


@pytest.hookimpl(wrapper=True)
def pytest_collection_modifyitems(config, items):
    for item in items:
        item.add_marker(pytest.mark.xdist_group("n8n" if item.get_closest_marker("n8n") else item.path.stem))
    yield
    # Alone in one process, n8n comes last, so that it does not run beside all the other tests.
    first = hasattr(config, "workerinput")
    items.sort(key=place if first else lambda item: (place(item)[0] == N8N, place(item)[1]))
