"""What a request is about: the source, the moment looked at, and the stretch of time before it."""

from flask import current_app

from n8n_vitals.deployment import Deployment
from n8n_vitals.source import Source


def source() -> Source:
    found: Source = current_app.extensions["source"]
    return found


def stale_after_seconds(deployment: Deployment) -> float:
    return max(30.0, 3 * deployment.interval_seconds)
