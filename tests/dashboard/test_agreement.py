"""One figure for one sample: pages, the copied report, the API and the metrics all give the same.

Each recording's samples go through today's diagnosis, history and publisher.
"""

import math
import re
from collections import defaultdict
from dataclasses import replace

import pytest
from prometheus_client.parser import text_string_to_metric_families

from n8n_vitals.diagnosis.readings.queues import REGULAR
from n8n_vitals.history import schema
from n8n_vitals.history.reader import Reader
from n8n_vitals.history.recording import read_entries
from n8n_vitals.history.writer import Tick, Writer
from n8n_vitals.model.deployment import Figure
from n8n_vitals.model.report import Flow, SlotAccount
from n8n_vitals.model.snapshot import HistoryHealth
from n8n_vitals.model.units import duration, number, rate, size
from n8n_vitals.outputs.publisher import Publisher
from n8n_vitals.replay import Replay, diagnosed_anew
from n8n_vitals_dashboard import words
from tests.dashboard.documents import client_of, read
from tests.dashboard.sources import RECORDINGS, replay_of
from tests.runtime.builders import T0, outcomes, tick

EVERY_TIME = ("overload-1.123.81-seed1", "failing-1.123.81-seed1", "server-full-1.123.81-seed1")
PAGES = ("/", "/queue", "/workflows", "/connections", "/storage", "/plan")

COUNT = r"(\d[\d,]*)"
TIME = r"(\d[\d.,]* (?:ms|s|min|h|days))\b"
RATE = r"(\d[\d.,]*/(?:s|min|h))"

WORDINGS = {
    "waiting": [
        ("/", "stage-queue", rf"{COUNT} waiting"),
        ("/", "chart-depth", rf"Waiting {COUNT}"),
        ("/queue", "queue-jobs", rf"^Waiting {COUNT}"),
        ("/queue", "chart-depth", rf"Waiting {COUNT}"),
    ],
    "oldest": [
        ("/", "stage-queue", rf"has waited {TIME}"),
        ("/queue", "queue-jobs", rf"Longest wait {TIME}"),
        ("/queue", "chart-age", rf"Oldest job {TIME}"),
    ],
    "arrivals": [
        ("/", "stage-intake", rf"{RATE} arriving"),
        ("/", "chart-flow", rf"Arriving {RATE}"),
        ("/queue", "queue-jobs", rf"Arriving {RATE}"),
        ("/queue", "account-jobs", rf"{RATE} arriving"),
    ],
    "departures": [
        ("/", "stage-workers", rf"^{RATE}"),
        ("/", "chart-flow", rf"Leaving {RATE}"),
        ("/queue", "queue-jobs", rf"{RATE} leaving"),
        ("/queue", "chart-flow", rf"Leaving {RATE}"),
    ],
    "slot time": [
        ("/", "stage-workers", rf"{TIME} for each job"),
        ("/queue", "chart-slot-time", rf"Mean time {TIME}"),
        ("/queue", "account-jobs", rf"× {TIME} in a slot"),
    ],
    "active": [("/", "stage-workers", rf"{COUNT} of"), ("/queue", "queue-jobs", rf"Slots in use {COUNT}")],
    "slots": [
        ("/", "stage-workers", rf"of {COUNT} slots"),
        ("/queue", "queue-jobs", rf"in use \d+ of {COUNT}"),
    ],
    "workers": [
        ("/", "stage-workers", rf"{COUNT} worker"),
        ("/queue", "queue-jobs", rf"Workers {COUNT}"),
        ("/queue", "chart-workers", rf"Connected {COUNT}"),
    ],
    "desired": [
        ("/", "main", rf"(?:Run|Keep) {COUNT} workers?(?: in place|\.)"),
        ("/queue", "queue-jobs", rf"{COUNT} recommended"),
        ("/queue", "chart-workers", rf"Recommended {COUNT}"),
        ("/plan", "recommended", COUNT),
    ],
    "drain": [
        ("/", "main", rf"drains (?:by itself )?in {TIME}"),
        ("/queue", "queue-jobs", rf"Time until empty {TIME}"),
        ("/queue", "chart-drain", rf"Time until empty {TIME}"),
    ],
    "connections": [
        ("/", "stage-database", rf"{COUNT} of"),
        ("/connections", "server", rf"{COUNT} of \d+ connections in use"),
    ],
    "needed": [
        ("/connections", "budget", rf"Needed {COUNT}"),
        ("/", "main", rf"{COUNT} connections are needed"),
    ],
    "fit": [
        ("/connections", "budget", rf"up to {COUNT} worker"),
        ("/", "main", rf"for up to {COUNT} worker"),
    ],
    "growth": [
        ("/storage", "figures", r"per day (\S+ \w?B)"),
        ("/", "main", r"Execution storage grows by (\S+ \w?B) a day"),
    ],
}
"""For each figure: the page, the element and the words in which it is shown."""

