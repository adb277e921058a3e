"""A run that is cut short must still give a true table, and the next must go on from there."""

import json
import shutil
import time
from contextlib import nullcontext
from queue import Queue
from types import SimpleNamespace

import pytest

from lab import install, results, score_table, scorecard
from lab.incidents import INCIDENTS, scored_on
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


class Checkout:
    """A repository of its own, whose scorecard plays its cells in this process and without n8n."""

    def __init__(self, root):
        self.root = root
        self.answers = {}
        """By incident: how its result differs from one on target, or what playing it raises."""
        self.played = []
        results.git("init", "--quiet")
        self.commit("exporter/a.py", "dashboard/a.py", "cli/a.py", "lab/a.py", "lab/scorecard.json")

    def edit(self, *paths):
        for path in paths:
            (self.root / path).parent.mkdir(exist_ok=True)
            with (self.root / path).open("a") as file:
                file.write("#\n")

    def commit(self, *paths):
        self.edit(*paths)
        results.git("add", *paths)
        author = ("-c", "user.name=Lab", "-c", "user.email=lab@lab.localhost", "-c", "commit.gpgsign=false")
        results.git(*author, "commit", "--quiet", "--message", "Edit")

    def run(self, *arguments):
        """The incidents that were played."""
        self.played = []
        with pytest.raises(SystemExit) as exit_:
            scorecard.main(["--n8n", N8N_VERSIONS[0], "--only", "slow", "lock", *arguments])
        self.exit_code = exit_.value.code
        return self.played

    def play(self, lab, name, options):
        self.played.append(name)
        if isinstance(answer := self.answers.get(name, {}), BaseException):
            raise answer
        return ON_TARGET | {"seed": options.seed, "revision": options.revision} | answer

    def cells(self, wanted, options):
        for version, name in wanted:
            names, done = Queue(), Queue()
            names.put(name)
            scorecard._work({version: names}, done, options)
            yield from done.queue


@pytest.fixture
def checkout(tmp_path, monkeypatch, page):
    for name in ("GIT_DIR", "GIT_INDEX_FILE", "GIT_WORK_TREE"):  # A hook would point Git at the real one.
        monkeypatch.delenv(name, raising=False)
    (tmp_path / "repository").mkdir()
    monkeypatch.setattr(install, "ROOT", tmp_path / "repository")
    monkeypatch.setattr(results, "FOLDER", tmp_path / "results")
    checkout = Checkout(install.ROOT)
    monkeypatch.setattr(scorecard, "machine", nullcontext)
    monkeypatch.setattr(scorecard, "Lab", lambda *_, **__: nullcontext(SimpleNamespace()))
    monkeypatch.setattr(scorecard, "play", checkout.play)
    monkeypatch.setattr(scorecard, "_cells", checkout.cells)
    return checkout


def test_a_partial_run_replaces_the_whole_table_and_says_what_it_lacks(page):
    late = ON_TARGET | {"seconds": 65.0, "cpu_percent": 97}
    score_table.publish({N8N_VERSIONS[0]: {"slow": ON_TARGET, "failing": late}})
    possible = [len(scored_on(version)) for version in N8N_VERSIONS]
    text, total = page.read_text(), possible[0]
    assert "Results of commit `abc1234`, with up to 3 labs side by side on 2 cores." in text
    assert f"1 on target, 1 missed and {total - 2} not run, of {total} incidents. Missed: `failing`" in text
    assert text.count("| not run") == sum(possible) - 2
    assert "65 s; **miss:** late; the machine was 97% busy" in text


def test_an_interrupted_run_loses_only_the_running_cell(checkout):
    checkout.answers = {"lock": KeyboardInterrupt()}
    with pytest.raises(KeyboardInterrupt):
        checkout.run()
    checkout.answers = {}
    assert checkout.run() == ["lock"]
    assert (checkout.run(), checkout.exit_code) == ([], False)


def test_a_miss_gets_no_second_try(checkout):
    checkout.answers = {"slow": {"seconds": None}}
    checkout.run()
    checkout.answers = {}
    assert (checkout.run(), checkout.exit_code) == ([], True)


def test_another_clone_goes_on_from_the_published_results_of_the_same_product(checkout):
    checkout.answers = {"slow": {"seconds": None}}
    checkout.run("--only", "slow", "--publish")
    shutil.rmtree(results.FOLDER)
    checkout.answers = {}
    assert (checkout.run(), checkout.exit_code) == (["lock"], True)
    assert checkout.run("--seed", "2") == ["slow", "lock"]
    checkout.commit("exporter/a.py")
    assert checkout.run() == ["slow", "lock"]


