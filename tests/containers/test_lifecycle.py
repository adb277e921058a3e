"""After `init`, n8n-vitals goes on watching through all that people do to their containers.

The tests of one project share it, and each leaves it well.
"""

from contextlib import suppress
from urllib.parse import quote

import pytest

from lab.containers.project import fetch
from tests.containers.watching import ORDERS, after_init

pytestmark = [pytest.mark.n8n, pytest.mark.full]

BOTH_FILES = ("-f", "compose.yml", "-f", "compose.n8n-vitals.yml")


def address(project, service):
    (network,) = project.container(service)["NetworkSettings"]["Networks"].values()
    return network["IPAddress"]


def recreate(project, addresses):
    """Gives these services new containers, at other addresses than they had."""
    project.compose("stop", *addresses)
    project.compose("rm", "--force", *addresses)
    bystanders = len(project.containers("bystander")) + len(addresses)
    project.compose("up", "--detach", "--scale", f"bystander={bystanders}", "bystander")
    project.compose("up", "--detach", "--no-deps", *addresses)
    assert not any(address(project, service) == old for service, old in addresses.items())


def remove_bystanders(project):
    project.compose("rm", "--stop", "--force", "bystander")


@pytest.fixture(scope="class")
def watched(engine, tmp_path_factory, request):
    with after_init(engine, request.cls.project, tmp_path_factory.mktemp("project")) as watched:
        watched.assert_it_is_watching()
        # These tests do restart n8n every few minutes. That silence must hide none of their outages.
        silence = {"finding": "process_restarting", "reason": "Maintenance", "duration": "4h"}
        assert fetch(f"{watched.vitals}/api/v1/silences", watched.password, silence), watched.project.logs()
        yield watched


@pytest.fixture
def undisturbed(watched):
    """For what n8n-vitals must get through without a restart of its own."""
    before = watched.project.container("n8n-vitals")["State"]["StartedAt"]
    yield watched
    assert watched.project.container("n8n-vitals")["State"]["StartedAt"] == before


class EveryProject:
    def test_a_restart_of_n8n(self, undisturbed):
        before = sum(undisturbed.series("process_restarts_total", role="main"))
        undisturbed.project.compose("restart", "--no-deps", "n8n")

        undisturbed.assert_it_is_watching()
        assert undisturbed.series("process_restarts_total", role="main") == [before + 1]

    def test_a_stopped_n8n_is_named_and_found_again_at_a_new_address(self, undisturbed):
        before = address(undisturbed.project, "n8n")
        undisturbed.project.compose("stop", "n8n")
        finding = undisturbed.finding("main_down")
        assert finding["severity"] == "critical" and finding["title"] in undisturbed.page("/")

        recreate(undisturbed.project, {"n8n": before})

        undisturbed.assert_it_is_watching()

    def test_down_and_up_without_the_new_file(self, undisturbed):
        """Compose leaves n8n-vitals running, as an orphan, and with it the network."""
        remove_bystanders(undisturbed.project)
        # Whether a network that is still in use fails the command depends on the engine.
        with suppress(RuntimeError):
            undisturbed.project.compose("down")
        assert len(undisturbed.project.containers()) == 1
        undisturbed.until(lambda: undisturbed.status()["status"] == "critical", "the status critical")

        undisturbed.project.compose("up", "--detach")

        undisturbed.assert_it_is_watching()

    def test_down_and_up_with_the_new_file_keeps_history_and_silences(self, watched):
        sampled_at = watched.status()["sampled_at"]
        remove_bystanders(watched.project)
        watched.project.compose(*BOTH_FILES, "down")
        assert watched.project.containers() == []

        watched.project.compose(*BOTH_FILES, "up", "--detach")

        watched.assert_it_is_watching()
        assert "Maintenance" in watched.get("/api/v1/silences")
        assert fetch(f"{watched.vitals}/?at={quote(sampled_at)}", watched.password)


class TestOnSqlite(EveryProject):
    project = "sqlite"

    def test_it_starts_while_n8n_is_down_and_does_not_keep_n8n_from_its_file(self, watched):
        """A stopped n8n leaves no WAL, and none can be made on a read-only mount."""
        remove_bystanders(watched.project)
        watched.project.compose(*BOTH_FILES, "stop", "n8n", "n8n-vitals")
        assert [found["State"]["ExitCode"] for found in watched.project.containers()] == [0, 0]
        watched.project.compose(*BOTH_FILES, "start", "n8n-vitals")
        watched.finding("main_down")

        watched.project.compose("start", "n8n")

        watched.assert_it_is_watching()


class TestInQueueMode(EveryProject):
    project = "queue"

    def test_scaled_workers_are_counted_and_each_is_asked(self, undisturbed):
        def fleet():
            (queue,) = undisturbed.status()["queues"]
            return queue["workers"], queue["slots"], undisturbed.series("process_ready")

        for workers in (3, 1):
            undisturbed.project.compose(
                "up", "--detach", "--no-deps", "--no-recreate", "--scale", f"worker={workers}", "worker"
            )

            expected = (workers, 5 * workers, [1] * (1 + workers))
            undisturbed.until(lambda expected=expected: fleet() == expected, f"{workers} ready workers")
            undisturbed.assert_it_is_watching()

    def test_stopped_workers_are_named_and_their_backlog_drains(self, undisturbed):
        undisturbed.project.compose("stop", "worker")
        for _ in range(5):
            undisturbed.call(ORDERS, stock="plenty")

        finding = undisturbed.finding("no_workers")
        undisturbed.until(lambda: undisturbed.status()["queues"][0]["waiting"] == 5, "five waiting jobs")
        assert undisturbed.status()["bottleneck"] == "no_consumer"
        assert finding["title"] in undisturbed.page("/")

        expected = undisturbed.runs(ORDERS, "success") + 5
        undisturbed.project.compose("start", "worker")
        undisturbed.until(lambda: undisturbed.runs(ORDERS, "success") == expected, "the five runs")
        undisturbed.assert_it_is_watching()

    def test_postgres_and_redis_are_found_again_at_new_addresses(self, undisturbed):
        project = undisturbed.project
        project.compose("stop", "n8n", "worker")

        recreate(project, {service: address(project, service) for service in ("postgres", "redis")})
        project.compose("up", "--detach")

        undisturbed.assert_it_is_watching()
