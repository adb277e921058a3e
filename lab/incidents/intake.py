"""Work that no longer gets in: pollers that fail, triggers that do not start, and calls that are refused."""

import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from uuid import uuid4

from lab import builders
from lab.builders import Json
from lab.deployment import OTHER_PASSWORD, OTHER_USER
from lab.incidents.scene import Expectation, Incident, Lever, Scene
from lab.processes import wait_for
from lab.relay import Relay
from lab.servers import MARKER
from lab.vitals import Vitals

_FEEDS = 10
_FEED = b'<?xml version="1.0"?><rss version="2.0"><channel><title>News</title></channel></rss>'
_NOT_THE_WORKERS: tuple[Lever, ...] = ("add_workers", "raise_pool")


def _publish(scene: Scene, workflow: Json) -> None:
    """Only for this scene. n8n may have unpublished it by the end."""
    editor = scene.lab.editor
    editor.publish(workflow)
    put_away = "UPDATE workflow_entity SET name = name || ' ' || id, \"isArchived\" = true WHERE id = %s"
    scene.undo.callback(scene.lab.execute, put_away, [editor.ids[workflow["name"]]])
    scene.undo.callback(editor.deactivate, workflow["name"])


def _republish(scene: Scene, name: str) -> None:
    scene.lab.editor.deactivate(name)
    scene.pause(2)
    scene.lab.editor.activate(name)


class _Feeds:
    """RSS triggers do not use n8n's proxy, so their feeds have a server of their own."""

    status = 200

    def publish(self, scene: Scene) -> None:
        feeds, self.status = self, 200

        class Handler(BaseHTTPRequestHandler):
            def do_GET(self) -> None:
                self.send_response(feeds.status)
                self.end_headers()
                self.wfile.write(_FEED)

            def log_message(self, *_: object) -> None:
                pass

        server = scene.undo.enter_context(ThreadingHTTPServer(("127.0.0.1", 0), Handler))
        threading.Thread(target=server.serve_forever, daemon=True).start()
        scene.undo.callback(server.shutdown)
        for number in range(_FEEDS):
            parameters = {
                "pollTimes": {"item": [{"mode": "everyMinute"}]},
                "feedUrl": f"http://127.0.0.1:{server.server_port}/{number}?key={MARKER}",
            }
            trigger = builders.node("Feed", "rssFeedReadTrigger", 1, parameters)
            _publish(scene, builders.chain(f"news-{number}", trigger, builders.call("File", "archive")))

    def fail(self, _: Scene) -> None:
        self.status = 503


class _Events:
    """A Postgres Trigger, whose server can be made unreachable."""

    link: Relay

    def publish(self, scene: Scene) -> None:
        self.link = scene.undo.enter_context(Relay(scene.lab.postgres.port, source="127.0.0.51"))
        login = {"database": "n8n", "user": OTHER_USER, "password": OTHER_PASSWORD}
        server = {"host": self.link.host, "port": self.link.port}
        scene.lab.editor.save_credential("stock events", "postgres", server | login)
        parameters = {"triggerMode": "listenTrigger", "channelName": "stock", "options": {}}
        credentials = builders.credential("postgres", "stock events")
        trigger = builders.node("On stock", "postgresTrigger", 1, parameters, credentials=credentials)
        _publish(scene, builders.chain("stock-events", trigger, builders.call("Book", "erp")))

    def restart_main_without(self, scene: Scene) -> None:
        scene.lab.fleet.main.n8n.stop()
        self.link.refusing = True
        scene.lab.fleet.main.n8n.start()

    def mend(self, scene: Scene, _: Vitals) -> None:
        self.link.refusing = False
        _republish(scene, "stock-events")


def publish_returns(scene: Scene) -> None:
    _publish(scene, builders.webhook("returns", builders.call("Book", "erp")))
    scene.traffic.steady("returns", 0.5)


def lose_a_registration(scene: Scene) -> None:
    """With its entry in n8n's cache, which would go within the hour."""
    scene.lab.execute("""DELETE FROM webhook_entity WHERE "webhookPath" = 'returns'""")
    with scene.lab.redis.client() as client:
        client.delete("n8n:cache:webhook:POST-returns")


