"""The routes for machines. docs/http.md lists their keys."""

from flask import Blueprint, Response, jsonify, request

from n8n_vitals.model.report import Report
from n8n_vitals.model.snapshot import METRICS_CONTENT_TYPE
from n8n_vitals.model.units import duration
from n8n_vitals_dashboard.context import source, stale_after_seconds

routes = Blueprint("api", __name__)

DEFAULT_QUEUE = "jobs"


@routes.get("/healthz")
def alive() -> Response:
    return Response("ok\n", mimetype="text/plain")


@routes.get("/metrics")
def metrics() -> Response:
    latest = source().latest()
    if request.accept_encodings["gzip"]:
        headers = {"Content-Encoding": "gzip", "Vary": "Accept-Encoding"}
        return Response(latest.metrics_gzip, headers=headers, content_type=METRICS_CONTENT_TYPE)
    return Response(latest.metrics, content_type=METRICS_CONTENT_TYPE)


@routes.get("/api/v1/status")
def status() -> Response:
    return Response(source().latest().status_json, mimetype="application/json")


@routes.get("/api/v1/health")
def health() -> tuple[Response, int]:
    report = _current_report()
    answer = jsonify(status=report.status, bottleneck=report.bottleneck, summary=report.summary)
    return answer, 503 if report.status in ("critical", "unknown") or report.in_doubt else 200


@routes.get("/api/v1/scale")
def scale() -> tuple[Response, int]:
    """Unknown is an error, because an autoscaler takes any number at its word."""
    report = _current_report()
    queues = [flow.queue for flow in report.flows]
    queue = request.args.get("queue", queues[0] if len(queues) == 1 else DEFAULT_QUEUE)
    for found in report.scales:
        if found.queue == queue:
            counts = {"desired_workers": found.desired_workers, "current_workers": found.current_workers}
            return jsonify(**counts, reason=found.reason, trial=found.trial, queue=queue), 200
    if source().latest().snapshot.deployment.mode == "regular":
        reason = "n8n runs in regular mode, which has no workers."
    elif queues and queue not in queues:
        reason = f"There is no such queue. Give ?queue= one of: {', '.join(queues)}."
    else:
        reason = report.summary if report.status == "unknown" else "There are too few measurements."
    return jsonify(error="The desired number of workers is unknown.", reason=reason), 503


def _current_report() -> Report:
    """A verdict that is no longer being renewed is unknown, whatever it said."""
    snapshot = source().latest().snapshot
    age = source().now() - snapshot.report.sampled_at
    if age > stale_after_seconds(snapshot.deployment):
        summary = f"n8n-vitals has issued no report for {duration(age)}."
        return Report("unknown", "unknown", snapshot.report.sampled_at, summary)
    return snapshot.report
