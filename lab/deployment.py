"""The whole lab: n8n, its servers, the services it calls and the traffic it gets."""

import html
import json
import random
import re
import urllib.request
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, suppress
from functools import cached_property
from pathlib import Path
from typing import Any, Self

from lab import install, service_workflows, sqlite, vitals
from lab.builders import Json, id_placeholder
from lab.downstream import Downstream
from lab.editor import Editor
from lab.fleet import Fleet, Shape
from lab.mail import MailServer
from lab.n8n_process import opener
from lab.processes import machine, wait_for
from lab.relay import Relay
from lab.servers import MARKER, N8N_USER, PgBouncer, Postgres, Redis
from lab.shop_database import ShopDatabase
from lab.traffic import Traffic
from lab.vitals import Vitals
from lab.workflows import furnished_dump

NORMAL_RATES = {"order-intake": 0.6, "inventory-sync": 0.5, "invoice-render": 0.35, "credit-check": 0.25}
"""Calls a second, for ten slots. They fill about a fifth of them."""

OTHER_USER = "reporting"
OTHER_PASSWORD = f"reporting-{MARKER}"


def shape_for(seed: int) -> Shape:
    """Seed 1 is two workers of five slots. Even seeds hide the concurrency from n8n-vitals."""
    workers, concurrency = ((2, 5), (2, 6), (3, 5))[(seed - 1) % 3]
    return Shape(workers, concurrency, concurrency_by_flag=seed % 2 == 0)


