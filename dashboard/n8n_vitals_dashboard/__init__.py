"""The dashboard and the HTTP API: a Flask application that reads from a Source and never from n8n."""

from flask import Flask

from n8n_vitals.source import Source
from n8n_vitals_dashboard import api
from n8n_vitals_dashboard.access import Access, guard

__all__ = ["Access", "create_app"]


def create_app(source: Source, access: Access) -> Flask:
    app = Flask(__name__, static_folder=None)
    app.extensions["source"] = source
    guard(app, access)
    app.register_blueprint(api.routes)
    return app
