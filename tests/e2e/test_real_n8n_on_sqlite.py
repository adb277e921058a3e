"""Plain `n8n-vitals serve`, with no setting, beside a real n8n that has its default database."""

import re
import sqlite3
from contextlib import closing

import pytest

from lab.bench.figures import Scrape
from lab.deployment import NORMAL_RATES
from lab.processes import wait_for
from lab.servers import MARKER
from lab.sqlite import SqliteLab

pytestmark = [pytest.mark.n8n, pytest.mark.full]

PAGES = ("/", "/queue", "/workflows", "/storage", "/incidents", "/plan", "/setup")


def leading(vitals):
    findings = [finding for finding in vitals.status()["findings"] if finding["severity"] != "info"]
    return findings[0]["id"] if findings else None


def stored_successes(lab):
    with closing(sqlite3.connect(f"file:{lab.n8n.database}?mode=ro", uri=True)) as connection:
        query = "SELECT total(count) FROM workflow_statistics WHERE name = 'production_success'"
        return connection.execute(query).fetchone()[0]


def test_it_counts_exactly_and_names_a_failing_service_an_overload_and_a_stop(n8n_version):
    with SqliteLab(n8n_version) as lab, lab.n8n, lab.vitals() as vitals:
        wait_for(lambda: vitals.status()["status"] == "ok", "a healthy status")
        for workflow, per_second in {**NORMAL_RATES, "audit-trail": 0.4}.items():
            lab.traffic.steady(workflow, per_second / 2)
        wait_for(lambda: lab.traffic.answers.total() >= 30, "some traffic", 120)
        lab.traffic.stop()

        def counts_agree():
            counted = Scrape(vitals.get("/metrics")).total("workflow_executions_total", status="success")
            return counted == stored_successes(lab) == lab.traffic.answers.total()

        wait_for(counts_agree, "every run to be counted", every=1)
        status = vitals.status()
        assert status["status"] == "ok"
        assert not re.search("Redis|PostgreSQL|PgBouncer", str(status["unjudged"]))
        assert not [page for page in (*PAGES, "/metrics") if MARKER in vitals.get(page)]

        lab.downstream["warehouse"].error_ratio = 1
        lab.traffic.steady("inventory-sync", 1)
        wait_for(lambda: leading(vitals) == "downstream_failing", "the failing service", 120, every=1)
        lab.downstream.reset()

        lab.traffic.steady("order-intake", 40)
        wait_for(lambda: leading(vitals) == "sqlite_overloaded", "the overload", 120, every=1)
        lab.traffic.stop()
        assert "SQLITE_BUSY" not in lab.n8n.log.read_text()

        lab.n8n.kill()
        wait_for(lambda: "main_down" in [f["id"] for f in vitals.status()["findings"]], "the stop", every=1)


def test_a_killed_n8n_is_one_incident_until_it_is_ready_also_when_we_are_killed(n8n_version):
    def incidents():
        return set(re.findall(r"/incidents/(\w+-main_down)", vitals.get("/incidents")))

    with SqliteLab(n8n_version) as lab, lab.n8n:
        # 2.x leaves its WAL, so we need not have seen it alive. 1.x has none, and shows by its open file.
        has_wal = not n8n_version.startswith("1.")
        if has_wal:
            lab.n8n.kill()
        with lab.vitals({"VITALS_N8N_URLS": lab.n8n.url} if has_wal else {}) as vitals:
            if not has_wal:
                wait_for(lambda: vitals.status()["status"] == "ok", "an idle n8n to be ok")
                lab.n8n.kill()
                wait_for(lambda: vitals.status()["status"] != "ok", "the stop")

            def is_down():
                assert vitals.fetch("/api/v1/health")[0] == 503
                return leading(vitals) == "main_down"

            wait_for(is_down, "the outage", every=1)
            [incident] = wait_for(incidents, "the incident to be stored", every=1)
            vitals.kill()
            vitals.start()
            wait_for(is_down, "the outage again", 15, every=1)
            lab.n8n.start()
            assert is_down()
            wait_for(lambda: vitals.status()["status"] == "ok", "the recovery", 120, every=1)
            assert incidents() == {incident}