def test_a_whole_run_plays_every_incident_and_on_1x_those_that_differ(checkout):
    checkout.answers = {name: {"watched_seconds": 600} for name in INCIDENTS}
    with pytest.raises(SystemExit):
        scorecard.main([])
    assert set(checkout.played) == set(INCIDENTS)
    twice = {name for name in INCIDENTS if checkout.played.count(name) == 2}
    assert {"hung", "worker-killed"} <= twice
    assert not {"slow", "timed-out-holding"} & twice


def test_a_result_is_never_overwritten(tmp_path):
    kept = results.Results(tmp_path, seed=1)
    kept.keep(N8N_VERSIONS[0], "slow", ON_TARGET | {"seconds": None})
    kept.keep(N8N_VERSIONS[0], "slow", ON_TARGET)
    assert kept.get(N8N_VERSIONS[0], "slow")["seconds"] is None
    assert len(list(tmp_path.iterdir())) == 1


def test_a_cell_that_the_lab_could_not_play_is_played_again(checkout):
    checkout.answers = {"slow": TimeoutError("n8n did not start")}
    assert (checkout.run(), checkout.exit_code) == (["slow", "lock"], True)
    checkout.answers = {}
    assert (checkout.run(), checkout.exit_code) == (["slow"], False)


def test_results_outlast_a_commit_of_docs_or_tests(checkout):
    checkout.run()
    checkout.commit("docs/page.md", "tests/test_a.py")
    assert checkout.run() == []


@pytest.mark.parametrize("folder", results.PRODUCT)
def test_another_product_has_its_own_results(checkout, folder):
    checkout.run()
    checkout.commit(f"{folder}/a.py")
    assert checkout.run() == ["slow", "lock"]
    assert checkout.run("--revision", "HEAD~") == []


@pytest.mark.parametrize("other", [("--seed", "2"), ("--n8n", N8N_VERSIONS[1])])
def test_another_seed_or_version_has_its_own_results(checkout, other):
    checkout.run()
    assert (checkout.run(*other), checkout.run(*other)) == (["slow", "lock"], [])


@pytest.mark.parametrize("path", ["exporter/a.py", "cli/new.py", "lab/a.py"])
def test_an_edited_working_tree_neither_uses_nor_keeps_results(checkout, path):
    checkout.run("--only", "slow")
    checkout.edit(path)
    assert checkout.run() == ["slow", "lock"]
    assert len(list(results.FOLDER.glob("*/*"))) == 1


def test_a_named_revision_keeps_results_while_the_product_is_edited(checkout):
    checkout.edit("exporter/a.py", "lab/scorecard.json")
    assert (checkout.run("--revision", "HEAD"), checkout.run("--revision", "HEAD")) == (["slow", "lock"], [])


@pytest.mark.parametrize("method", [("--no-cure",), ("--at-least", "200")])
def test_a_run_by_another_method_keeps_nothing_and_cannot_be_published(checkout, method):
    checkout.run(*method)
    assert (checkout.run(*method, "--publish"), checkout.exit_code) == ([], 2)
    assert checkout.run() == ["slow", "lock"]


def test_the_table_has_all_that_is_kept_for_the_product_and_nothing_else(checkout, page):
    checkout.run("--only", "hung")
    checkout.commit("exporter/a.py")
    checkout.run("--only", "failing")
    checkout.commit("docs/page.md")
    checkout.answers = {"lock": TimeoutError("n8n did not start")}
    checkout.run("--publish")
    assert json.loads(score_table.RESULTS.read_text())[N8N_VERSIONS[0]].keys() == {"failing", "slow"}
    assert "which hold the same n8n-vitals" in page.read_text()
    assert "2 on target, 0 missed" in page.read_text()


def test_with_no_result_the_table_stays_as_it_is(checkout, page):
    before = page.read_text()
    assert checkout.run("--publish", "--minutes", "0") == []
    assert page.read_text() == before


def test_results_of_an_earlier_product_cannot_be_published(checkout):
    checkout.commit("exporter/a.py")
    assert (checkout.run("--publish", "--revision", "HEAD~"), checkout.exit_code) == ([], 2)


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
