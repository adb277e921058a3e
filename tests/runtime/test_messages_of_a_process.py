"""The real command, with real threads, signals and HTTP receivers. Its servers are not there."""

import base64
import re
import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
from click.testing import CliRunner

from lab.processes import free_port, wait_for
from n8n_vitals.monitor import Monitor
from n8n_vitals.outputs.notifications import heartbeat
from n8n_vitals.settings import SettingsError, load_settings
from n8n_vitals_cli.main import main
from tests.runtime.messaging import OPSGENIE

BLIND_AT_ONCE = """
from n8n_vitals.outputs import notifications
from n8n_vitals_cli.main import main
notifications.BLIND_SECONDS = 0
main()
"""


@pytest.mark.long
def test_a_message_outlasts_kill_9_and_a_rolling_update_and_waits_for_no_other_receiver(
    start, nowhere, new_receiver, tmp_path, monkeypatch
):
    monkeypatch.setattr("tests.runtime.conftest.COMMAND", [sys.executable, "-c", BLIND_AT_ONCE])
    broken, hanging, working = new_receiver(), new_receiver(), new_receiver()
    broken.answers = [503] * 1000
    hanging.open.clear()
    urls = ", ".join(receiver.url for receiver in (broken, hanging, working))
    environment = nowhere | {"VITALS_NOTIFY_URLS": urls, "VITALS_DATA_DIR": str(tmp_path / "data")}

    def waiting(server):
        return [receiver["waiting"] for receiver in server.status()["receivers"]]

    old = start("serve", environment=environment)
    wait_for(lambda: waiting(old) == [1, 1, 0], "a message that only one receiver has taken")
    new = start("serve", environment=environment)
    wait_for(lambda: "Just started" not in new.status()["summary"], "the first tick of the new process")
    old.kill()
    broken.answers = []

    wait_for(lambda: broken.messages and waiting(new) == [0, 1, 0], "the stored message")
    assert (
        broken.titles() == working.titles() == ["n8n: Warning: n8n-vitals cannot tell whether n8n is healthy"]
    )


def test_the_heartbeat_goes_on_only_while_ticks_succeed(nowhere, new_receiver, tmp_path, monkeypatch):
    receiver = new_receiver()
    receiver.answers = [404]
    url = f"http://me:p%40ss@127.0.0.1:{receiver.server_port}/api/push/s3cr3t/?status=up&msg=All well&ping="
    monkeypatch.setattr(heartbeat, "RETRY_SECONDS", 0)
    monitor = Monitor(load_settings(nowhere | {"VITALS_HEARTBEAT_URL": url}), tmp_path)

    def tick():
        monitor.tick(())
        if thread := monitor._heartbeat._thread:
            thread.join()
        return monitor._heartbeat.health.problem, len(receiver.visits)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(monitor._assessor, "assess", None)
        assert tick() == (None, 0)
    assert [tick(), tick(), tick()] == [("answered 404 Not Found", 1), (None, 2), (None, 2)]
    assert b'receiver_up{receiver="Heartbeat"} 1.0' in monitor.latest().metrics
    monitor._heartbeat._due_at -= 60
    assert tick() == (None, 3)
    monitor.stop()
    login = f"Basic {base64.b64encode(b'me:p@ss').decode()}"
    assert receiver.visits[-1] == ("/api/push/s3cr3t/?status=up&msg=All%20well&ping=", login)


def test_a_heartbeat_url_that_is_none_is_refused_without_being_quoted(nowhere):
    with pytest.raises(SettingsError, match=r"^VITALS_HEARTBEAT_URL must be a URL that starts with [^3]*$"):
        load_settings(nowhere | {"VITALS_HEARTBEAT_URL": "hc-ping.test/s3cr3t"})


def test_notify_test_says_how_each_receiver_answered(nowhere, new_receiver):
    good, bad = new_receiver(), new_receiver()
    bad.answers = [403]
    settings = nowhere | {
        "VITALS_NAME": "Acme",
        "VITALS_NOTIFY_URLS": f"{good.url} {bad.url} json://127.0.0.1:{free_port()}/s3cr3t",
        "VITALS_HEARTBEAT_URL": f"http://127.0.0.1:{good.server_port}/s3cr3t",
    }
    result = CliRunner().invoke(main, ["notify-test"], env=settings)

    assert result.output.splitlines() == [
        "OK      JSON accepted it with 200.",
        "FAILED  JSON #2 answered 403 Forbidden. Check URL number 2 of VITALS_NOTIFY_URLS.",
        "FAILED  JSON #3 refused the connection. Check URL number 3 of VITALS_NOTIFY_URLS.",
        "OK      Heartbeat accepted it with 200.",
    ]
    assert (result.exit_code, good.titles()) == (1, ["Acme: Test"])


def test_notify_test_leaves_no_alert_open_and_needs_a_receiver(nowhere, world):
    result = CliRunner().invoke(main, ["notify-test"], env=nowhere | {"VITALS_NOTIFY_URLS": OPSGENIE})
    assert (result.exit_code, len(world.opsgenie.events()), world.opsgenie.open_alerts()) == (0, 2, {})

    result = CliRunner().invoke(main, ["notify-test"], env=nowhere)
    assert result.exit_code == 2 and re.search("set VITALS_NOTIFY_URLS", result.output)


def test_an_answer_with_a_malformed_header_does_not_put_the_url_in_the_log(nowhere, caplog):
    class Sloppy(BaseHTTPRequestHandler):
        def do_POST(self):
            self.rfile.read(int(self.headers["Content-Length"]))
            self.wfile.write(b"HTTP/1.0 200 OK\r\nContent-Length: 0\r\nno colon here\r\n\r\n")

    with HTTPServer(("127.0.0.1", 0), Sloppy) as server:
        threading.Thread(target=server.handle_request, daemon=True).start()
        url = f"json://127.0.0.1:{server.server_port}/s3cr3t"
        result = CliRunner().invoke(main, ["notify-test"], env=nowhere | {"VITALS_NOTIFY_URLS": url})
    assert result.exit_code == 0
    assert "s3cr3t" not in caplog.text + result.output
