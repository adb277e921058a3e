import json
import re

import pytest
from click.testing import CliRunner
from hypothesis import given, settings
from hypothesis import strategies as st

from n8n_vitals.model import units
from n8n_vitals.planning import make_plan
from n8n_vitals.planning.load import Host, Load, LoadError, parse_load
from n8n_vitals.planning.typed import BY_HAND
from n8n_vitals_cli.plan import plan as command


def plan(**figures):
    return make_plan(parse_load({"rate": 30, "slot_seconds": 2} | figures))


def check(result, check_id):
    return next(c for c in result.checks if c.id == check_id)


def run(flags):
    return CliRunner().invoke(command, flags.split())


@pytest.mark.parametrize(
    ("rate", "slot_seconds", "concurrency", "workers"),
    [(30, 2, 10, 8), (32, 2, 10, 8), (32.1, 2, 10, 9), (0.01, 0.1, 10, 1), (2.4, 10, 10, 3)],
)
def test_workers_are_rate_times_slot_time_with_headroom(rate, slot_seconds, concurrency, workers):
    assert plan(rate=rate, slot_seconds=slot_seconds, concurrency=concurrency).workers == workers


def test_one_main_two_webhooks_and_eight_workers_with_pools_of_ten_need_120_connections():
    result = run("--rate 30 --slot-seconds 2 --webhooks 2 --pool-size 10 --connection-limit 97 --json")
    answer = json.loads(result.output)
    assert (answer["workers"], answer["connections"]) == (8, 120)
    assert (answer["fits"], answer["first_limit"], result.exit_code) == (False, "connections", 1)
    assert "up to 5 workers" in answer["checks"][0]["advice"]


def test_a_budget_that_equals_the_limit_fits():
    assert plan(webhooks=2, pool_size=10, connection_limit=120).fits


def test_behind_a_pooler_more_workers_take_no_more_connections():
    assert plan(pooler_size=20).connections == plan(pooler_size=20, rate=300).connections == 30


def test_a_host_at_its_limit_comes_first_and_more_workers_are_not_advised():
    host = {"name": "api.example.com", "seconds": 0.5, "max_concurrent": 5, "max_rate": 100}
    result = plan(hosts=[host], connection_limit=20, burst=1000)
    assert result.first_limit == "host:api.example.com"
    assert "at about 10 executions/s" in result.summary
    assert "More workers cannot help" in check(result, "host:api.example.com").advice
    assert "never empties" in check(result, "burst").arithmetic
    assert "More workers cannot" in check(result, "burst").advice


def test_a_host_that_only_a_draining_backlog_overloads_is_a_warning():
    result = plan(hosts=[{"name": "a", "max_rate": 38}])
    assert result.fits
    assert check(result, "host:a").state == "near"
    assert "catch up on a backlog" in check(result, "host:a").advice


def test_memory_names_the_concurrency_that_fits():
    memory = check(plan(payload_size="50MB", worker_memory="2GB"), "memory")
    assert (memory.state, memory.needed) == ("exceeded", 3e9)
    assert "concurrency to 6" in memory.advice


def test_the_count_limit_caps_the_disk_except_for_runs_not_yet_pruned():
    figures = {"average_rate": 1, "stored_size": "10kB", "disk_size": "1GB"}
    assert check(plan(**figures), "disk").needed == (10_000 + 8100) * 10_000
    assert check(plan(**figures, retention_count=0), "disk").needed == (336 * 3600 + 8100) * 10_000


def test_a_burst_drains_at_the_spare_rate():
    burst = check(plan(burst=6000), "burst")
    assert (burst.needed, burst.state) == (150, "exceeded")
    assert "10 min until the queue is empty" in burst.arithmetic
    assert burst.advice.startswith("10 workers")
    assert plan(burst=6000, workers=10).fits


def test_a_given_fleet_that_is_too_small_does_not_fit():
    result = plan(workers=2)
    assert (result.fits, result.first_limit, result.workers_needed) == (False, "slots", 8)


def test_a_limit_that_was_not_given_is_unchecked_rather_than_fine():
    result = plan()
    assert {c.state for c in result.checks} == {"unchecked"}
    assert "fits" not in result.summary
    assert "give --connection-limit" in run("--rate 30 --slot-seconds 2").output


def test_it_says_when_it_goes_beyond_what_was_measured():
    assert "3 times the highest rate" in plan(measured_rate=10).caveats[0]
    assert not any("test that" in caveat for caveat in plan(measured_rate=30).caveats)


@settings(derandomize=True, deadline=None, max_examples=60)
@given(
    slot_seconds=st.floats(0.05, 30),
    limit=st.integers(30, 500),
    disk=st.integers(10**8, 10**11),
    count=st.sampled_from([0, 10_000]),
    calls=st.floats(0.1, 5),
)
def test_each_limit_gives_way_at_the_rate_that_the_plan_names(slot_seconds, limit, disk, count, calls):
    figures = {
        "slot_seconds": slot_seconds,
        "connection_limit": limit,
        "redis_memory": "64MB",
        "stored_size": "5kB",
        "disk_size": disk,
        "retention_count": count,
        "hosts": [{"name": "a", "calls": calls, "seconds": 0.3, "max_concurrent": 8, "max_rate": 40}],
    }
    bounded = [c for c in plan(rate=1, **figures).checks if c.max_rate]
    assert {c.id for c in bounded} - {"connections"} == {"redis", "disk", "host:a"}
    if "connections" not in {c.id for c in bounded}:
        assert check(plan(rate=100_000, **figures), "connections").state != "exceeded"
    for c in bounded:
        assert check(plan(rate=c.max_rate * 0.99, **figures), c.id).state != "exceeded"
        assert check(plan(rate=c.max_rate * 1.01, **figures), c.id).state == "exceeded"


