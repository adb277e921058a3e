"""What /metrics and /api/v1/status say for a tick."""

import gzip
import json
import random
import subprocess
from dataclasses import replace
from pathlib import Path

import pytest
from prometheus_client.parser import text_string_to_metric_families

from lab.install import program
from n8n_vitals import __version__
from n8n_vitals.model.deployment import Deployment, Figure
from n8n_vitals.model.readings.connections import Client, Probe, ProbesReading, SessionsReading
from n8n_vitals.model.readings.executions import ExecutionsReading, OpenCount
from n8n_vitals.model.readings.queue import Queue, QueueReading
from n8n_vitals.model.readings.storage import SqliteSpace, StorageReading
from n8n_vitals.model.report import Flow, ServiceLimit
from n8n_vitals.model.snapshot import HistoryHealth, ReceiverHealth
from n8n_vitals.outputs.metrics.catalogue import CATALOGUE, OTHER, PREFIX
from n8n_vitals.outputs.publisher import Publisher
from tests.runtime.builders import DAY, T0, busy_tick, finding, many_workflows, outcomes, tick
from tests.runtime.everything import NAME, everything
from tests.runtime.generated import assert_current

HERE = Path(__file__).parent


def publish(*ticks, publisher=None):
    publisher = publisher or Publisher("/vitals", "https://ops.example.com/vitals")
    for one in ticks:
        publisher.counters.add(one.samples, one.snapshot)
    receivers = [
        ReceiverHealth("Slack", "VITALS_NOTIFY_URLS", waiting=0, sent=1),
        ReceiverHealth("Heartbeat", "VITALS_HEARTBEAT_URL", "refused the connection", T0),
    ]
    return publisher.publish(ticks[-1].snapshot, HistoryHealth(size_bytes=4096), receivers)


def series(publication, name):
    """Values by their labels' values, in the catalogue's order."""
    return {
        tuple(sample.labels[label] for label in CATALOGUE[name].labels): sample.value
        for family in text_string_to_metric_families(publication.metrics.decode())
        for sample in family.samples
        if sample.name == PREFIX + name
    }


@pytest.mark.generated
def test_the_full_output_is_as_reviewed():
    publication = publish(everything())
    assert_current(
        HERE / "expected_metrics.txt", publication.metrics.decode().replace(__version__, "VERSION")
    )
    assert_current(
        HERE / "expected_status.json", publication.status_json.decode().replace(__version__, "VERSION")
    )
    assert gzip.decompress(publication.metrics_gzip) == publication.metrics


def test_every_metric_of_the_catalogue_can_be_rendered():
    on_sqlite = tick(T0, StorageReading(sqlite=SqliteSpace(8192, 4096, 100, True, 10**9)))
    text = (publish(everything()).metrics + publish(on_sqlite).metrics).decode()
    assert [
        name for name, metric in CATALOGUE.items() if f"# TYPE {PREFIX}{name} {metric.type}\n" not in text
    ] == []


@pytest.mark.servers
def test_promtool_finds_nothing_to_say():
    command = [program("promtool"), "check", "metrics"]
    result = subprocess.run(command, input=publish(everything()).metrics, capture_output=True)
    assert (result.returncode, result.stdout, result.stderr) == (0, b"", b"")


def test_a_name_stays_text():
    publication = publish(everything())
    assert series(publication, "workflow_info") == {("w1", NAME): 1}
    assert json.loads(publication.status_json)["findings"][0]["subject"]["workflow"] == NAME


def test_stale_series_vanish_and_counters_resume_where_they_were():
    publisher, reading = Publisher(), QueueReading((Queue(waiting=3, arrived=5),))
    publish(tick(T0, reading, outcomes(a=2)), publisher=publisher)

    blind = publish(tick(T0 + 5, flows=()), publisher=publisher)
    again = publish(tick(T0 + 10, reading, outcomes(a=1)), publisher=publisher)

    assert not [
        line
        for line in blind.metrics.splitlines()
        if line.startswith((b"n8n_vitals_queue", b"n8n_vitals_work"))
    ]
    assert series(again, "queue_arrivals_total") == {("jobs",): 10}
    assert series(again, "workflow_executions_total")["a", "success"] == 3


def test_hidden_session_states_are_not_shown_as_zero():
    hidden = SessionsReading(
        100, clients=(Client(owner="n8n", sessions=4, states={"unknown": 4}),), states_visible=False
    )
    publication = publish(tick(T0, hidden))
    assert series(publication, "pg_connections") == {("unknown",): 4}
    assert series(publication, "pg_lock_waits") == {}


