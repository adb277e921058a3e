"""Old history, after incidents, edits and restarts: every answer is held against the simulator's truth."""

import math

import pytest

from n8n_vitals.history import thinning
from n8n_vitals.history.run_log import failures
from n8n_vitals.outputs.status import iso
from tests.simulation.fortnight import KEPT_DAYS, Fortnight
from tests.simulation.system import DAY, HOUR

pytest.register_assert_rewrite("tests.simulation.fortnight_checks")
from tests.simulation import fortnight_checks as checks  # noqa: E402


def _moment(world):
    """The present, a moment around an episode, or any that was watched."""
    random, now = world.random, world.now()
    oldest = max(world.first_start, now - KEPT_DAYS * DAY + HOUR)
    near = [it.start + random.uniform(0, 2 * (it.end - it.start) + 600) for it in world.episodes]
    for at in (random.choice((now, random.choice(near), random.choice(near))), random.uniform(oldest, now)):
        if at >= oldest and any(since + 120 <= at <= until for since, until in world.watched):
            return math.floor(at)
    return now


def _problems(world, check, *question):
    try:
        check(world, *question)
    except (AssertionError, LookupError, TypeError, ValueError, AttributeError) as error:
        line = error.__traceback__.tb_next.tb_lineno
        asked = question and f"at {iso(question[0])} over {question[1]} s"
        yield f"{check.__name__}, line {line}: {asked}, asked at {iso(world.now())}: {error!r:.300}"


@pytest.mark.long
@pytest.mark.parametrize(
    ("seed", "days", "visits", "failure_rows"),
    [
        (1, 1.4, 20, 150),
        pytest.param(2, 15, 250, 30_000, marks=pytest.mark.full),
        pytest.param(3, 15, 250, 600, marks=pytest.mark.full),
    ],
)
def test_every_answer_is_true_at_any_moment_and_over_any_range(
    seed, days, visits, failure_rows, tmp_path, monkeypatch
):
    """With a tick a minute, smaller caps stand for the busier deployment that would reach the real ones."""
    monkeypatch.setattr(failures, "MAX_ROWS", failure_rows)
    monkeypatch.setattr(thinning, "MAX_RUN_ROWS", 4000)
    world, problems, backlogs = Fortnight(seed, days, tmp_path), [], 0
    # Most visits come late, when the first days have been thinned.
    due = sorted(world.end - 120 - days * DAY * world.random.random() ** 4 for _ in range(visits))
    for _ in world.play():
        while due and due[0] <= world.now() and world.is_caught_up:
            del due[0]
            at = _moment(world)
            seconds = world.random.choice((900, 3600, 86400, 7 * 86400, world.random.randrange(60, 200_000)))
            problems += [it for check in checks.CHECKS for it in _problems(world, check, at, seconds)]
        if [it.waiting > 200 for it in world.sightings[-7:]] == [False] + [True] * 6:
            problems += _problems(world, checks.backlog)
            backlogs += 1

    assert not problems, "\n".join([f"{len(problems)} answers were wrong", *problems])
    assert backlogs
    assert not due
    assert len({it.kind for it in world.episodes}) == 7
