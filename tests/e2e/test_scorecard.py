"""A run that is cut short must still give a true table."""

import time
from queue import Queue

import pytest

from lab import score_table, scorecard
from lab.incidents import INCIDENTS
from lab.install import N8N_VERSIONS

RUN = {"seed": 1, "revision": "abc1234", "labs": 3, "cores": 2}
ON_TARGET = RUN | {
    "seconds": 20.0,
    "steady": True,
    "cured_seconds": None,
    "cure_tried": False,
    "strays": [],
    "opposite_levers": [],
}


@pytest.fixture
def page(tmp_path, monkeypatch):
    page = tmp_path / "scorecard.md"
    page.write_text(score_table.PAGE.read_text())
    monkeypatch.setattr(score_table, "PAGE", page)
    monkeypatch.setattr(score_table, "RESULTS", tmp_path / "scorecard.json")
    return page


def test_a_partial_run_replaces_the_whole_table_and_says_what_it_lacks(page):
    late = ON_TARGET | {"seconds": 65.0, "cpu_percent": 97}
    score_table.publish(
        {N8N_VERSIONS[0]: {"slow": ON_TARGET, "failing": late, "lock": RUN | {"broken": True}}}
    )
    possible = [sum(incident.applies_to(v) for incident in INCIDENTS.values()) for v in N8N_VERSIONS]
    text, total = page.read_text(), possible[0]
    assert "One run of commit `abc1234`, with 3 labs side by side on 2 cores." in text
    assert f"1 on target, 2 missed and {total - 3} not run, of {total} incidents. Missed: `failing`" in text
    assert text.count("| not run") == sum(possible) - 3
    assert "65 s; **miss:** late; the machine was 97% busy" in text
    assert "**miss:** the lab could not play it" in text


def test_cells_of_several_commits_are_not_called_one_run():
    cells = {"slow": ON_TARGET, "failing": ON_TARGET | {"revision": "def5678"}}
    assert score_table.table({N8N_VERSIONS[0]: cells}).startswith("These cells are not from one run")


def test_an_incident_that_might_outlast_the_deadline_is_not_started():
    names = Queue()
    for name in ("healthy", "slow", "overload", "lock"):
        names.put(name)
    assert list(scorecard.take(names, time.time() + 200)) == ["slow", "lock"]


def test_every_finding_comes_once_before_any_comes_twice():
    order = scorecard.broadest_first()
    findings = [INCIDENTS[name].expect.finding for name in order]
    assert sorted(order) == sorted(INCIDENTS)
    assert set(findings[: len(set(findings))]) == set(findings)
