"""Lets real nodes fail in many ways, and keeps what n8n stored of each run as the tests' fixtures."""

import argparse
import gzip
import json
import re
from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import Any

from psycopg.rows import dict_row

from lab import install
from lab import service_workflows as flows
from lab.builders import Json, call, credential, node, webhook
from lab.deployment import Lab
from lab.fleet import Shape
from lab.processes import wait_for
from lab.servers import MARKER
from lab.service_workflows import ERROR_OUTPUT, GO_ON, RETRY

FIXTURES = install.ROOT / "tests" / "collectors" / "payloads"

_RUNNER = {
    "N8N_RUNNERS_ENABLED": "true",
    "N8N_RUNNERS_MAX_CONCURRENCY": "2",
    "N8N_RUNNERS_MAX_OLD_SPACE_SIZE": "160",
    "N8N_RUNNERS_TASK_REQUEST_TIMEOUT": "8",
    "N8N_RUNNERS_TASK_TIMEOUT": "12",
}
_SHAPE = Shape(workers=1, concurrency=40, pool_size=10, settings=_RUNNER)


def _variants(name: str, make: Callable[..., Json]) -> list[Json]:
    ways: dict[str, Json] = {"": {}, "-continues": GO_ON, "-error-output": ERROR_OUTPUT, "-retries": RETRY}
    return [make(name + suffix, **options) for suffix, options in ways.items()]


def _node_variants(name: str, make: Callable[..., Json]) -> list[Json]:
    return _variants(name, lambda variant, **options: webhook(variant, make(**options)))


_OVER_HTTP = [
    *_variants("agent", flows.agent),
    *_variants("chain", flows.llm_chain),
    flows.agent("agent-2", version=2.2),
    flows.llm_chain("chain-anthropic", flows.anthropic_model()),
    *_node_variants("openai", flows.ask_openai)[:2],
    *_node_variants("gitlab", flows.read_repository)[:3],
    *_node_variants("http", lambda **options: call("Call warehouse", "warehouse", **options)),
]
_OAUTH = _node_variants("oauth", flows.call_with_oauth)[:2]
_POSTGRES = [*_node_variants("postgres", flows.query)[:3], *flows.with_subworkflow("nested", flows.query())]
_SLEEPING = flows.with_subworkflow("nested-busy", flows.query("SELECT pg_sleep(6)"))
_OTHER_DATABASES = [
    webhook(
        "mysql",
        node(
            *("Read orders", "mySql", 2.4, {"operation": "executeQuery", "query": "SELECT 1", "options": {}}),
            credentials=credential("mySql", "Shop MySQL"),
        ),
    ),
]
_MAIL = _node_variants("mail", flows.send_mail)[:2]
_CODE = _node_variants("code", flows.score_order)[:2]
_THROWING = webhook("code-throws", flows.code("Check", "throw new Error($input.first().json.body.text)"))
_TIMED = [
    webhook("timed", call("Create order", "erp"), call("Call warehouse", "warehouse"), executionTimeout=4),
    flows.agent("timed-agent", settings={"executionTimeout": 4}),
]
_OTHERS = [
    webhook("approval", flows.ask_approval(), call("Create order", "erp")),
    webhook("edited", call("Call warehouse", "warehouse")),
    flows.paging("paging", "erp"),
    flows.notifying("notifying", "edited"),
]

_STORED = """
SELECT e.id, w.name AS workflow, e.status, e.mode, d.data, d."workflowData"::text AS definition,
       extract(epoch FROM e."createdAt")::float8 AS created,
       extract(epoch FROM e."startedAt")::float8 AS started,
       extract(epoch FROM e."stoppedAt")::float8 AS stopped
FROM execution_entity e
JOIN execution_data d ON d."executionId" = e.id
JOIN workflow_entity w ON w.id = e."workflowId"
ORDER BY e.id
"""


class Capture:
    def __init__(self, lab: Lab) -> None:
        self.lab = lab
        self.faults: dict[int, str] = {}
        """What was wrong during each execution, by its id."""

    def start(self, workflows: Iterable[Json], **fields: object) -> None:
        """Returns once every run has its row: n8n 1.x answers the caller before it writes one."""
        count = "SELECT count(*) FROM execution_entity WHERE mode = 'webhook'"
        names = [each["name"] for each in workflows if each["nodes"][0]["name"] == "Webhook"]
        expected = self.lab.postgres.execute(count)[0][0] + len(names)
        for name in names:
            self.lab.traffic.call(name, fields)
        wait_for(lambda: self.lab.postgres.execute(count)[0][0] >= expected, "the runs to be created")

    def finish(self, fault: str) -> None:
        wait_for(lambda: not self.ids("new", "running"), f"the runs under {fault}", timeout=120)
        new = set(self.ids("success", "error", "canceled", "crashed")) - self.faults.keys()
        self.faults |= dict.fromkeys(new, fault)
        install.say(f"{fault}: {len(new)} runs")

    def run(self, fault: str, workflows: Iterable[Json], **fields: object) -> None:
        self.start(workflows, **fields)
        self.finish(fault)

    def ids(self, *statuses: str) -> list[int]:
        query = "SELECT id FROM execution_entity WHERE status = ANY(%s)"
        return [row[0] for row in self.lab.postgres.execute(query, [list(statuses)])]

    def stored(self) -> list[dict[str, Any]]:
        with self.lab.postgres.connect(row_factory=dict_row) as connection:
            rows = connection.execute(_STORED).fetchall()
        return [{"fault": self.faults[row["id"]], **row} for row in rows if row["id"] in self.faults]


