"""Real monitors on one data directory, with scripted findings, a clock of the test's, and mock services.

Requests go through Apprise and `requests`, and end in the transport: nothing leaves the process.
"""

import json
import re
from collections import defaultdict
from dataclasses import replace
from types import SimpleNamespace
from urllib.parse import unquote, urlsplit

import requests

from n8n_vitals.model.snapshot import Snapshot
from n8n_vitals.monitor import Monitor
from n8n_vitals.settings import load_settings
from tests.runtime.builders import NO_WORKFLOWS, T0, finding, report

CHAT = "json://me:s3cr3t@chat.test/hook"
PAGERDUTY = "pagerduty://s3cr3t@key"
OPSGENIE = "opsgenie://s3cr3t"


def failing(number, severity="warning", **fields):
    fields = {"summary": f"[w{number}] fails", "subject": {"workflow_id": f"w{number}"}} | fields
    return finding("workflow_failing", severity, key=f"workflow_failing:w{number}", **fields)


class Service:
    """It keeps what it accepts. `fault` may answer a request with a status and headers, or raise."""

    def __init__(self):
        self.tries, self.accepted, self.fault = [], [], lambda request: None

    def titles(self):
        return [message["title"] for message in self.accepted]

    def events(self):
        """As a pager: whether each request opens or closes, the alert's key, and its priority."""
        found = []
        for sent in self.accepted:
            if closed := re.search(r"/alerts/(.*)/close", sent["url"]):
                found.append(("close", unquote(closed[1]), None))
            elif "alias" in sent:
                found.append(("open", sent["alias"], sent["priority"]))
            elif sent["event_action"] == "trigger":
                found.append(("open", sent["dedup_key"], sent["payload"]["severity"]))
            else:
                found.append(("close", sent["dedup_key"], None))
        return found

    def open_alerts(self):
        last = {key: (action, priority) for action, key, priority in self.events()}
        return {key: priority for key, (action, priority) in last.items() if action == "open"}


class World:
    def __init__(self, directory, monkeypatch):
        self.directory, self.at = directory, T0
        self.findings, self.fields, self.workflows = [], {}, NO_WORKFLOWS
        self.running, self.services = [], defaultdict(Service)
        self.chat, self.pagerduty = self.services["chat.test"], self.services["events.pagerduty.com"]
        self.opsgenie = self.services["api.opsgenie.com"]
        monkeypatch.setattr(requests.adapters.HTTPAdapter, "send", lambda _, sent, **__: self._answer(sent))
        monkeypatch.setattr(requests.sessions, "get_environ_proxies", lambda *_, **__: {})

    def start(self, urls=CHAT, public_url=None, **variables):
        environment = {"VITALS_POSTGRES_URL": "postgresql://127.0.0.1/unused", "VITALS_NOTIFY_URLS": urls}
        process = _Process(self, load_settings(environment | variables), public_url)
        self.running.append(process)
        return process

    def stop(self, process):
        self.running.remove(process)
        process.stop()

    def kill(self, process):
        """Nothing that it does from now on reaches the disk."""
        if process in self.running:
            self.running.remove(process)
            process._store._use_memory()

    def run(self, seconds=5, *, step=5):
        for _ in range(seconds // step):
            self.at += step
            for process in list(self.running):
                process.tick(())
                assert "A bug" not in process.latest().snapshot.report.summary
                while process in self.running and process._notifier.deliver():
                    pass

    def show(self, *findings, seconds=5, step=5, **fields):
        self.findings, self.fields = list(findings), fields
        self.run(seconds, step=step)

    def close(self):
        for process in list(self.running):
            self.stop(process)

    def _answer(self, request):
        service, body = self.services[urlsplit(request.url).hostname], json.loads(request.body)
        body["url"] = request.url
        service.tries.append(self.at)
        status, headers = service.fault(body) or (200, {})
        if status == 200:
            service.accepted.append(body)
        answer = requests.Response()
        answer.status_code, answer._content, answer.request = status, b'{"requestId": "1"}', request
        answer.headers.update(headers)
        return answer


class _Process(Monitor):
    """It is never started, so it has no threads and reads nothing."""

    def __init__(self, world, settings, public_url):
        self._world = world
        super().__init__(settings, world.directory, public_url=public_url)
        self._notifier._clock = self.now
        self._store.submit = self._store.write
        self._assessor = SimpleNamespace(assess=self._assess, memory=lambda: None)

    def now(self):
        return self._world.at

    def _assess(self, samples, now, silences):
        world = self._world
        shown = [
            replace(it, muted=next((s.reason for s in silences if s.covers(it)), it.muted))
            for it in world.findings
        ]
        return Snapshot(report(now, *shown, **world.fields), self._deployment, workflows=world.workflows)
