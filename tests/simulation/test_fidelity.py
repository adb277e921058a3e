"""The model against the real thing: recordings of n8n, and the collectors' caps."""

import importlib
import pkgutil

import pytest

from n8n_vitals import collectors
from n8n_vitals.diagnosis import Analyst
from n8n_vitals.model.readings.executions import BackfillReading, ExecutionsReading, PayloadsReading
from tests.simulation import caps, recorded
from tests.simulation.case import Case
from tests.simulation.playing import play
from tests.simulation.reports import loud, replay, reports_of
from tests.simulation.scenarios import calling
from tests.simulation.system import System

BUSY_HOST = pytest.mark.xfail(reason="The real workers shared their cores, which the model's never do")


@pytest.fixture(
    scope="module",
    params=[pytest.param(name, marks=[BUSY_HOST] * ("busy-host" in name)) for name in recorded.FAULTS],
)
def both(request):
    real = recorded.load(request.param)
    case = recorded.rebuilt(real, recorded.FAULTS[request.param])
    return real, case, play(case)


@pytest.mark.parametrize(("figure", "slack"), [("waiting", 8), ("oldest_wait_seconds", 2.0)])
def test_depth_and_age_follow_the_recording(both, figure, slack):
    real, _, played = both
    for true, modelled in zip(real.rounds, played.rounds, strict=True):
        if (expected := getattr(true, figure)) is not None:
            assert abs(getattr(modelled, figure) - expected) <= slack + 0.15 * expected


@pytest.mark.long
def test_the_same_cause_is_named_at_about_the_same_time(both):
    real, case, played = both

    def named_at(ticks):
        cause = real.facts["expect"]["finding"]
        leading = {round_.at: [finding.id for finding in loud(report)[:1]] for round_, report in ticks}
        assert leading[max(leading)] == [cause]
        return min(at for at, ids in leading.items() if ids == [cause])

    really = named_at(replay(Analyst(real.deployment), real.rounds))
    assert named_at(reports_of(case, played)) == pytest.approx(really, abs=16)


def test_the_caps_are_the_collectors_own():
    names = [module.name for module in pkgutil.walk_packages(collectors.__path__, "n8n_vitals.collectors.")]
    modules = [vars(importlib.import_module(name)) for name in names]
    for name, value in vars(caps).items():
        if name.isupper():
            assert value in [module[name] for module in modules if name in module], name


def readings_of(system, kind):
    rounds = play(Case("readings", system, warm_up_seconds=0, after_seconds=15)).rounds
    return [s.reading for round_ in rounds for s in round_.samples if isinstance(s.reading, kind)]


def test_traces_are_capped_and_shared_out_among_workflows():
    system = System((calling("busy", 40, 0.1), calling("quiet", 2, 0.1)))
    for reading in readings_of(system, PayloadsReading)[1:]:
        workflows = [trace.execution.workflow_id for trace in reading.traces]
        assert len(workflows) == caps.MAX_TRACES
        assert workflows.count("quiet") >= 4


@pytest.mark.parametrize(("n8n_major", "rows_show"), [(1, False), (2, True)])
def test_an_unsaved_success_is_counted_but_leaves_no_trace(n8n_major, rows_show):
    system = System((calling("unsaved", 5, 0.1, saves_successes=False),), n8n_major=n8n_major)
    last = readings_of(system, ExecutionsReading)[-1]
    assert last.tallies[0].succeeded > 0
    assert bool(last.finished) == bool(last.tallies[0].run_buckets) == rows_show
    assert not any(reading.traces for reading in readings_of(system, PayloadsReading))
    [[past]] = [reading.workflows for reading in readings_of(system, BackfillReading)]
    assert past.succeeded and not past.traces and not past.recent_starts_at