IN_STATUS = {
    "waiting": ("waiting", number),
    "oldest": ("oldest_wait_seconds", duration),
    "arrivals": ("arrivals_per_second", rate),
    "departures": ("departures_per_second", rate),
    "active": ("active", number),
    "slots": ("slots", number),
    "workers": ("workers", number),
    "desired": ("desired_workers", number),
    "drain": ("drain_seconds", duration),
}

IN_METRICS = {
    "waiting": (("queue_jobs", "jobs", "waiting"), number),
    "oldest": (("queue_oldest_job_age_seconds", "jobs"), duration),
    "active": (("queue_jobs", "jobs", "active"), number),
    "slots": (("slots", "jobs"), number),
    "workers": (("workers", "jobs"), number),
    "desired": (("desired_workers", "jobs"), number),
    "slot time": (("queue_slot_seconds", "jobs"), duration),
    "drain": (("queue_drain_seconds", "jobs"), duration),
    "connections": (("pg_used_connections", "server"), number),
    "needed": (("connection_budget_needed",), number),
    "fit": (("connection_budget_max_workers",), number),
    "growth": (("storage_growth_bytes_per_second",), lambda value: size(value * 86400)),
}


def moments_of(path, every):
    """The dashboard's source as it was at some of the ticks. The history is shared, and keeps growing."""
    ticks = [entry for entry in diagnosed_anew(read_entries(path)) if isinstance(entry, Tick)]
    writer, publisher = Writer(schema.open_temporary()), Publisher("")
    history = Reader(writer, ticks[0].snapshot.deployment.interval_seconds, pytest.fail)
    for index, one in enumerate(ticks):
        writer.write(one)
        publisher.counters.add(one.samples, one.snapshot)
        if index % every == every - 1:
            yield Replay(publisher.publish(one.snapshot, HistoryHealth(), {}), history, is_replay=False)


def on_pages(source, **query):
    """By figure, what each place shows."""
    pages, shown = {path: read(source, path, **query) for path in PAGES}, defaultdict(dict)
    for figure, places in WORDINGS.items():
        for path, id, pattern in places:
            text = "" if pages[path].find(id) is None else pages[path].text(id)
            for index, found in enumerate(re.findall(pattern, text)):
                shown[figure][path, id, index] = found
    for path, page in pages.items():
        shown["status"][path] = page.text(page.find("status").find(".//span"))
    if copied := re.search(rf"jobs: {COUNT} jobs? waiting", pages["/"].find("copy-report").get("data-copy")):
        shown["waiting"]["copied report"] = copied[1]
    for load in source.latest().snapshot.report.workflows[:1]:
        id = load.workflow_id
        row, own = pages["/workflows"].find(f"workflow-{id}"), read(source, f"/workflows/{id}", **query)
        if row is not None and len(row) > 3:
            shown[f"failures of {id}"]["/workflows"] = pages["/workflows"].text(row[3]).split()[0]
            shown[f"failures of {id}"]["its page"] = own.text(own.find("figures")[1][1])
    return shown


def everywhere(source, client):
    shown = on_pages(source)
    client.application.extensions["source"] = source
    status, scale = client.get("/api/v1/status").json, client.get("/api/v1/scale").json
    metrics = {
        (
            sample.name.removeprefix("n8n_vitals_"),
            # In regular mode, the one queue has another name.
            *("jobs" if label == ("queue", REGULAR) else label[1] for label in sorted(sample.labels.items())),
        ): sample.value
        for family in text_string_to_metric_families(client.get("/metrics").text)
        for sample in family.samples
    }
    shown["status"]["status JSON"] = words.STATUSES[status["status"]]
    shown["status"]["health"] = words.STATUSES[client.get("/api/v1/health").json["status"]]
    shown["status"]["metrics"] = next(
        text for name, text in words.STATUSES.items() if metrics.get(("status", name))
    )
    for figure, (key, write) in IN_STATUS.items():
        for queue in status["queues"]:
            shown[figure]["status JSON"] = None if queue[key] is None else write(queue[key])
    for figure, (key, write) in IN_METRICS.items():
        shown[figure]["metrics"] = write(metrics[key]) if key in metrics else None
    shown["desired"]["scale"] = number(scale["desired_workers"]) if "desired_workers" in scale else None
    for figure, places in shown.items():
        key = ("workflow_executions_total", "error", figure.removeprefix("failures of "))
        if key in metrics and "unknown" not in places.values():
            places["metrics"] = number(metrics[key])
    return shown