def test_severity_is_zero_when_muted_and_absent_when_unjudged():
    muted = finding("downstream_slow", "critical", muted="known", bottleneck="downstream")
    publication = publish(tick(T0, findings=(muted, finding("main_down")), unjudged={"no_workers": "blind"}))
    severity = series(publication, "finding_severity")

    assert (severity["downstream_slow",], severity["main_down",], severity["queue_paused",]) == (0, 2, 0)
    assert ("no_workers",) not in severity
    assert [labels[:3] for labels in series(publication, "finding_info")] == [
        ("downstream_slow", "critical", "true"),
        ("main_down", "warning", "false"),
    ]
    assert [labels[0] for labels in series(publication, "cause_info")] == [""]


def test_regular_mode_has_the_queue_series_too():
    def at(seconds, created, new):
        reading = ExecutionsReading(
            2, (OpenCount("a", "new", "webhook", new),), elapsed_seconds=seconds, created=created
        )
        flows = (Flow("regular", new, 0, Figure(-1), 4.0),)
        return tick(T0 + seconds, reading, deployment=Deployment(mode="regular"), flows=flows)

    publication = publish(at(0, 0, 4), at(5, 10, 9))

    assert series(publication, "queue_jobs")["regular", "waiting"] == 9
    assert series(publication, "queue_arrivals_total") == {("regular",): 10}
    assert series(publication, "queue_departures_total") == {("regular",): 5}
    assert series(publication, "worker_concurrency") == {}


def test_a_thousand_workflows_fold_with_exact_sums_and_no_counter_falling():
    rng, workflows, publisher = random.Random(1), many_workflows(1000), Publisher()
    late = workflows.workflows[-1].id
    expected, previous = 0, {}
    for n in range(3):
        trouble = (finding(subject={"workflow_id": late}),) if n == 2 else ()
        one = busy_tick(T0 + 5 * n, workflows, rng, findings=trouble)
        expected += sum(
            tally.succeeded + tally.failed for tally in one.snapshot.readings["executions"].tallies
        )
        counts = series(publish(one, publisher=publisher), "workflow_executions_total")
        assert all(counts[labels] >= value for labels, value in previous.items())
        assert sum(counts.values()) == expected
        assert ((late, "success") in counts) == (n == 2)
        previous = counts
    assert len({id for id, _ in counts} - {OTHER}) == 101


def test_an_idle_workflow_gives_its_place_to_a_busy_one():
    publisher = Publisher()
    publish(tick(T0, outcomes(**{f"old{n}": 1 for n in range(100)})), publisher=publisher)
    soon = series(publish(tick(T0 + 5, outcomes(new=4)), publisher=publisher), "workflow_executions_total")
    later = series(
        publish(tick(T0 + 2 * DAY, outcomes(new=3)), publisher=publisher), "workflow_executions_total"
    )

    assert (soon[OTHER, "success"], ("new", "success") in soon) == (4, False)
    assert (later[OTHER, "success"], later["new", "success"], len(later)) == (4, 3, 202)


def test_the_most_that_can_be_shown_is_at_most_5000_series():
    workflows, full = many_workflows(1000), everything()
    busy = busy_tick(T0, workflows, random.Random(1))
    ids = [workflow.id for workflow in workflows.workflows]
    old = full.snapshot
    queues = [f"jobs-{n}" for n in range(30)]
    readings = old.readings | {
        "executions": busy.snapshot.readings["executions"],
        "queue": QueueReading(tuple(replace(old.readings["queue"].queues[0], name=name) for name in queues)),
        "sessions": replace(old.readings["sessions"], clients=tuple(Client(id, sessions=1) for id in ids)),
        "probes": ProbesReading(tuple(Probe(id, True, True, pool_pending=0) for id in ids)),
    }
    report = replace(
        old.report,
        findings=tuple(finding(subject={"workflow_id": id}) for id in ids),
        flows=tuple(replace(old.report.flows[0], queue=name) for name in queues),
        scales=tuple(replace(old.report.scales[0], queue=name) for name in queues[:11]),
        service_limits=tuple(ServiceLimit(id, 9, 3, T0 + n) for n, id in enumerate(ids)),
        pools=tuple(replace(old.report.pools[0], client_address=id) for id in ids),
    )
    deployment = replace(old.deployment, max_wait_by_workflow=dict.fromkeys(ids, 60))
    snapshot = replace(old, report=report, readings=readings, workflows=workflows, deployment=deployment)

    publication = publish(replace(busy, snapshot=snapshot))

    assert len(series(publication, "workflow_info")) == 111
    assert series(publication, "service_limit_concurrent_calls") == {(id,): 9 for id in ids[-20:]}
    assert len(series(publication, "desired_workers_trial")) == 10
    assert sum(series(publication, "pg_client_connections").values()) == 1000
    uncounted = (b"#", b"n8n_vitals_trigger")  # test_trigger_outputs.py has the limit of those.
    assert len([line for line in publication.metrics.splitlines() if not line.startswith(uncounted)]) <= 4960
