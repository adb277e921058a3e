"""The README's first way in, from `init` to an incident, in real containers."""

import pytest

from lab.containers.project import fetch
from tests.containers.watching import ORDERS, PAYLOAD, after_init, assert_stops_cleanly

pytestmark = pytest.mark.servers


def test_the_printed_command_starts_an_image_that_names_an_incident_and_stops_cleanly(engine, tmp_path):
    with after_init(engine, "sqlite", tmp_path) as watched:
        watched.project.wait_until_healthy("n8n-vitals")
        assert fetch(f"{watched.vitals}/healthz") and not fetch(f"{watched.vitals}/api/v1/status")
        watched.assert_it_is_watching()
        # A new workflow goes by its id until the list of workflows is read again.
        watched.until(lambda: "take-order" in watched.get("/api/v1/triggers"), "the workflow to be listed")

        for _ in range(10):
            watched.call(ORDERS, stock="none")
        finding = watched.finding("workflow_failing")

        assert (finding["subject"]["workflow"], finding["subject"]["node"]) == ("take-order", "Refuse order")
        page = watched.page("/")
        assert finding["title"] in page and "take-order" in page
        assert PAYLOAD not in page + watched.page("/failures") + watched.project.logs("n8n-vitals")
        assert_stops_cleanly(watched.project)
