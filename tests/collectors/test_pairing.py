"""The Redis of one n8n with the database of another is a set-up problem, and a true pair never is."""

import pytest

from lab.install import DEFAULT_N8N
from tests.collectors.staging import allow, grant

pytestmark = [pytest.mark.servers, pytest.mark.parametrize("n8n_version", [DEFAULT_N8N])]


@pytest.fixture
def rounds(database, bull, redis_server, watch):
    """Samples both sources after each call of `step`, and gives what was last said against the queue."""
    both = watch(grant(database.postgres) | allow(redis_server))
    database.add("w", "success", 5, ago=3600)
    bull.listen("worker"), bull.add(), bull.finish(bull.take())

    def run(step, count=7):
        for _ in range(count):
            samples = both.samples("redis")
            reading = both.executions()
            step()
        if failure := samples["queue"].failure:
            assert samples["fleet"].failure == failure and reading.jobs_without_row == ()
        return failure and failure.message

    return run


def add_job(bull, execution_id, workflow="w"):
    bull.add(data={"executionId": str(execution_id), "workflowId": workflow})


def test_jobs_with_no_rows_name_both_settings_until_one_has_its_row(rounds, database, bull):
    for execution_id in (901, 902, 903):
        add_job(bull, execution_id)

    message = rounds(lambda: database.add("w", "success"))
    assert (
        "none of the jobs" in message
        and "QUEUE_BULL_REDIS_HOST" in message
        and "VITALS_POSTGRES_URL" in message
    )

    add_job(bull, *database.add("w", "new"))
    assert rounds(lambda: None, 2) is None


def test_short_jobs_of_workflows_that_do_not_run_in_a_busy_database(rounds, database, bull):
    ids, taken = iter(range(900, 999)), []

    def step():
        database.add("w", "success"), database.count("w", "production_success", 1)
        for job in taken:
            bull.finish(job)
        add_job(bull, next(ids), "theirs")
        taken[:] = [bull.take()]

    assert "none of the jobs" in rounds(step)


def test_jobs_too_short_to_see_beside_a_still_database(rounds, bull):
    assert "no execution is created" in rounds(lambda: (bull.add(), bull.finish(bull.take())))


def test_a_busy_database_beside_a_still_queue(rounds, database):
    assert "no job passes through" in rounds(lambda: database.add("w", "success"))


@pytest.mark.parametrize("case", ["idle", "short", "rows deleted at once", "outside the queue", "two strays"])
def test_a_true_pair_is_never_doubted(rounds, database, bull, case):
    taken = []

    def rows_deleted_at_once():
        for job in taken:
            bull.finish(job)
        (execution_id,) = database.add("w", "success")
        database.execute("DELETE FROM execution_entity WHERE id = %s", [execution_id])
        database.count("w", "production_success", 1)
        add_job(bull, execution_id)
        taken[:] = [bull.take()]

    if case == "two strays":
        add_job(bull, 901), add_job(bull, 902)
    steps = {
        "short": lambda: (database.add("w", "success"), bull.add(), bull.finish(bull.take())),
        "rows deleted at once": rows_deleted_at_once,
        "outside the queue": lambda: (
            database.add("w", "success", mode="manual"),
            database.add("w", "error"),
        ),
    }
    assert rounds(steps.get(case, lambda: None)) is None