def differ(texts):
    """JSON and history round a figure before it is written, which can tip its last digit."""
    texts = set(texts)
    if len(texts) != 2 or not all(text and re.fullmatch(f"{TIME}|{RATE}", text) for text in texts):
        return len(texts) > 1
    (one, unit), (other, other_unit) = (re.match(r"([\d.]+)(.*)", text).groups() for text in texts)
    return unit != other_unit or not math.isclose(float(one), float(other), rel_tol=0.1)


def disagreements(shown):
    return {figure: places for figure, places in shown.items() if differ(places.values())}


def assert_the_figures_follow(report):
    needed = {account.queue: account.needed_slots for account in report.slot_accounts}
    for flow in report.flows:
        if flow.drain_seconds is not None:
            spare = flow.departures_per_second - flow.arrivals_per_second
            assert flow.drain_seconds * spare == pytest.approx(flow.waiting, rel=0.01), report.sampled_at
        if flow.queue in needed and flow.slot_seconds is not None:
            slots = flow.arrivals_per_second * flow.slot_seconds
            assert needed[flow.queue] == pytest.approx(slots, rel=0.01, abs=0.051), report.sampled_at


def cases():
    for path in sorted(RECORDINGS.glob("*.jsonl.gz")):
        name = path.name.removesuffix(".jsonl.gz")
        yield pytest.param(path, 2, id=name, marks=pytest.mark.full)
        if name in EVERY_TIME:
            yield pytest.param(path, 4, id=f"{name}-briefly", marks=pytest.mark.long)


@pytest.mark.parametrize(("path", "every"), list(cases()))
def test_every_place_gives_the_same_figure(path, every):
    client, seen = client_of(None), []
    for source in moments_of(path, every):
        shown = everywhere(source, client)
        assert disagreements(shown) == {}, source.now()
        assert_the_figures_follow(source.latest().snapshot.report)
        findings = source.latest().snapshot.report.findings
        assert [text for found in findings for text in found.avoid if not text.startswith("Do not")] == []
        seen.append((source.now(), shown))

    # Looking back later must show what was shown then.
    for at, then in seen[1::4]:
        for figure, places in on_pages(source, at=str(at)).items():
            assert not differ([*places.values(), *then[figure].values()]), (at, figure, places, then[figure])


@pytest.mark.long
def test_the_wordings_are_found_and_a_wrong_figure_is_noticed():
    found = set()
    for source in moments_of(RECORDINGS / f"{EVERY_TIME[0]}.jsonl.gz", 2):
        found |= {(figure, *place[:2]) for figure, places in on_pages(source).items() for place in places}
    expected = {(figure, path, id) for figure, places in WORDINGS.items() for path, id, _ in places}
    # An overload has no finding about the budget or about storage.
    assert {place[0] for place in expected - found} <= {"needed", "growth"}

    snapshot = source.latest().snapshot
    flows = tuple(replace(flow, waiting=flow.waiting + 1) for flow in snapshot.report.flows)
    wrong = replace(source.latest(), snapshot=replace(snapshot, report=replace(snapshot.report, flows=flows)))
    assert "waiting" in disagreements(everywhere(replace(source, publication=wrong), client_of(None)))


@pytest.mark.parametrize("span", ["15m", "6h"])
def test_a_screen_has_no_rate_or_drain_time_but_those_of_its_report(span):
    """History ends a sample earlier with other figures, and n8n's tables count yet another rate."""

    def draining(at, waiting, arriving, leaving):
        figures = {"slot_seconds": 12 / leaving, "drain_seconds": waiting / (leaving - arriving)}
        flow = Flow("jobs", waiting, 12, Figure(6), 20.0, 2, 12, arriving, leaving, **figures)
        needed = arriving * flow.slot_seconds
        return tick(at, outcomes(w1=35), flows=(flow,), slot_accounts=(SlotAccount("jobs", needed, needed),))

    earlier = [draining(T0 + 5 * step, 70, 5.0, 6.0) for step in range(20)]
    source = replay_of(earlier, draining(T0 + 100, 90, 2.0, 4.0).snapshot)
    now, queue = (read(source, path, range=span).text() for path in ("/", "/queue"))

    assert set(re.findall(RATE, now)) == set(re.findall(RATE, queue)) == {"2/s", "4/s"}
    assert set(re.findall(f"Time until empty {TIME}", queue)) == {"45 s"}
    assert "Needed now 6.0 slots That is 2/s arriving × 3 s in a slot." in queue
    assert "3 s for each job" in now


def test_with_several_queues_the_time_for_each_job_belongs_to_their_added_rate():
    quick = Flow("jobs", 0, 9, Figure(10), 0.0, 1, 10, 9.0, 9.0, 1.0)
    slow = Flow("reports", 0, 11, Figure(20), 0.0, 1, 20, 1.0, 1.0, 11.0)
    workers = read(replay_of([tick(T0, flows=(quick, slow))]), "/").text("stage-workers")
    assert all(text in workers for text in ("10/s", "20 of 30 slots", "2 s for each job"))