@pytest.mark.parametrize(
    ("typed", "expected"),
    [("2GB", 2e9), ("1.5 gb", 1.5e9), ("512Mi", 2**29), ("2GiB", 2**31), ("2g", 2e9), ("20000000", 2e7)],
)
def test_sizes_are_read_as_people_type_them(typed, expected):
    assert parse_load({"rate": 1, "slot_seconds": 1, "worker_memory": typed}).worker_memory == expected


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--rate -1", "--rate should be a number from 0.0001 to 100000."),
        ("--rate 0", "--rate should be a number from"),
        ("--rate nan", "--rate should be"),
        ("--rate 1e9", "--rate should be a number from 0.0001 to 100000."),
        ("--rate 2;5", "--rate should be a number"),
        ("--rate 5000 --slot-seconds 2000", "--rate would need 1,250,000 workers"),
        ("--concurrency 0", "--concurrency should be a whole number from 1 to 1,000."),
        ("--concurrency 2.5", "--concurrency should be a whole number"),
        ("--utilisation 80", "--utilisation needs a percent sign: write 80%."),
        ("--average-rate 9", "--average-rate should not be above"),
        ("--payload-size 1.5", "--payload-size needs a unit"),
        ("--disk-size -5GB", "--disk-size should be a size"),
        (
            "--disk-size 50",
            "--disk-size should be a size from 10 MB to 10 PB; a number without a unit counts bytes.",
        ),
        ("--max-wait-seconds 5e-324 --burst 9", "--max-wait-seconds should be a number from 0.001 to"),
        ("--retention-count 10.000", "--retention-count could mean two things: write 10000 or 10."),
        ("--rate 2,500", "--rate could mean two things: write 2500 or 2.5."),
        ("--mains 0 --average-rate 9", "--average-rate should not be above"),
        ("--payload-size 1e6", "--payload-size should be a size"),
        ("--host a,max-concurrent=3", "--host seconds is required"),
        ("--host a,limit=3", "--host limit is not a figure"),
        ("--host a --host a", "--host name is given twice"),
    ],
)
def test_a_figure_that_makes_no_sense_gets_a_message_and_no_result(flags, message):
    result = run(f"--rate 1 --slot-seconds 1 {flags}")
    assert result.exit_code == 2
    assert message in result.output
    assert "First limit" not in result.output


@pytest.mark.parametrize(
    ("value", "unit", "text"),
    [
        (9.97, "count", "10"),
        (0.00004, "count", "0.00004"),
        (0.21, "seconds", "210 ms"),
        (0.999, "seconds", "1 s"),
        (5400, "seconds", "90 min"),
        (999_900, "bytes", "1 MB"),
        (0.001, "ratio", "<1%"),
        (0.999, "ratio", ">99%"),
        (0.02, "per_second", "1.2/min"),
    ],
)
def test_rounding_never_changes_what_a_figure_means(value, unit, text):
    assert units.quantity(value, unit) == text


def test_percentages_and_grouped_digits_are_understood():
    typed = {"utilisation": "80 %", "retention_count": "1,000,000", "burst": "10 000", "rate": "10,000"}
    load = parse_load(typed | {"slot_seconds": "1.500"})
    assert (load.utilisation, load.retention_count, load.burst) == (0.8, 1_000_000, 10_000)
    assert (load.rate, load.slot_seconds) == (10_000, 1.5)


@pytest.mark.parametrize(("rate", "workers", "limited_by"), [(2, 2, None), (4, 2, "erp"), (4000, 2, "erp")])
def test_no_more_workers_are_advised_than_a_service_keeps_busy(rate, workers, limited_by):
    hosts = [{"name": "crm", "max_rate": 3.5}, {"name": "erp", "calls": 2, "max_rate": 6}]
    result = plan(rate=rate, slot_seconds=3, concurrency=6, hosts=hosts)
    assert (result.workers, result.limited_by, result.fits) == (workers, limited_by, not limited_by)
    assert check(plan(rate=rate, slot_seconds=3, concurrency=6, hosts=hosts, workers=2), "slots").advice == ""


@pytest.mark.parametrize("context", [BY_HAND, None])
@pytest.mark.parametrize("text", ["1.125", "1,125", "1.500", "0,8", "1,5", "80", "1.5", "1.125GB", "x", "-1"])
def test_whatever_a_message_says_to_write_is_accepted(text, context):
    def problem(name, typed):
        host = {"name": "a", "seconds": "1"}
        figures = {name: typed} if name in Load.model_fields else {"hosts": [host | {name: typed}]}
        try:
            parse_load({"rate": "100000", "slot_seconds": "0.001"} | figures, context)
        except LoadError as error:
            return error.problems.get(name) or error.problems.get(f"hosts.0.{name}", "")
        return ""

    for name in (Load.model_fields | Host.model_fields).keys() - {"hosts", "name"}:
        if message := problem(name, text):
            ways = re.search(r"write (.*)|from (.*) to ([^;]*)", message)
            for way in ways[1].split(" or ") if ways[1] else ways.groups()[1:]:
                assert way != text and not problem(name, way), (name, message)


@pytest.mark.parametrize(
    ("text", "count"),
    [("1,5GB", 15 * 10**8), ("1.5 gb", 15 * 10**8), ("512Mi", 2**29), ("2g", 2 * 10**9), ("1 000 MB", 10**9)],
)
def test_sizes_as_people_write_them(text, count):
    assert parse_load({"rate": "1", "slot_seconds": "1", "disk_size": text}, BY_HAND).disk_size == count
