"""The kinds of case, and their shares of the seeds."""

from collections.abc import Callable
from functools import partial
from random import Random
from typing import NamedTuple

from tests.simulation.deployments import SLOWEST_PACE
from tests.simulation.draws import errors, load, services
from tests.simulation.incidents.capacity import no_workers


class Kind(NamedTuple):
    share: int
    """In how many seeds of 100."""
    draw: Callable | None
    slowest_pace: float = SLOWEST_PACE
    least_busy_slots: float = 0.0
    scaled: bool = False
    """Its slots may be short, so an autoscaler has something to decide."""
    fleet_is_free: bool = True
    """False where the fault lies in particular workers, so that a restart or a change would cure it."""


def _short(share, draw, slowest_pace=1 / 600, least_busy_slots=0.5):
    return Kind(share, draw, slowest_pace, least_busy_slots, scaled=True)


KINDS = {
    "overload": _short(5, load.overload),
    "overload-gradual": _short(3, load.gradual_overload),
    "overload-to-limit": _short(4, services.overload_to_limit),
    "lost-workers": _short(4, load.lost_workers, 1 / 60, 8),
    "no-workers": Kind(1, lambda draw: no_workers(draw.system, draw.at), fleet_is_free=False),
    "limit-anywhere": _short(6, services.limit_anywhere, least_busy_slots=0.3),
    "limit-in-band": _short(5, services.limit_in_band, least_busy_slots=0.3),
    "limit-appears": _short(3, services.limit_appears),
    "slow-under-load": _short(3, services.overloaded_service, least_busy_slots=0.3),
    "slow": Kind(4, services.slow, scaled=True),
    "slow-4x": Kind(5, services.slow_4x, scaled=True),
    "slow-mild": _short(4, services.mildly_slow),
    "slow-gradual": _short(3, services.gradually_slow),
    "slow-then-timeout": _short(2, services.slow_then_timeout),
    "code-waits": _short(3, services.waiting_code),
    "hung": Kind(2, services.hung, scaled=True),
    "cpu-bound": _short(2, load.cpu_bound, 0.2, 0),
    "new-cpu-bound": _short(2, load.new_cpu_bound, least_busy_slots=0),
    "runaway": _short(2, partial(load.runaway, url_readable=True), least_busy_slots=0),
    "runaway-hidden": _short(2, partial(load.runaway, url_readable=False), least_busy_slots=0),
    "overload-and-429": _short(2, load.overload_and_429),
    "overload-and-broken": _short(1, load.overload_and_broken),
    "overload-and-slow": _short(2, load.overload_and_slow),
    "slow-and-failing": _short(1, services.slow_and_failing),
    "failing": Kind(4, errors.failing),
    "failing-partly": Kind(3, errors.failing_partly),
    "throttled": Kind(3, errors.throttled),
    "quota": Kind(1, errors.quota),
    "credentials": Kind(2, errors.credentials),
    "broken-workflow": Kind(2, errors.broken_workflow),
    "broken-partly": Kind(2, errors.broken_partly),
    "stray-worker": Kind(1, errors.stray_worker, fleet_is_free=False),
    "pool": Kind(1, partial(errors.slow_database, everywhere=False), 2.0),
    "slow-database": Kind(1, partial(errors.slow_database, everywhere=True), 2.0, fleet_is_free=False),
    "healthy-week": Kind(3, None),
    "healthy-night": Kind(6, None),
}

_MIX = [name for name, kind in KINDS.items() for _ in range(kind.share)]
Random(0).shuffle(_MIX)


def kind_of(seed):
    """Every 100 seeds hold the same mix."""
    return _MIX[seed % len(_MIX)]
