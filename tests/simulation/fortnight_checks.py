"""Asks the dashboard what a user would, and holds each answer against what truly happened."""

import csv
import io
import re
from collections import Counter
from datetime import datetime
from statistics import fmean

from pytest import approx

from n8n_vitals.model.report import SEVERITY_LEVELS
from n8n_vitals.model.units import number
from n8n_vitals.outputs.status import iso
from tests.dashboard.documents import read, shared_client_of
from tests.simulation.fortnight import INTERVAL_SECONDS, KEPT_DAYS, SYSTEM
from tests.simulation.system import DAY, HOUR, MONDAY

THINNED_SECONDS = 1800 + 2 * INTERVAL_SECONDS
"""The oldest days keep one tick in half an hour."""
LEARNING_RUNS = 100
"""After an edit, the diagnosis moves from the old time to the new one over so many runs."""
OTHER_PAGES = ("/triggers", "/connections", "/storage", "/plan", "/setup", "/api/v1/triggers")


def answer(world, path, **query):
    response = shared_client_of(world).get(path, query_string=query)
    assert response.status_code == 200, response.text
    return response.json if response.is_json else response.text


def seconds_of(text):
    figure, unit = text.replace(",", "").split()
    return float(figure) * {"ms": 0.001, "s": 1, "min": 60, "h": HOUR}[unit]


def span_of(found):
    return tuple(datetime.fromisoformat(found[name]).timestamp() for name in ("start", "end"))


def asked(world, at, seconds):
    return {"range": f"{seconds}s"} | ({} if at == world.now() else {"at": iso(at)})


def failed_of(runs):
    return [run for run in runs if run.status == "error"]


def totals(world, at, seconds):
    """The report in each form, Workflows and Failures: each says its span, and is exact for it."""
    query = asked(world, at, seconds)
    report = answer(world, "/api/v1/report", **query)
    start, end = span_of(report)
    assert at - THINNED_SECONDS <= end <= at
    oldest = max(MONDAY, world.now() - KEPT_DAYS * DAY)
    assert at - seconds - 2 * THINNED_SECONDS <= start <= max(at - seconds, oldest) + THINNED_SECONDS
    runs = world.countable(start, end)
    figures = report["figures"]
    assert (figures["runs"], figures["failed"]) == (len(runs), len(failed_of(runs)))
    assert report["counted_seconds"] == approx(end - start, abs=2)

    rows = {row["workflow_id"]: row for row in report["workflows"]}
    assert rows.keys() == {run.workflow.id for run in runs}
    table = read(world, "/workflows", **query)
    for id, row in rows.items():
        own = [run for run in runs if run.workflow.id == id]
        assert row["failed"] == len(failed_of(own))
        if own[0].workflow.saves_successes:
            assert row["runs"] == len(own)
            assert row["mean_run_seconds"] == approx(fmean(r.stopped - r.started for r in own), abs=0.002)
            assert row["started_in_time_ratio"] == approx(
                fmean(r.started - r.created <= SYSTEM.max_wait_seconds for r in own), abs=1e-5
            )
        elif row["runs"] is not None:
            assert row["runs"] == len(own) == approx(len(world.between(start, end, id)), rel=0.1, abs=3)
        assert table.text(table.find(f"workflow-{id}")[3]).split()[0] == number(row["failed"])
    sheet = csv.DictReader(io.StringIO(answer(world, "/api/v1/report", format="csv", **query)))
    assert sum(int(row["failed"]) for row in sheet) == figures["failed"]
    assert number(len(runs)) in read(world, "/report", **query).text("figures")

    failures = answer(world, "/api/v1/failures", **query)
    assert span_of(failures) == (start, end)
    assert failures["runs"]["failed"] == figures["failed"]
    causes = Counter((run.workflow.id, run.nodes[-1].node.name) for run in failed_of(runs))
    for group in (*failures["groups"], *report["failures"]):
        if group["node"]:
            true = causes[group["workflow_id"], group["node"]]
            assert group["count"] == true if group["is_exact"] else group["count"] <= true
    page = read(world, "/failures", **query)
    if figures["failed"]:
        assert page.text("figures").startswith(f"Failed runs {number(figures['failed'])} ")
    linked = map(int, re.findall(r"/executions/(\d+)", " ".join(page.values("href"))))
    assert set(linked) <= {run.id for run in world.between(start - 3 * INTERVAL_SECONDS, end)}
    slowest = _slowest(runs)
    # Of older days, only the slowest few runs of each workflow are kept.
    day = slowest.stopped // DAY * DAY if slowest else 0
    if slowest and slowest is _slowest(world.between(day, day + DAY, slowest.workflow.id)):
        assert seconds_of(page.rows("slowest")[0][4]) == approx(slowest.stopped - slowest.started, rel=0.05)


