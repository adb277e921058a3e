"""The dashboard and the HTTP API: a Flask application that reads from a DataSource."""

from flask import Flask

from n8n_vitals.model.data_source import DataSource
from n8n_vitals_dashboard import api, api_pages, assets, rendering, silences
from n8n_vitals_dashboard.access import Access, guard
from n8n_vitals_dashboard.pages import (
    connections,
    executions,
    failures,
    incidents,
    now,
    plan,
    queue,
    report,
    runbooks,
    setup,
    storage,
    triggers,
    workflows,
)

__all__ = ["Access", "create_app"]


def create_app(source: DataSource, access: Access) -> Flask:
    app = Flask(__name__, static_folder=None)
    app.extensions["source"] = source
    guard(app, access)
    rendering.install(app)
    for module in (
        api,
        api_pages,
        assets,
        silences,
        now,
        triggers,
        queue,
        workflows,
        failures,
        executions,
        report,
        connections,
        storage,
        incidents,
        plan,
        setup,
        runbooks,
    ):
        app.register_blueprint(module.routes)
    return app
