"""A real `n8n-vitals serve` process, read as Prometheus and an operator read it."""

import os

from lab.processes import Process, wait_for
from lab.servers import MARKER
from lab.vitals import COMMAND, Vitals

FIGURES = {
    "redis": ("queue_", "workers", "slots", "processes", "redis_", "desired_workers"),
    "sessions": ("pg_", "connection_budget_"),
    "tables": (
        "open_executions",
        "overdue_waits",
        "executions_",
        "workflow_executions",
        "table_",
        "pruning_",
    ),
}
"""The beginnings of the metrics that each connection's readings give."""

NOT_MEASURED = ("queue_wait_limit_seconds", "queue_backlog_expected")


class Metrics(dict):
    """Values by series, spelt as in the exposition but without `n8n_vitals_`."""

    def figures(self, *connections):
        starts = tuple(start for connection in connections for start in FIGURES[connection])
        return [name for name in self if name.startswith(starts) and not name.startswith(NOT_MEASURED)]

    def up(self, collector):
        return self.get(f'collector_up{{collector="{collector}"}}') == 1

    def has(self, finding):
        return self.get(f'finding_severity{{finding="{finding}"}}', 0) > 0

    @property
    def ok(self):
        return self.get('status{status="ok"}') == 1


class Served(Vitals):
    def __init__(self, settings, wrapper=()):
        """`wrapper` is a command that ends by executing its further arguments. It runs in `folder`."""
        super().__init__(settings)
        self._wrapper = wrapper

    def _spawn(self):
        self.env_file.write_text("".join(f"{name}={value}\n" for name, value in self.settings.items()))
        flags = [
            f"--listen={self.host}:{self.port}",
            f"--data-dir={self.data_dir}",
            "--env-file",
            self.env_file,
        ]
        return Process([*self._wrapper, COMMAND, "serve", *flags], self.log, env={"PATH": os.environ["PATH"]})

    def metrics(self):
        lines = (line.rpartition(" ") for line in self.get("/metrics").splitlines() if line[:1] != "#")
        return Metrics((name.removeprefix("n8n_vitals_"), float(value)) for name, _, value in lines)

    def until(self, condition, what, timeout=90):
        """The first metrics that meet the condition."""
        try:
            return wait_for(lambda: condition(now := self.metrics()) and now, what, timeout, every=0.25)
        except TimeoutError as error:
            raise AssertionError(f"{error}\n{self.status()['summary']}\n{self.logged()}") from None

    def logged(self):
        return self.log.read_text()

    def assert_discreet(self):
        """No password and no traceback, wherever a person might look."""
        for text in (self.logged(), *map(self.get, ("/metrics", "/api/v1/status"))):
            assert MARKER not in text, text
            assert "Traceback" not in text, text
            assert "Please report it" not in text, text
