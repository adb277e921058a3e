"""Our services as a stack file of their own, so that deploying it leaves n8n's services as they are."""

from n8n_vitals_cli.compose.command import Model
from n8n_vitals_cli.compose.platforms import load_file
from n8n_vitals_cli.compose.project import Project

TEMPORARY_FOLDER = {"type": "tmpfs", "target": "/tmp"}
# Swarm refuses or ignores these.
_NOT_FOR_SWARM = ("restart", "group_add", "tmpfs", "pull_policy", "links", "external_links", "network_mode")


def as_stack(project: Project, override: Model, mains: dict[str, Model]) -> Model:
    """`mains` has, for each of our services, the definition of the n8n that it watches."""
    services = {name: _service(keys, mains[name]) for name, keys in override["services"].items()}
    files = [load_file(project.compose.folder / file) or {} for file in project.compose.files]
    # Docker before 23 needs a version, and the same one in all files of a command.
    stack: Model = {"version": str(files[0].get("version", "3.8")), "services": services}
    for kind in ("networks", "volumes", "secrets", "configs"):
        entries = (entry for keys in services.values() for entry in keys.get(kind, ()))
        used = {entry.get("source") if isinstance(entry, dict) else entry for entry in entries}
        theirs = {name: keys or {} for file in files for name, keys in (file.get(kind) or {}).items()}
        if declared := {name: theirs[name] for name in theirs if name in used} | override.get(kind, {}):
            stack[kind] = declared
    return stack


def _service(keys: Model, main: Model) -> Model:
    service = {key: value for key, value in keys.items() if key not in _NOT_FOR_SWARM}
    service.pop("ports", None)  # It would publish our loopback port on every address of every node.
    service["extra_hosts"] = [entry.replace("=", ":", 1) for entry in keys.get("extra_hosts", ())]
    if "group_add" in keys:
        service["user"] = f"{keys['user'].partition(':')[0]}:{keys['group_add'][0]}"
    if "tmpfs" in keys:
        service["volumes"] = [*keys["volumes"], TEMPORARY_FOLDER]
    # Volumes stay on their node: n8n's, and ours with the history.
    constraints = ((main.get("deploy") or {}).get("placement") or {}).get("constraints")
    service.setdefault("deploy", {"placement": {"constraints": constraints or ["node.role == manager"]}})
    return {key: value for key, value in service.items() if value != []}