def _slowest(runs):
    return max((run for run in runs if run.saved), key=lambda run: run.stopped - run.started, default=None)


def period(world, at, seconds):
    """A report holds nothing from after its end, and its peak is the highest that was seen."""
    report = answer(world, "/api/v1/report", **asked(world, at, seconds))
    start, end = span_of(report)
    seen = world.seen_between(start, end)
    for row in report["incidents"]:
        key = world.history.incident(row["id"]).finding.incident_key
        began = datetime.fromisoformat(row["started_at"]).timestamp()
        ended = datetime.fromisoformat(row["ended_at"]).timestamp() if row["ended_at"] else end
        assert began <= ended <= end
        # Its end is an estimate, and may lie before the ticks in which it was last shown.
        shown = [f for it in world.seen_between(began, end) for f in it.findings if f.incident_key == key]
        assert shown
        assert row["summary"] in {row["title"], *(finding.summary for finding in shown)}
        within = [f for it in seen if it.at >= began for f in it.findings if f.incident_key == key]
        levels = {finding.severity for finding in within}
        assert row["severity"] in levels or not within
        assert row["ended_at"] or row["severity"] == max(levels, key=SEVERITY_LEVELS.get)
    if (limit := report["limit"]) and limit["limit"] == "slots":
        inside = world.seen_between(start + 15, end - 15)
        least, most = (max((it.active for it in ticks), default=0) / SYSTEM.slots for ticks in (inside, seen))
        assert least <= limit["used_ratio"] <= most


def queue(world, at, seconds):
    query = asked(world, at, seconds)
    then = world.history.at(at).report
    [true] = world.seen_between(then.sampled_at, then.sampled_at)
    assert (then.flows[0].waiting, then.flows[0].active, then.findings) == true[1:]
    assert read(world, "/", **query).text("summary")
    drawn = read(world, "/queue", **query).figure("depth")
    highest = max(
        y for line in drawn["data"] if line.get("name") == "Waiting" for y in line["y"] if y is not None
    )
    assert highest <= max(it.waiting for it in world.seen_between(at - seconds - THINNED_SECONDS, at + 300))
    kept = world.seen_between(max(at - seconds, world.now() - KEPT_DAYS * DAY + 300), at)
    assert highest >= max((it.waiting for it in kept), default=0)
    answer(world, world.random.choice(OTHER_PAGES), **query)


def incidents(world, at, seconds):
    """The list says how bad each had been by then. An overload's page opens on its deepest backlog."""
    page, end = read(world, "/incidents", **asked(world, at, seconds)), world.history.at(at).report.sampled_at
    assert "Recovering" not in page.text()
    for incident in world.history.incidents(max(at - seconds, world.now() - KEPT_DAYS * DAY), end):
        key, row = incident.finding.incident_key, page.find(f"incident-{incident.id}")
        course = [
            (it, finding)
            for it in world.seen_between(incident.started_at, incident.last_seen_at)
            for finding in it.findings
            if finding.incident_key == key
        ]
        if so_far := [finding.severity for it, finding in course if it.at <= end]:
            worst = max(so_far, key=SEVERITY_LEVELS.get)
            assert page.text(row).lower().startswith("advice" if worst == "info" else worst)
        critical = [it.waiting for it, finding in course if finding.severity == "critical"]
        if critical and incident.finding.id in ("capacity_exhausted", "backlog_growing"):
            own = read(world, f"/incidents/{incident.id}")
            assert "At its worst · Critical" in own.text("verdict")
            assert "Recovering" not in own.text("incident")
            assert ("Ended" in own.text("incident")) == (incident.ended_at is not None)
            [peak] = world.seen_between(incident.peak_at, incident.peak_at)
            assert peak.waiting == max(critical)
            assert number(peak.waiting) in own.text("stage-queue")


