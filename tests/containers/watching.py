"""n8n and n8n-vitals in containers, as their user sees them: through their published ports."""

import html
import json
import re
import shutil
from contextlib import contextmanager
from pathlib import Path

from prometheus_client.parser import text_string_to_metric_families

from lab.builders import node, only_if, webhook
from lab.containers.project import compose_project, fetch, printed_command
from lab.editor import Editor
from lab.install import DEFAULT_N8N
from lab.processes import free_port, wait_for
from lab.vitals import COMMAND

PATIENCE_SECONDS = 300
PAYLOAD = "a-customers-secret"
ORDERS = webhook(
    "take-order",
    only_if("Out of stock?", "={{ $json.body.stock }}", "none"),
    node("Refuse order", "stopAndError", 1, {"errorMessage": PAYLOAD}),
)


class Watched:
    def __init__(self, project):
        self.project = project
        self.n8n = project.url("n8n", 5678)
        self.vitals = project.url("n8n-vitals", 10678)
        variables = dict(entry.split("=", 1) for entry in project.container("n8n-vitals")["Config"]["Env"])
        self.password = variables["VITALS_PASSWORD"]
        self.editor = Editor(self.n8n, DEFAULT_N8N)

    def get(self, path):
        return wait_for(lambda: fetch(self.vitals + path, self.password), path, PATIENCE_SECONDS, every=0.5)

    def page(self, path):
        return html.unescape(re.sub(r"<[^>]*>", "", self.get(path)))

    def status(self):
        return json.loads(self.get("/api/v1/status"))

    def series(self, name, **labels):
        """The values of a metric, where it has these labels."""
        samples = (
            s for family in text_string_to_metric_families(self.get("/metrics")) for s in family.samples
        )
        return [
            s.value for s in samples if s.name == f"n8n_vitals_{name}" and labels.items() <= s.labels.items()
        ]

    def until(self, condition, what):
        try:
            return wait_for(condition, what, PATIENCE_SECONDS, every=1)
        except TimeoutError as error:
            status = fetch(f"{self.vitals}/api/v1/status", self.password)
            raise AssertionError(f"{error}\n{status}\n{self.project.logs()}") from None

    def finding(self, finding_id):
        """Waits until it leads."""

        def leading():
            status = self.status()
            return next(
                (f for f in status["findings"] if (f["id"], f["key"]) == (finding_id, status["lead"])), None
            )

        return self.until(leading, finding_id)

    def until_all_is_well(self):
        def well():
            status = self.status()
            parts = [*status["sources"].values(), *status["collectors"].values()]
            return status["status"] == "ok" and all(part["up"] for part in parts) and status

        return self.until(well, "the status ok, with every source read")

    def _has_editor(self):
        return (fetch(f"{self.n8n}/rest/settings") or "").startswith('{"data"')

    def publish(self, *workflows):
        """In an n8n that has no owner yet."""
        self.until(self._has_editor, "n8n's editor")
        self.editor.set_up_owner()
        for workflow in workflows:
            self.editor.publish(workflow)

    def call(self, workflow, url=None, **body):
        """Tries until the webhook takes it, and returns the answer."""

        def answer():
            # While it starts, n8n answers every path with a sentence.
            text = fetch(f"{url or self.n8n}/webhook/{workflow['name']}", body=body | {"customer": PAYLOAD})
            return text and text.startswith("{") and json.loads(text)

        return self.until(answer, f"the webhook {workflow['name']}")

    def runs(self, workflow, status):
        workflow_id = self.editor.ids[workflow["name"]]
        return sum(self.series("workflow_executions_total", workflow_id=workflow_id, status=status))

    def assert_it_is_watching(self):
        """All is well, and each new run is counted once."""
        self.until(self._has_editor, "n8n's editor")
        self.until_all_is_well()
        before = self.runs(ORDERS, "success")
        for _ in range(3):
            self.call(ORDERS, stock="plenty")
        self.until(lambda: self.runs(ORDERS, "success") >= before + 3, "three more runs to be counted")
        assert self.runs(ORDERS, "success") == before + 3
        self.until_all_is_well()


@contextmanager
def after_init(engine, name, folder):
    """A running project of `projects/`, to which n8n-vitals was added by the command that `init` printed."""
    shutil.copytree(Path(__file__).with_name("projects") / name, folder, dirs_exist_ok=True)
    (folder / ".env").write_text(
        f"EDITOR_PORT={free_port()}\nPOSTGRES_PASSWORD='pa$s w#rd'\nREDIS_PASSWORD=r3d/s@\n"
    )
    with compose_project(engine, folder) as project:
        project.up()
        before = starts(project)
        project.run("sh", "-ec", printed_command(project.run(COMMAND, "init", "--port", str(free_port()))))
        assert starts(project).items() > before.items(), "the command must leave n8n running"

        watched = Watched(project)
        watched.publish(ORDERS)
        yield watched


def starts(project):
    return {found["Name"]: found["State"]["StartedAt"] for found in project.containers()}


def assert_stops_cleanly(project):
    """The engine sends SIGTERM, and kills what is left after the timeout, which gives the exit code 137."""
    container = project.container("n8n-vitals")["Id"]
    project.engine.run("stop", "-t", "10", container)
    assert project.container("n8n-vitals")["State"]["ExitCode"] == 0
    log = project.logs("n8n-vitals")
    assert log.endswith("Stopped\n") and "Traceback" not in log, log
