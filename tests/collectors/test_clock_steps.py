"""Ages and counts while the database's clock, n8n's or ours jumps."""

import pytest

from n8n_vitals.collectors import build_collectors
from n8n_vitals.collectors.tables.base import Tables
from tests.clocks import Clocks
from tests.collectors.staging import on_both_databases
from tests.collectors.test_executions_collector import outcomes, timed_runs
from tests.runtime.builders import DAY, HOUR

pytestmark = [pytest.mark.servers, pytest.mark.parametrize("n8n_version", ["1.123.81"])]


class Deployment:
    """Three clocks, each off by some seconds. The database's is moved in the text of our queries."""

    def __init__(self, database, monkeypatch):
        self.database, self.clocks = database, Clocks(monkeypatch)
        self.server = self.n8n = 0.0
        fragment, is_sqlite = Tables.fragment, hasattr(database, "path")

        def shifted(tables, name, **values):
            text, seconds = fragment(tables, name, **values), self.clocks.passed + self.server
            moved = {
                "'now'": f"datetime('now', '{seconds} seconds', 'subsec')",
                "unixepoch()": f"(unixepoch() + {seconds})",
                "clock_timestamp()": f"(clock_timestamp() + interval '{seconds} s')",
                "now()": f"(now() + interval '{seconds} s')",
            }
            for old, new in list(moved.items())[:2] if is_sqlite else list(moved.items())[2:]:
                text = type(text)(text.replace(old, new))
            return text

        monkeypatch.setattr(Tables, "fragment", shifted)
        # Rows for SQLite are stamped by this process, and those for PostgreSQL by the server.
        self._stamped_ahead = lambda: self.clocks.passed + self.clocks.wrong_by if is_sqlite else 0

    def set(self, seconds, which):
        self.clocks.wrong_by, self.server, self.n8n = (
            seconds * (name in which) for name in ("ours", "server", "n8n")
        )

    def add(self, status, count=1, ago=0.0, **more):
        ago += self._stamped_ahead() - self.clocks.passed - self.n8n
        return self.database.add("w", status, count, ago=ago, **more)

    def run(self, watching, readings, every=20):
        """Two runs end before each reading."""
        found = []
        for _ in range(readings):
            self.clocks.passed += every
            self.add("success", 2)
            found.append(watching.executions())
        assert [(outcomes(it), timed_runs(it), it.ids_lost) for it in found] == [
            ({"w": (2, 0)}, 2, 0)
        ] * readings
        return found


@pytest.fixture
def deployment(database, monkeypatch):
    return Deployment(database, monkeypatch)


@pytest.mark.parametrize("which", ["ours server n8n", "ours server", "server"])
@on_both_databases
def test_a_short_jump_makes_no_run_look_hung_and_counts_none_twice(deployment, watching, which):
    deployment.add("success", 2000, ago=100), deployment.add("running")
    watching.executions()
    for seconds in (30 * DAY, 0, -3 * HOUR, 0, 3 * HOUR, 0):
        deployment.set(seconds, which)
        for reading in deployment.run(watching, 2, every=5):
            assert reading.open[0].age_seconds == pytest.approx(deployment.clocks.passed, abs=45)
    deployment.run(watching, 8, every=HOUR / 2)


@pytest.mark.parametrize("seconds", [3 * HOUR, -3 * HOUR])
@pytest.mark.parametrize("which", ["ours server n8n", "server"])
@on_both_databases
def test_a_step_that_stays_counts_each_run_once_also_when_its_time_comes_again(
    deployment, watching, which, seconds
):
    deployment.add("success", 2000, every=5)
    watching.executions()
    deployment.set(seconds, which)
    deployment.run(watching, 6)
    deployment.add("running", ago=10)
    assert deployment.run(watching, 1)[0].open[0].age_seconds == pytest.approx(30, abs=25)
    deployment.run(watching, 8, every=HOUR / 2)


@pytest.mark.parametrize("seconds", [3 * HOUR, -30 * DAY])
@on_both_databases
def test_a_server_clock_that_is_wrong_from_the_start_is_learned_and_later_unlearned(
    deployment, watching, seconds
):
    deployment.set(seconds, "ours server")
    deployment.add("success", 2000, every=5), deployment.add("running")
    watching.executions()
    for _ in range(2):
        *_, reading = deployment.run(watching, 6)
        assert reading.open[0].age_seconds == pytest.approx(deployment.clocks.passed, abs=45)
        deployment.set(0, "")


@on_both_databases
def test_a_run_during_which_the_clock_jumps_did_not_take_a_month(deployment, database, watching):
    ids = deployment.add("running", ago=3)
    watching.executions()
    database.set(ids, """status = 'success', "stoppedAt" = now() + interval '30 days'""")
    assert 3 <= watching.executions().tallies[0].run_sum_seconds < 60


def test_stored_runs_are_not_counted_again_by_a_clock_that_is_hours_ahead(deployment, watching):
    deployment.add("success", 5, ago=600)
    counted = [(deployment.clocks.true() - DAY, deployment.clocks.true())]
    deployment.set(3 * HOUR, "ours")
    collectors = build_collectors(watching.settings, counted)
    samples = {sample.collector: sample for sample in collectors.runners[1].run()}
    collectors.close()
    assert samples["stored_runs"].reading.stretch is None
    assert "clock of n8n-vitals is ahead of n8n's" in samples["executions"].gaps[0].message