def _is_learned(world, run):
    edits = [at for at in world.edited_at.get(run.workflow.id, ()) if at < run.created + 300]
    since_edit = world.between(edits[-1], run.created, run.workflow.id) if edits else None
    return run.stopped > world.first_start and (since_edit is None or len(since_edit) >= LEARNING_RUNS)


def runs(world, at, seconds):
    """Usual is what the workflow takes on a quiet day, whatever came before the run."""
    stored = [run for run in world.between(at - seconds, at) if run.saved and _is_learned(world, run)]
    for run in world.random.sample(stored, min(3, len(stored))) + failed_of(stored)[-1:] + stored[-1:]:
        response = shared_client_of(world).get(f"/api/v1/executions/{run.id}")
        if response.status_code == 404:
            assert world.now() - run.stopped > DAY
            continue
        found, usual, took = response.json, run.workflow.mean_seconds, run.stopped - run.created
        assert found["seconds"] == approx(took, abs=0.002)
        assert found["usual_seconds"] == approx(usual, rel=0.2)
        summary = read(world, f"/executions/{run.id}").text("summary")
        if run.status == "error":
            assert summary.startswith("This run failed")
        elif not 1.2 * usual < took < 2 * usual:
            assert ("was not slow" in summary) == (took < 2 * usual)


def workflow(world, at, seconds):
    """Its parts are those of whole runs of that range."""
    id = world.random.choice(("orders", "stock", "invoices"))
    query = asked(world, at, seconds)
    start, end = span_of(answer(world, "/api/v1/report", **query))
    page, own = read(world, f"/workflows/{id}", **query), world.between(start, end, id)
    assert f"Failures {number(len(failed_of(own)))} " in page.text("figures")
    watched = [run for run in own if any(since < run.stopped <= until for since, until in world.watched)]
    if len(watched) < 10 or end - start < 2 * THINNED_SECONDS:
        return
    if "History has kept no sample" in page.text("nodes"):
        assert end - start < (world.now() - start) / 8
        return
    parts = {name: (seconds_of(mean), share) for name, _, share, mean, *_ in page.rows("nodes")}
    whole = sum(mean for mean, _ in parts.values())
    lengths = [run.stopped - run.created for run in own]
    assert 0.9 * min(lengths) <= whole <= 1.1 * max(lengths)
    for mean, share in parts.values():
        assert float(share.strip("<>%")) == approx(100 * mean / whole, abs=6)


def marks(world, at, seconds):
    """A service's trouble marks the workflows that call it, and no others."""
    then = world.history.at(at).report
    for finding in then.findings:
        if finding.id in ("downstream_slow", "downstream_errors") and (host := finding.subject.get("host")):
            table = read(world, "/workflows", **asked(world, at, seconds))
            marked = {
                w.id for w in SYSTEM.workflows if finding.severity.title() in table.text(f"workflow-{w.id}")
            }
            others = re.search(r"and (\d+) other", finding.summary)
            assert len(marked & {w.id for w in SYSTEM.callers(host)}) >= 1 + (int(others[1]) if others else 0)
            assert len(then.findings) > 1 or marked <= {w.id for w in SYSTEM.callers(host)}


def routes(world, at, seconds):
    query = asked(world, at, seconds)
    found = answer(world, "/api/v1/workflows", **query)
    runs = world.countable(*span_of(found))
    for row in found["workflows"]:
        assert row["failed"] == len(failed_of(run for run in runs if run.workflow.id == row["id"]))
    end = world.history.at(at).report.sampled_at
    said = {(f.key, f.severity) for it in world.seen_between(0, end) for f in it.findings}
    for row in answer(world, "/api/v1/incidents", **query)["incidents"]:
        assert (row["key"], row["severity"]) in said
        assert row["ended_at"] is None or row["ended_at"] <= iso(end)


def backlog(world):
    """While jobs wait, most of a run is waiting."""
    page = read(world, "/workflows/invoices", range="5m")
    own = world.between(world.now() - 300, world.now(), "invoices")
    waited = sum(r.started - r.created for r in own) / sum(r.stopped - r.created for r in own)
    shares = {name: float(share.strip("<>%")) for name, _, share, *_ in page.rows("nodes")}
    assert shares["Waiting to start"] == approx(100 * waited, abs=5)


CHECKS = (totals, period, queue, incidents, runs, workflow, marks, routes)
