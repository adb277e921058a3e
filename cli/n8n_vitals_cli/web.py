"""Serves the dashboard, for `serve`, `replay` and `overview`, until an interrupt."""

import logging
import socket
from wsgiref.types import WSGIApplication

from n8n_vitals.model.data_source import DataSource
from n8n_vitals.settings import Serving, SettingsError
from n8n_vitals_cli.process import keep_pauses_short
from n8n_vitals_cli.server import Server

log = logging.getLogger(__name__)


def bind(serving: Serving) -> socket.socket:
    try:
        if not serving.host and socket.has_dualstack_ipv6():
            return socket.create_server(("", serving.port), family=socket.AF_INET6, dualstack_ipv6=True)
        family = socket.AF_INET6 if ":" in serving.host else socket.AF_INET
        both = serving.host == "::" and socket.has_dualstack_ipv6()
        return socket.create_server((serving.host, serving.port), family=family, dualstack_ipv6=both)
    except OSError as error:
        reason = str(error.strerror).partition(" (while")[0]
        place = f"port {serving.port} of {serving.host or 'all addresses'}"
        raise SettingsError(f"Cannot listen on {place}: {reason}. Change {serving.setting}") from None


def run(source: DataSource, serving: Serving, listener: socket.socket) -> None:
    # Flask is a tenth of a second that the commands without a server need not spend.
    from n8n_vitals_dashboard import Access, create_app

    run_app(create_app(source, Access.of(serving)), serving, listener)


def run_app(app: WSGIApplication, serving: Serving, listener: socket.socket) -> None:
    server = Server(app, listener, serving.path_prefix)
    host = "localhost" if serving.host in ("", "0.0.0.0", "::") else serving.host
    address = f"[{host}]" if ":" in host else host
    everywhere = " (listening on all addresses)" if host != serving.host else ""
    log.info(
        "Dashboard at http://%s:%d%s/%s", address, listener.getsockname()[1], serving.path_prefix, everywhere
    )
    keep_pauses_short()
    server.run()