def _http_faults(capture: Capture) -> None:
    downstream = capture.lab.downstream
    capture.run("none", [*_OVER_HTTP, *_OAUTH, *_POSTGRES, *_MAIL, *_CODE, *_OTHERS[2:]])
    for fault, status in (
        ("429", 429),
        ("quota", 429),
        ("503", 503),
        ("401", 401),
        ("400", 400),
        ("reset", 0),
    ):
        downstream.models.out_of_credit = fault == "quota"
        for name in ("openai", "anthropic", "gitlab", "warehouse"):
            downstream[name].error_status, downstream[name].error_ratio = status, 1
        capture.run(fault, _OVER_HTTP)
    downstream.reset()
    for name, status in (("crm", 401), ("login", 400)):
        downstream[name].error_status, downstream[name].error_ratio = status, 1
    capture.run("refresh", _OAUTH)
    downstream.reset()
    downstream["openai"].error_status, downstream["openai"].next_errors = 503, 1
    downstream["warehouse"].error_status, downstream["warehouse"].next_errors = 503, 1
    capture.run("passing", [w for w in _OVER_HTTP if w["name"] in ("chain-retries", "http-retries")])


def _database_and_mail_faults(capture: Capture) -> None:
    database, mail = capture.lab.shop_database, capture.lab.mail

    def under(fault: str, workflows: Iterable[Json]) -> None:
        capture.run(fault, workflows)
        database.reset()
        mail.reset()

    under("busy", [*_SLEEPING] * 5)
    database.server.execute("DROP TABLE orders")
    mail.replies["RCPT"] = "550 5.1.1 No such user"
    under("missing", [*_POSTGRES, *_MAIL])
    database.fill()
    mail.replies[""] = "421 4.3.2 Service not available"
    under("full", [*_POSTGRES, *_MAIL])
    database.change_password()
    mail.replies["AUTH"] = "535 5.7.8 Authentication failed"
    under("password", [*_POSTGRES, *_MAIL])
    mail.replies["MAIL"] = "450 4.7.1 Too many messages, slow down"
    under("429", _MAIL)
    database.link.refuse()
    mail.link.refuse()
    under("refused", [*_POSTGRES, *_MAIL, *_OTHER_DATABASES])
    database.link.refusing = mail.link.refusing = True
    under("reset", [*_POSTGRES, *_MAIL])
    database.link.black_hole = True
    under("silent", _POSTGRES)


def _pauses_and_edits(capture: Capture) -> None:
    lab = capture.lab
    lab.traffic.call("approval")
    wait_for(lambda: capture.ids("waiting"), "the run to pause")
    lab.editor.save_draft(webhook("edited", call("Call warehouse", "carrier")))
    for text in (f"Order 17 of {MARKER} has no price", "Order 9 of Ann has no price", "429 apples"):
        capture.start([_THROWING], text=text)
    capture.run("none", _OTHERS[1:2])
    for service in ("warehouse", "openai"):
        lab.downstream[service].seconds = 15
    capture.run("hung", _TIMED)
    lab.downstream.reset()
    lab.downstream["warehouse"].seconds = 15
    lab.traffic.call("http")
    [running] = wait_for(lambda: capture.ids("running"), "the run to start")
    wait_for(lambda: lab.downstream["warehouse"].in_progress, "its call")
    lab.editor.stop_execution(running)
    capture.finish("stopped")
    lab.approve()
    wait_for(lambda: not capture.ids("waiting"), "the run to go on")
    capture.finish("none")


def _runner_faults(capture: Capture) -> None:
    capture.run("runner-short", _CODE * 3, ms=3000)
    capture.run("runner-busy", _CODE * 3, ms=10_000)
    capture.run("runner-timeout", _CODE, ms=60_000)
    capture.run("runner-died", _CODE, hoard=True)
    external = {"N8N_RUNNERS_MODE": "external", "N8N_RUNNERS_AUTH_TOKEN": MARKER}
    capture.lab.arrange(replace(_SHAPE, settings=_RUNNER | external))
    capture.run("runner-missing", _CODE)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m lab.payloads", description=__doc__)
    parser.add_argument("--n8n", nargs="+", choices=install.N8N_VERSIONS, default=install.N8N_VERSIONS)
    for version in parser.parse_args().n8n:
        with Lab(version, shape=_SHAPE) as lab:
            groups = (_OVER_HTTP, _OAUTH, _POSTGRES, _SLEEPING, _OTHER_DATABASES, _MAIL, _CODE, _TIMED)
            lab.add_workflows(*(w for group in groups for w in group), _THROWING, *_OTHERS)
            capture = Capture(lab)
            for faults in (_http_faults, _database_and_mail_faults, _pauses_and_edits, _runner_faults):
                faults(capture)
                lab.downstream.reset()
            text = "".join(json.dumps(row) + "\n" for row in capture.stored())
        # Stack traces name the folder that n8n is installed in.
        text = re.sub(r"/[\w./-]*/n8n/[\d.]+/node_modules", "/node_modules", text)
        FIXTURES.mkdir(exist_ok=True)
        (FIXTURES / f"{version}.jsonl.gz").write_bytes(gzip.compress(text.encode(), mtime=0))


if __name__ == "__main__":
    main()