class Lab:
    def __init__(
        self,
        version: str = install.DEFAULT_N8N,
        seed: int = 1,
        shape: Shape | None = None,
        *,
        alone: bool = True,
    ) -> None:
        """Unless it is `alone`, the caller holds the `machine()`."""
        self._alone = alone
        self.version = version
        self.seed = seed
        self.usual_shape = shape or shape_for(seed)
        self.traffic = Traffic(seed)
        self.downstream = Downstream(seed)
        self._editors: dict[object, Editor] = {}

    def __enter__(self) -> Self:
        with ExitStack() as stack:
            if self._alone:
                stack.enter_context(machine())
            dump = furnished_dump(self.version)
            install.say(f"starting n8n {self.version}, PostgreSQL and Redis")
            self.postgres = stack.enter_context(Postgres())
            self.postgres.psql(dump, "-1", user=N8N_USER)
            self.postgres.execute(f"CREATE ROLE {OTHER_USER} LOGIN PASSWORD '{OTHER_PASSWORD}'")
            self.postgres.execute(f"GRANT ALL ON execution_entity TO {OTHER_USER}")
            vitals.grant_postgres(self.postgres)
            self.redis = stack.enter_context(Redis(password=f"redis-{MARKER}"))
            vitals.grant_redis(self.redis)
            self.pooler_link = stack.enter_context(Relay(self.postgres.port, source="127.0.0.4"))
            self.pgbouncer = PgBouncer(self.postgres, users={vitals.USER: vitals.PASSWORD})
            self.pgbouncer.target_port = self.pooler_link.port
            stack.callback(self.pgbouncer.close)
            stack.enter_context(self.downstream)
            address = f"http://127.0.0.1:{self.downstream.port}"
            proxy = {"HTTP_PROXY": address, "HTTPS_PROXY": address, "NO_PROXY": "127.0.0.1"}
            self.fleet = Fleet(self.version, self.postgres, self.pgbouncer, self.redis, proxy)
            stack.callback(self.fleet.close)
            stack.callback(self.traffic.stop)
            self.arrange(self.usual_shape)
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._stack.close()

    @cached_property
    def mail(self) -> MailServer:
        return self._stack.enter_context(MailServer())

    @cached_property
    def shop_database(self) -> ShopDatabase:
        return self._stack.enter_context(ShopDatabase())

    @property
    def editor(self) -> Editor:
        """There is one for each database, since it remembers what it has saved."""
        main = self.fleet.main
        database = main if self.fleet.shape.sqlite else self.postgres
        if database not in self._editors:
            self._editors[database] = Editor(main.n8n.url, self.version)
            self._editors[database].sign_in()
        self._editors[database].url = main.n8n.url  # Main may have been replaced by one on another port.
        return self._editors[database]

    def execute(self, statement: str, parameters: Sequence[object] | None = None) -> list[tuple[Any, ...]]:
        """Runs SQL on the database that n8n uses now."""
        if self.fleet.shape.sqlite:
            return sqlite.execute(self.fleet.main.database, statement.replace("%s", "?"), parameters or ())
        return self.postgres.execute(statement, parameters)

    def add_workflows(self, *workflows: Json) -> None:
        """Publishes those that are not there yet, with the credentials that they use."""
        for workflow in workflows:
            if workflow["name"] in self.editor.inactive:
                self.editor.activate(workflow["name"])
            if workflow["name"] in self.editor.ids:
                continue
            if any("credentials" in node for node in workflow["nodes"]):
                known = service_workflows.credentials(self.shop_database.link.port, self.mail.link.port)
                for name, (kind, data) in known.items():
                    if name not in self.editor.ids and id_placeholder(name) in json.dumps(workflow):
                        self.editor.save_credential(name, kind, data)
            self.editor.publish(workflow)

    def approve(self) -> None:
        """Follows the link in each mail that asks for an approval."""
        while self.mail.messages:
            if link := re.search(r'//([^/"]+)(/webhook-waiting/[^"]*)', self.mail.messages.popleft()):
                url = self.fleet.main.n8n.url + html.unescape(link[2])
                # n8n ignores what looks like a mail scanner.
                browser = "Mozilla/5.0 (X11; Linux x86_64; rv:140.0) Gecko/20100101 Firefox/140.0"
                # The link names the worker that sent it, and on 1.x its signature covers that host.
                headers = {"User-Agent": browser, "Host": link[1]}
                opener.open(urllib.request.Request(url, headers=headers), timeout=30).close()

    def arrange(self, shape: Shape, *, gently: bool = False) -> None:
        self.fleet.arrange(shape, gently=gently)
        self.traffic.port = self.downstream.n8n_port = self.fleet.front.n8n.port

    def normal_traffic(self) -> None:
        scale = random.Random(self.seed).uniform(0.9, 1.15) * self.fleet.shape.slots / 10
        for workflow, per_second in NORMAL_RATES.items():
            self.traffic.steady(workflow, per_second * scale)

    def vitals(
        self,
        settings: Mapping[str, str] | None = None,
        *,
        port: int | None = None,
        source: Path | None = None,
    ) -> Vitals:
        """An n8n-vitals for this deployment, not yet started."""
        return Vitals(self.vitals_settings() | dict(settings or {}), port=port, source=source)

    def vitals_settings(self) -> dict[str, str]:
        """A worker's environment, and n8n-vitals' own read-only logins."""
        if self.fleet.shape.sqlite:
            return self.fleet.env() | {"N8N_USER_FOLDER": str(self.fleet.main.n8n.folder)}
        logins = {"VITALS_POSTGRES_URL": self.postgres.url(vitals.USER, vitals.PASSWORD)}
        if not self.fleet.shape.regular:
            logins["VITALS_REDIS_URL"] = self.redis.url(vitals.REDIS_USER, vitals.PASSWORD)
        if self.fleet.shape.pooled:
            logins["VITALS_PGBOUNCER_URL"] = self.pgbouncer.url(vitals.USER, "pgbouncer")
        return self.fleet.env() | logins

    def workflow_id(self, name: str) -> str:
        return str(self.execute("SELECT id FROM workflow_entity WHERE name = %s", [name])[0][0])

    def backlog(self) -> tuple[int, int]:
        """Waiting and active jobs, or in regular mode executions, counted without n8n-vitals."""
        if self.fleet.shape.regular:
            # 2.x leaves an unsaved run as running, and marks it as deleted.
            query = 'SELECT status, count(*) FROM execution_entity WHERE "deletedAt" IS NULL GROUP BY 1'
            counts = dict(self.execute(query))
            return counts.get("new", 0), counts.get("running", 0)
        with self.redis.client() as client:
            lists = client.pipeline().llen("bull:jobs:wait").llen("bull:jobs:paused").llen("bull:jobs:active")
            waiting, paused, active = lists.execute()
        return waiting + paused, active

    def settle(self, shape: Shape | None = None, *, forget: bool = True) -> None:
        """Stops the traffic, mends servers and links, and works off the backlog.

        With `forget`, stored executions go too, so that the next n8n-vitals learns nothing from them.
        """
        self.traffic.stop()
        self.downstream.hurry()
        self.postgres.start()
        self.redis.start()
        vitals.grant_redis(self.redis)
        for link in (self.pooler_link, *(member.postgres_link for member in self.fleet.members.values())):
            link.latency_seconds, link.refusing = 0, False
        for name in ("mail", "shop_database"):
            if name in vars(self):  # It has been started.
                getattr(self, name).reset()
        if self.fleet.shape.sqlite:  # The next main gets a new file.
            self.fleet.close()
        else:
            self.arrange(self.fleet.shape)
        if self.fleet.members and not self._drained():
            # Jobs whose worker died stay active for a minute and more. Starting afresh is quicker.
            self.fleet.close()
            with self.redis.client() as client:
                client.flushall()
        self.arrange(shape or self.usual_shape)
        if forget:
            self.postgres.execute("TRUNCATE execution_entity CASCADE")
            self.postgres.execute("DELETE FROM workflow_statistics")
            self.postgres.execute("DELETE FROM insights_raw")
        self.downstream.reset()
        self.traffic.answers.clear()

    def _drained(self) -> bool:
        """Waits for as long as the backlog keeps changing."""
        with suppress(TimeoutError):
            while (before := self.backlog()) != (0, 0) or self._refills():
                wait_for(
                    lambda: self.backlog() != before or before == (0, 0), "the backlog to move", timeout=8
                )
            return True
        return False

    def _refills(self) -> bool:
        """Calls that n8n has accepted may take a moment more to become jobs."""
        with suppress(TimeoutError):
            return wait_for(lambda: self.backlog() != (0, 0), "late jobs", timeout=1.5)
        return False
