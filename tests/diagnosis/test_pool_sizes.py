"""Processes whose pools differ. The limit is 97 connections, of which 10 are kept free."""

import pytest

from n8n_vitals.model.deployment import Figure
from n8n_vitals.model.readings.connections import Probe, ProbesReading
from n8n_vitals.model.readings.queue import FleetReading, WorkerClient
from tests.diagnosis.test_connections import late_starts
from tests.diagnosis.watch import Watch, loud, n8n_client, queue, sessions


def readings(mains, webhooks, workers, *, named=False):
    """What each process holds. `named` workers have the same address for Redis as for PostgreSQL."""
    clients = [n8n_client(at, sessions=held) for at, held in enumerate([*mains, *webhooks, *workers], 1)]
    known = tuple(WorkerClient(client.client_address) for client in clients[-len(workers) :] if named)
    fleet = FleetReading(len(mains), len(webhooks), len(workers), worker_clients=known)
    return sessions(n8n=clients), fleet, queue(workers=len(workers))


def gauges(**sizes):
    roles = {name: "main" if name == "main" else None for name in sizes}
    return ProbesReading(
        tuple(Probe(f"{n}:5678", True, True, pool_max=sizes[n], role=roles[n]) for n in sizes)
    )


def by_role(report):
    return [report.budget.pool_sizes[role].value for role, count in report.budget.processes.items() if count]


@pytest.mark.parametrize(
    ("held", "named", "sizes", "room"),
    [
        (([20], [], [2, 2]), False, [20, 2], 33),
        (([2], [], [10, 10]), False, [2, 10], 8),
        (([20], [], [5, 5, 5]), False, [20, 5], 13),
        (([10], [10], [2, 2, 2]), False, [10, 10, 2], 33),
        (([10], [10, 10], [2, 2]), True, [10, 10, 2], 28),
        (([20], [], [2]), True, [20, 2], 33),
        (([2], [], [20]), True, [2, 20], 4),
        (([2], [], [2, 2, 20]), True, [2, 2], 33),
    ],
)
def test_each_process_has_its_own_pool(held, named, sizes, room):
    report = Watch().see(*readings(*held, named=named), seconds=25)
    assert (by_role(report), report.budget.workers_that_fit, loud(report)) == (sizes, room, [])
    assert [pool.size.value for pool in report.pools] == [size for role in held for size in role]
    assert report.budget.needed == sum(map(sum, held)) + 10


def test_a_large_pool_that_may_be_the_only_workers_is_taken_for_it():
    assert Watch().see(*readings([20], [], [2])).budget.workers_that_fit == 4


def test_a_pool_that_has_shrunk_again_is_remembered():
    watch = Watch()
    watch.see(*readings([20], [], [2, 2]))
    report = watch.see(*readings([3], [], [1, 1]), seconds=60)
    assert [(pool.sessions, pool.size.value) for pool in report.pools] == [(3, 20), (1, 2), (1, 2)]
    assert report.budget.workers_that_fit == 33


@pytest.mark.parametrize(
    ("reported", "held", "worker"),
    [
        ({"main": 20, "a": 2, "b": 2}, ([1], [], [1, 1]), Figure(2, "observed")),
        ({"main": 20}, ([20], [], [2, 2]), Figure(2, "assumed")),
        ({"main": 20}, ([20], [], [2]), Figure(2, "assumed")),
        ({"main": 20}, ([1], [], [1, 1]), Figure(20, "assumed")),
    ],
)
def test_a_gauge_is_about_its_own_process(reported, held, worker):
    report = Watch(sources=("redis", "postgres", "n8n")).see(*readings(*held), gauges(**reported))
    assert [report.budget.pool_sizes[role] for role in ("main", "worker")] == [Figure(20, "observed"), worker]


def test_idle_workers_do_not_make_up_for_a_main_that_holds_more_than_it_was_said_to():
    report = Watch(pool_size=Figure(2, "configured")).see(*readings([20], [], [1, 1]))
    assert (report.budget.beyond_pools, report.budget.workers_that_fit) == (18, 33)


def test_equal_shares_of_one_address_are_not_called_observed():
    report = Watch().see(sessions(n8n=[n8n_client(1, sessions=24)]))
    assert report.budget.pool_sizes["worker"] == Figure(8, "assumed")


@pytest.mark.parametrize(
    "told", [{}, {"pool_size": Figure(2, "configured")}, {"pool_size_by_role": {"main": 20}}]
)
def test_an_exhausted_pool_is_advised_to_grow_from_its_own_size(told):
    main = n8n_client(1, sessions=20, idle_seconds=(0.03,) * 9, turnaround_seconds=(0.04,) * 4)
    watch = Watch(**told).always(sessions(n8n=[main, n8n_client(2), n8n_client(3)]))
    late_starts(watch, 0.02)
    [finding] = late_starts(watch, 5).findings
    assert "10.0.0.1 uses all 20 connections of its pool" in finding.summary
    assert finding.commands == ("DB_POSTGRESDB_POOL_SIZE=29",)
