"""Without a password, a foreign Host reads nothing, and every way in that we describe stays open.

The names are only headers. Every request goes to the server that the test started on 127.0.0.1.
"""

import base64
import http.client
import re
from contextlib import closing
from pathlib import Path

import pytest

from n8n_vitals.replay import open_example
from n8n_vitals.settings import SettingsError, load_serving
from n8n_vitals_dashboard import Access, create_app

ROOT = Path(__file__).parents[2]

OURS = [
    *(
        "localhost",
        "LOCALHOST:10678",
        "localhost.:10678",
        "vitals.localhost",
        "127.0.0.1:10678",
        "[::1]:10678",
    ),
    *("10.42.0.7:10678", "[fd00::7]:10678", "[fe80::1%eth0]:10678", "host.docker.internal:10678"),
    *("n8n-vitals:10678", "shop_n8n-vitals_1:10678", "n8n-vitals.railway.internal"),
    *("shop-n8n-vitals.n8n.svc:10678", "n8n-vitals.n8n.svc.cluster.local.:10678"),
    *("vitals.example.com", "Vitals.Example.com:443", "vm1.example.net:10678", "a.b.corp.example"),
    "xn--bro-hoa.example",
]
FOREIGN = [
    *("rebound.example", "rebound.example.:10678", "localhost.rebound.example", "127.0.0.1.rebound.example"),
    *("n8n-vitals.n8n.svc.rebound.example", "rebound.notinternal", "printer.local", "re_bound.example"),
    *("vitals.example.com.rebound.example", "a.vitals.example.com", "example.com", "notcorp.example"),
    *("localhost:1@rebound.example", "localhost,rebound.example", "rebound.example..", "re$bound.example"),
]
NAMED = {
    "VITALS_PUBLIC_URL": "https://vitals.example.com/vitals",
    "VITALS_PATH_PREFIX": "/vitals",
    "VITALS_ALLOWED_HOSTS": "http://VM1.example.net:10678/, *.corp.example büro.example",
}


def ask(server, path, host, **headers):
    with closing(http.client.HTTPConnection("127.0.0.1", server.port, timeout=60)) as connection:
        connection.putrequest("GET", path, skip_host=True)
        for name, value in (headers | ({"Host": host} if host else {})).items():
            connection.putheader(name, value)
        connection.endheaders()
        answer = connection.getresponse()
        return answer.status, answer.read().decode()


def test_a_real_server_answers_only_to_names_that_no_web_site_can_have(start):
    server = start("replay", environment=NAMED)

    for path in ("/metrics", "/api/v1/status", "/api/v1/scale", "/vitals/runbooks/"):
        assert {host: ask(server, path, host)[0] for host in OURS} == dict.fromkeys(OURS, 200)
        assert {host: ask(server, path, host)[0] for host in FOREIGN} == dict.fromkeys(FOREIGN, 403)
    assert {host: ask(server, "/", host)[0] for host in OURS} == dict.fromkeys(OURS, 200)
    # A load balancer's check may have no Host, and a platform's has a name of the platform's.
    assert ask(server, "/metrics", None)[0] == 200
    assert ask(server, "/healthz", "healthcheck.platform.example") == (200, "ok\n")

    proxied = {"X-Forwarded-For": "192.0.2.7", "X-Forwarded-Proto": "https", "User-Agent": "Prometheus/3"}
    for path in ("/vitals/", "/metrics"):
        # As nginx sends it by default, and as a page could.
        assert ask(server, path, "127.0.0.1", **proxied, **{"X-Forwarded-Host": "ops.example"})[0] == 200
        assert ask(server, path, "rebound.example", **proxied, **{"X-Forwarded-Host": "localhost"})[0] == 403


def test_with_a_password_any_name_will_do(start):
    server = start("replay", environment={"VITALS_PASSWORD": "x"})
    login = "Basic " + base64.b64encode(b"admin:x").decode()

    assert ask(server, "/metrics", "any.example", Authorization=login)[0] == 200
    assert {ask(server, "/metrics", host)[0] for host in ("any.example", "localhost")} == {401}


def test_every_route_gives_a_foreign_name_only_the_way_out():
    app = create_app(open_example(), Access())
    paths = {re.sub(r"<.*?>", "1", rule.rule) for rule in app.url_map.iter_rules()} - {"/healthz"}
    assert len(paths) > 20

    for path in (*paths, "/no-such-page"):
        for method in ("GET", "POST", "OPTIONS"):
            answer = app.test_client().open(path, method=method, headers={"Host": "rebound.example"})
            assert (answer.status_code, len(answer.text) < 200) == (403, True), path
            assert "VITALS_ALLOWED_HOSTS" in (answer.json["reason"] if "/api/" in path else answer.text)


def test_every_address_in_the_manual_and_the_deployment_files_needs_no_setting():
    files = [ROOT / "README.md", *ROOT.glob("docs/*.md"), *ROOT.glob("deploy/**/*.y*ml")]
    text = re.sub(r"\{\{.*?\}\}", "name", "\n".join(file.read_text() for file in files))
    hosts = set(re.findall(r"(?://|targets: \[)([\w.-]+:10678)", text))

    assert {"n8n-vitals:10678", "name.name.svc:10678", "localhost:10678"} <= hosts
    assert [host for host in hosts if not Access().answers_to(host)] == []


def test_the_name_that_it_listens_on_is_its_own():
    serving = load_serving({"VITALS_ALLOW_ANONYMOUS": "true"}, "vm1.example.net:10678")
    assert Access(host_names=serving.host_names).answers_to("vm1.example.net:10678")


@pytest.mark.parametrize("names", ["*", "*.", ".", "a.example;b.example", "vitals.*", "a.example/vitals"])
def test_what_is_no_host_name_is_refused(names):
    with pytest.raises(SettingsError, match=r"^VITALS_ALLOWED_HOSTS must be"):
        load_serving({"VITALS_ALLOWED_HOSTS": names})
