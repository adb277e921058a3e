"""What a person does in n8n's editor, through the REST API behind it."""

import json
import urllib.error
import urllib.request
from typing import Any

from lab.builders import CORE, Json, id_placeholder
from lab.n8n_process import opener
from lab.servers import MARKER

OWNER_EMAIL = "owner@lab.localhost"
OWNER_PASSWORD = f"Owner-{MARKER}"


class Editor:
    def __init__(self, url: str, version: str) -> None:
        self.url = url
        self.ids: dict[str, str] = {}
        """Of the workflows, credentials and data tables that were saved here, by name."""
        self.inactive: set[str] = set()
        """The names of the workflows that were deactivated here."""
        self._version = version
        self._versions: dict[str, str] = {}
        self._headers = {"Content-Type": "application/json"}

    def set_up_owner(self) -> None:
        owner = {"email": OWNER_EMAIL, "firstName": "Lab", "lastName": "Owner", "password": OWNER_PASSWORD}
        self._send("owner/setup", owner)

    def sign_in(self) -> None:
        self._send("login", {"emailOrLdapLoginId": OWNER_EMAIL, "password": OWNER_PASSWORD})

    def save_credential(self, name: str, kind: str, data: Json) -> None:
        self.ids[name] = self._send("credentials", {"name": name, "type": kind, "data": data})["id"]

    def create_data_table(self, name: str, project_id: str) -> None:
        table = {"name": name, "columns": [{"name": "note", "type": "string"}]}
        self.ids[name] = self._send(f"projects/{project_id}/data-tables", table)["id"]

    def publish(self, workflow: Json) -> None:
        """Saves a new workflow and activates it."""
        saved = self._send("workflows", workflow | {"active": False})
        self.ids[saved["name"]], self._versions[saved["name"]] = saved["id"], saved["versionId"]
        # 2.x runs only a published sub-workflow or error workflow, and 1.x refuses to activate one.
        is_subworkflow = workflow["nodes"][0]["type"] in (
            CORE + "executeWorkflowTrigger",
            CORE + "errorTrigger",
        )
        if not (is_subworkflow and self._version.startswith("1.")):
            self.activate(saved["name"])

    def activate(self, name: str) -> None:
        self._send(f"workflows/{self.ids[name]}/activate", {"versionId": self._versions[name]})
        self.inactive.discard(name)

    def save_draft(self, workflow: Json) -> str:
        """Returns the new version. On 2.x the published one goes on running. On 1.x the edit takes effect."""
        saved = self._send(f"workflows/{self.ids[workflow['name']]}?forceSave=true", workflow, "PATCH")
        return str(saved["versionId"])

    def publish_edit(self, workflow: Json) -> None:
        self._versions[workflow["name"]] = self.save_draft(workflow)
        self.activate(workflow["name"])

    def deactivate(self, name: str) -> None:
        self._send(f"workflows/{self.ids[name]}/deactivate", {})
        self.inactive.add(name)

    def archive(self, name: str) -> None:
        self._send(f"workflows/{self.ids[name]}/archive", {})

    def delete(self, name: str) -> None:
        """Of an archived workflow."""
        self._send(f"workflows/{self.ids[name]}", {}, "DELETE")
        del self.ids[name]

    def stop_execution(self, execution_id: int) -> None:
        self._send(f"executions/{execution_id}/stop", {})

    def _send(self, path: str, body: Json, method: str = "POST") -> Any:
        text = json.dumps(body)
        for name, saved_id in self.ids.items():
            text = text.replace(id_placeholder(name), saved_id)
        request = urllib.request.Request(
            f"{self.url}/rest/{path}", text.encode(), self._headers, method=method
        )
        try:
            with opener.open(request, timeout=120) as response:
                if cookie := response.headers["Set-Cookie"]:
                    self._headers["Cookie"] = cookie.partition(";")[0]
                return json.load(response)["data"]
        except urllib.error.HTTPError as refusal:
            raise RuntimeError(f"n8n refused {path} {body.get('name', '')}: {refusal.read(500)!r}") from None
