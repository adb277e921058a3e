"""The lab's own promises: it leaves nothing behind, and its scoring can fail."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from lab import judging, score_table
from lab.incidents import INCIDENTS
from lab.install import ROOT
from lab.processes import port_is_open, wait_for
from n8n_vitals.model.catalogue import FINDING_TITLES

OWNER = """
import time
from lab.servers import Postgres, Redis
with Postgres() as postgres, Redis() as redis:
    postgres.freeze()
    print(postgres.port, redis.port, postgres.folder, flush=True)
    time.sleep(600)
"""


@pytest.mark.servers
def test_servers_and_their_files_go_when_their_owner_is_killed():
    with subprocess.Popen(
        [sys.executable, "-c", OWNER], cwd=ROOT, stdout=subprocess.PIPE, text=True
    ) as owner:
        *ports, folder = owner.stdout.readline().split()
        assert [port_is_open(int(port)) for port in ports] == [True, True]
        owner.kill()
    wait_for(lambda: not Path(folder).exists(), "the folder to go")
    wait_for(lambda: not any(port_is_open(int(port)) for port in ports), "the servers to go")


def test_every_finding_has_an_incident():
    expected = {"sqlite_overloaded", "sqlite_bloated"}  # These have a test of their own on a real n8n.
    expected |= {incident.expect.finding for incident in INCIDENTS.values()}
    assert FINDING_TITLES.keys() - expected == {"backlog_growing"}  # It never leads: its cause does.


def status(bottleneck, finding, **subject):
    findings = [{"id": finding, "severity": "warning", "subject": subject}]
    return {"status": "warning", "bottleneck": bottleneck, "findings": findings}


def test_a_verdict_is_right_only_with_its_subject_and_bottleneck():
    expect = INCIDENTS["overload"].expect
    assert judging.is_right(status("self", "capacity_exhausted", workflow="invoice-render"), expect)
    assert not judging.is_right(status("self", "capacity_exhausted", workflow="order-intake"), expect)
    assert not judging.is_right(status("unknown", "capacity_exhausted", workflow="invoice-render"), expect)


def test_a_rising_scaling_signal_counts_as_advice_to_add_workers():
    throttled, expect = status("downstream", "downstream_throttling"), INCIDENTS["throttling"].expect
    assert judging.opposite_levers(throttled, {"desired_workers": 2, "current_workers": 2}, expect) == set()
    rising = {"desired_workers": 3, "current_workers": 2}
    assert judging.opposite_levers(throttled, rising, expect) == {"add_workers"}


@pytest.mark.generated
def test_published_table_matches_the_stored_results():
    if os.environ.get("UPDATE_EXPECTED"):
        score_table.publish(score_table.load())
    assert score_table.table(score_table.load()) in score_table.PAGE.read_text()
