"""Shares the tests out among pytest-xdist's processes. Most of their time is spent waiting for servers.

A file's tests stay together, since they may share fixtures. The tests of a running n8n are one group, as
only one lab may run at a time. That group is the longest, so it starts first.
"""

import os

import pytest

from lab.install import DEFAULT_N8N, N8N_VERSIONS

URGENT_WORKERS = ("gw0", "gw1")
"""They get the first two groups, whose servers run against the clock. The others yield the CPU to them."""


def pytest_configure(config):
    if hasattr(config, "workerinput") and config.workerinput["workerid"] not in URGENT_WORKERS:
        os.nice(10)


def parameters(item):
    return item.callspec.params if hasattr(item, "callspec") else {}


def place(item):
    if item.get_closest_marker("n8n"):
        # A test that starts its own lab would wait for good behind the shared one, so those come first.
        shared = "lab" in item.fixturenames
        return 0, N8N_VERSIONS.index(parameters(item).get("lab", DEFAULT_N8N)) if shared else -1
    return (1 if item.path.name == "test_faults.py" else 2 if item.get_closest_marker("servers") else 3), 0


@pytest.hookimpl(wrapper=True)
def pytest_collection_modifyitems(config, items):
    for item in items:
        item.add_marker(pytest.mark.xdist_group("n8n" if item.get_closest_marker("n8n") else item.path.stem))
    yield
    # Alone in one process, n8n comes last, so that it does not run beside all the other tests.
    first = hasattr(config, "workerinput")
    items.sort(key=place if first else lambda item: (place(item)[0] == 0, place(item)[1]))