def _signed(credential: str) -> Json:
    workflow = builders.webhook("payments", builders.call("Book", "erp"))
    workflow["nodes"][0]["parameters"]["authentication"] = "headerAuth"
    workflow["nodes"][0]["credentials"] = builders.credential("httpHeaderAuth", credential)
    return workflow


def publish_payments(scene: Scene) -> None:
    for name, value in (("old signature", f"header-{MARKER}"), ("new signature", f"{uuid4()}-{MARKER}")):
        scene.lab.editor.save_credential(name, "httpHeaderAuth", {"name": "X-Signature", "value": value})
    _publish(scene, _signed("old signature"))
    scene.traffic.steady("payments", 0.5)
    scene.traffic.steady(f"wp-admin-{MARKER}", 0.5)
    scene.vitals_settings |= {
        "VITALS_N8N_URLS": scene.lab.fleet.main.n8n.url,
        "VITALS_READ_N8N_METRICS": "true",
    }


def change_the_secret(scene: Scene) -> None:
    scene.lab.editor.publish_edit(_signed("new signature"))


def publish_exports(scene: Scene) -> None:
    _publish(scene, builders.webhook("bulk-export", builders.call("Locate", "geocoder")))


def crash_three_runs(scene: Scene) -> None:
    main, geocoder = scene.lab.fleet.main.n8n, scene.downstream["geocoder"]
    scene.traffic.stop()
    scene.traffic.burst("bulk-export", 3)
    wait_for(lambda: geocoder.in_progress == 3 and scene.lab.backlog() == (0, 3), "only those to be running")
    scene.pause(2)  # n8n finds crashed runs in its event log, which it writes a moment late.
    main.kill()
    main.start()
    scene.lab.normal_traffic()


def _failing(reason: str, beside: tuple[str, ...] = (), **subject: str) -> Expectation:
    return Expectation(
        "trigger_failing", reason=reason, subject=subject, never=_NOT_THE_WORKERS, beside=beside
    )


feeds, events = _Feeds(), _Events()
METRICS = {"N8N_METRICS": "true", "N8N_METRICS_INCLUDE_WEBHOOK_METRICS": "true"}
AUTODEACTIVATION = {"N8N_WORKFLOW_AUTODEACTIVATION_ENABLED": "true"}

INCIDENTS = (
    Incident(
        "feeds-down",
        "Ten RSS triggers poll once a minute, and their feeds answer 503.",
        _failing("poll_errors", host="127.0.0.1"),
        feeds.fail,
        feeds.publish,
        normal_seconds=10,
    ),
    Incident(
        "trigger-not-started",
        "Main restarts while the server of a Postgres Trigger cannot be reached.",
        _failing("not_started", ("main_down",), workflow="stock-events", node="On stock"),
        events.restart_main_without,
        events.publish,
        events.mend,
        normal_seconds=10,
        begins_after_cause=True,
    ),
    Incident(
        "webhook-unregistered",
        "A published webhook loses its registration, and its callers get 404.",
        _failing("webhook_unregistered", workflow="returns"),
        lose_a_registration,
        publish_returns,
        lambda scene, _: _republish(scene, "returns"),
        normal_seconds=10,
    ),
    Incident(
        "webhook-secret-changed",
        "A webhook gets a new secret that its callers do not have, while a scanner tries other paths.",
        _failing("webhook_errors", workflow="payments"),
        change_the_secret,
        publish_payments,
        shape={"regular": True, "concurrency": 10, "settings": METRICS},
        normal_seconds=10,
        n8n_major=2,  # 1.x has no webhook metrics.
    ),
    Incident(
        "switched-off",
        "n8n is killed with three runs of one workflow in it, and unpublishes that workflow when it is back.",
        _failing(
            "switched_off", ("main_down", "executions_lost", "workflow_failing"), workflow="bulk-export"
        ),
        crash_three_runs,
        publish_exports,
        shape={"regular": True, "concurrency": 10, "settings": AUTODEACTIVATION},
        normal_seconds=10,
        begins_after_cause=True,
    ),
)
