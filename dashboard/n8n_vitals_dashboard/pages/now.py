"""Now: the verdict, the path of a job, and the last few minutes."""

from typing import Any

from flask import Blueprint, render_template, url_for

from n8n_vitals.model.readings.connections import SessionsReading
from n8n_vitals.model.readings.queue import FleetReading
from n8n_vitals.model.readings.storage import StorageReading
from n8n_vitals.outputs.silenced import mute_of, silenced_lead
from n8n_vitals.outputs.triggers import by_state
from n8n_vitals_dashboard import words
from n8n_vitals_dashboard.charts import Plotter
from n8n_vitals_dashboard.context import Moment, at_parameter, look, source
from n8n_vitals_dashboard.pages import job_path, queue, storage
from n8n_vitals_dashboard.pages.totals import callers_by_workflow
from n8n_vitals_dashboard.report_text import markdown

routes = Blueprint("now", __name__)

CHANGES_SECONDS = 86400
CHANGES_SHOWN = 5


@routes.get("/")
def page() -> str:
    moment = look("15m")
    return render_template("now.html", **overview(moment))


def overview(moment: Moment) -> dict[str, Any]:
    report, sessions = moment.report, moment.snapshot.reading(SessionsReading)
    plotter = Plotter(moment, "waiting", "arrivals_per_second", "departures_per_second", "active", "slots")
    mute = mute_of(silenced, moment.snapshot) if (silenced := silenced_lead(report)) else None
    return {
        "report": report,
        "lead": words.subject(report),
        "experiments": report.experiments,
        "unchecked": report.unjudged.keys()
        - ([] if sessions and sessions.via_pooler else ["pooler_saturated"]),
        "report_text": markdown(report, is_past=not moment.is_live, mute=mute, name=source().name),
        "permalink": _permalink(moment),
        "called": callers_by_workflow(moment.snapshot),
        "marks": job_path.marks(moment.snapshot),
        "storage_concerns": storage.CONCERNS,
        "triggers": by_state(report.triggers.counts) if report.triggers else None,
        "traffic": job_path.traffic(report.flows),
        "refusals": job_path.refusals(report),
        "service": job_path.busiest_service(report),
        "fleet": moment.snapshot.reading(FleetReading),
        "sessions": sessions,
        "limit": sessions.tightest_limit if sessions else None,
        "storage": moment.snapshot.reading(StorageReading),
        "charts": [queue.depth(plotter), queue.flow(plotter), queue.slots(plotter)],
        "changes": source().history.changes(moment.until - CHANGES_SECONDS, moment.until, CHANGES_SHOWN),
    }


def _permalink(moment: Moment) -> str:
    """An incident's page where there is one, since history keeps its worst moment when it thins the rest."""
    at, lead = moment.report.sampled_at, words.subject(moment.report)
    for incident in source().history.incidents(at, at) if lead else ():
        if lead and incident.finding.incident_key == lead.incident_key:
            return url_for("incidents.one", incident_id=incident.id)
    return url_for("now.page", at=at_parameter(at))
