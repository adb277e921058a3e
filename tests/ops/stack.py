"""A real Prometheus and Alertmanager on the shipped files, with every duration shortened."""

import json
import re
import threading
import urllib.error
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlencode
from urllib.request import Request

import yaml

from lab import install
from lab.n8n_process import opener
from lab.processes import Process
from lab.servers import Server
from tests.ops.files import DEPLOY, RULES

SPEED_UP = 10


def hurried(text):
    """The same YAML, with its ranges, waits and intervals divided by SPEED_UP."""

    def shorten(found):
        seconds = int(found[1]) * {"s": 1, "m": 60, "h": 3600}[found[2]]
        return f"{seconds * 1000 // SPEED_UP}ms"

    return re.sub(r"(?:(?<=\[)|(?<=: ))(\d+)([smh])(?=\]|$)", shorten, text, flags=re.MULTILINE)


class _Api(Server):
    def call(self, path, body=None, **parameters):
        url = f"http://{self.host}:{self.port}{path}?{urlencode(parameters)}"
        request = Request(url, body and json.dumps(body).encode(), {"Content-Type": "application/json"})
        try:
            with opener.open(request, timeout=60) as response:
                return response.read().decode()
        except urllib.error.HTTPError as refusal:
            raise ConnectionError(f"{path} {parameters}: {refusal.read().decode()}") from None

    def _ready(self):
        try:
            return self.call("/-/ready")
        except OSError:
            return False


class Prometheus(_Api):
    """deploy/prometheus.yml, with its one job repeated for each of `jobs`: a name and its targets."""

    def __init__(self, jobs, alertmanager, password="unused"):
        super().__init__("prometheus")
        config = yaml.safe_load(hurried((DEPLOY / "prometheus.yml").read_text()))
        (self.folder / "rules.yml").write_text(hurried(RULES.read_text()))
        (self.folder / "password").write_text(password)
        (job,) = config["scrape_configs"]
        job["basic_auth"]["password_file"] = "password"
        config["rule_files"] = ["rules.yml"]
        config["scrape_configs"] = [
            job | {"job_name": name, "static_configs": [{"targets": targets}]}
            for name, targets in jobs.items()
        ]
        (receiving,) = config["alerting"]["alertmanagers"]
        receiving["static_configs"] = [{"targets": [f"{alertmanager.host}:{alertmanager.port}"]}]
        (self.folder / "prometheus.yml").write_text(yaml.safe_dump(config))

    def get(self, endpoint, **parameters):
        return json.loads(self.call(f"/api/v1/{endpoint}", **parameters))["data"]

    def firing(self, **labels):
        alerts = self.get("alerts")["alerts"]
        return [a for a in alerts if a["state"] == "firing" and labels.items() <= a["labels"].items()]

    def rule_errors(self):
        return [rule["lastError"] for rule in self.get("rules")["groups"][0]["rules"] if "lastError" in rule]

    def _spawn(self):
        flags = [f"--web.listen-address={self.host}:{self.port}", "--rules.alert.resend-delay=6s"]
        places = ["--config.file=prometheus.yml", "--storage.tsdb.path=data"]
        return Process([install.program("prometheus"), *flags, *places], self.log)


class Alertmanager(_Api):
    """deploy/alertmanager.yml, with each receiver a webhook that keeps what it is sent."""

    def __init__(self):
        super().__init__("alertmanager")
        received = self._received = []

        class Webhook(BaseHTTPRequestHandler):
            def do_POST(self):
                received.append(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
                self.send_response(200)
                self.end_headers()

            def log_message(self, *arguments):
                pass

        self._webhook = ThreadingHTTPServer((self.host, 0), Webhook)
        threading.Thread(target=self._webhook.serve_forever, args=[0.05], daemon=True).start()
        config = yaml.safe_load(hurried((DEPLOY / "alertmanager.yml").read_text()))
        for receiver in config["receivers"]:
            receiver["webhook_configs"] = [{"url": f"http://{self.host}:{self._webhook.server_port}/"}]
        (self.folder / "alertmanager.yml").write_text(yaml.safe_dump(config))

    def sent(self, receiver, job):
        """The notifications so far, in order."""
        return [n for n in self._received if (n["receiver"], n["groupLabels"]["job"]) == (receiver, job)]

    def alerts(self, job):
        return json.loads(self.call("/api/v2/alerts", filter=f'job="{job}"'))

    def close(self):
        super().close()
        self._webhook.shutdown()
        self._webhook.server_close()

    def _spawn(self):
        flags = [f"--web.listen-address={self.host}:{self.port}", "--cluster.listen-address="]
        places = ["--config.file=alertmanager.yml", "--storage.path=data"]
        return Process([install.program("prometheus-alertmanager"), *flags, *places], self.log)
