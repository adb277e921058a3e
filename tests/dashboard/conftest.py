import os
import socket
import subprocess
import threading
import time
from contextlib import ExitStack

import pytest
from playwright.sync_api import expect, sync_playwright
from werkzeug.serving import make_server

from lab import install
from n8n_vitals.monitor import Monitor
from n8n_vitals.replay import Replay
from n8n_vitals.settings import load_settings
from n8n_vitals_dashboard import Access, create_app
from tests.dashboard.sources import replay_of
from tests.turns import turn_of

AXE = "axe-core@4.14.1"
PATIENCE_SECONDS = 60


@pytest.fixture(scope="session")
def cold_starts(tmp_path_factory):
    """The real monitor before its first samples, and after Redis and PostgreSQL both refused it."""
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{deaf.getsockname()[1]}"
        environment = {
            "VITALS_POSTGRES_URL": f"postgresql://vitals:s3cr3t@{address}/n8n",
            "VITALS_REDIS_URL": f"redis://:s3cr3t@{address}",
            "VITALS_INTERVAL_SECONDS": "0.2",
        }
        monitor = Monitor(load_settings(environment), tmp_path_factory.mktemp("history"))
        first = monitor.latest()
        monitor.start()
        try:
            deadline = time.monotonic() + PATIENCE_SECONDS
            while sum(bool(state.error) for state in monitor.latest().snapshot.report.sources.values()) < 2:
                assert time.monotonic() < deadline
                time.sleep(0.05)
            refused = monitor.latest()
        finally:
            monitor.stop()
    return first, refused


@pytest.fixture
def just_started(cold_starts):
    return _without_history(cold_starts[0])


@pytest.fixture
def sources_down(cold_starts):
    return _without_history(cold_starts[1])


def _without_history(publication):
    return Replay(publication, replay_of([], publication.snapshot).history, is_replay=False)


class Site:
    """The application on a port of its own. It can go away and come back there."""

    def __init__(self, app):
        self._app, self._port = app, 0
        self.start()
        self.url = f"http://127.0.0.1:{self._port}"

    def start(self):
        self._server = make_server("127.0.0.1", self._port, self._app, threaded=True)
        self._port = self._server.port
        self._thread = threading.Thread(target=self._server.serve_forever, args=[0.02], daemon=True)
        self._thread.start()

    def stop(self):
        self._server.shutdown()
        self._thread.join()


@pytest.fixture
def serve():
    with ExitStack() as stack:

        def start(source, **access):
            site = Site(create_app(source, Access(**access)))
            stack.callback(site.stop)
            return site

        yield start


# Playwright keeps an event loop running in this thread, which must be gone before other modules' tests.
@pytest.fixture(scope="module")
def browser():
    expect.set_options(timeout=PATIENCE_SECONDS * 1000)
    with turn_of("browsers"), sync_playwright() as playwright:
        only_loopback = "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"
        yield playwright.chromium.launch(executable_path=install.program("chromium"), args=[only_loopback])


@pytest.fixture
def visit(browser):
    """Opens a page. The test fails if any page logs an error or asks another origin for anything."""
    with ExitStack() as stack:
        pages = []

        def open_page(site, path="/", **options):
            context = stack.enter_context(
                browser.new_context(
                    **{"locale": "en-GB", "timezone_id": "UTC", "base_url": site.url} | options
                )
            )
            context.set_default_timeout(PATIENCE_SECONDS * 1000)
            page = context.new_page()
            page.errors, page.requested = [], []
            page.on("console", lambda m: page.errors.append(m.text) if m.type == "error" else None)
            page.on("pageerror", lambda error: page.errors.append(str(error)))
            page.on("request", lambda request: page.requested.append(request.url))
            pages.append((site, page))
            if path:
                page.goto(path)
            return page

        yield open_page
        for site, page in pages:
            assert page.errors == []
            assert [url for url in page.requested if not url.startswith(f"{site.url}/")] == []


@pytest.fixture(scope="session")
def axe():
    """The source of axe-core, installed from npm on first use."""
    home, programs = install.HOME / AXE, install.node().parent
    with install.locked(install.HOME / "axe.lock", "waiting for another install of axe-core"):
        script = home / "node_modules" / "axe-core" / "axe.min.js"
        if not script.exists():
            subprocess.run(
                [
                    programs / "npm",
                    "install",
                    "--prefix",
                    home,
                    "--ignore-scripts",
                    "--no-audit",
                    "--no-fund",
                    AXE,
                ],
                env=os.environ | {"PATH": f"{programs}{os.pathsep}{os.environ['PATH']}"},
                check=True,
            )
    return script.read_text()
