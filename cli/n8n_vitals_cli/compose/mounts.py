"""Gives our container, read-only, the files that n8n's variables name: secrets, certificates, SQLite."""

import os
import re
from pathlib import Path, PurePosixPath

from n8n_vitals.settings import SettingsError
from n8n_vitals_cli.compose.command import Model
from n8n_vitals_cli.compose.deployments import N8nDeployment, N8nService
from n8n_vitals_cli.compose.environment import Environment, literal
from n8n_vitals_cli.compose.platforms import PASTED, load_file
from n8n_vitals_cli.compose.project import Project

IMAGE_GROUP = "10678"
# n8n's mounts go below this, since many are at /data, where ours is.
MOUNT_ROOT = "/n8n"


def share_files(project: Project, deployment: N8nDeployment, environment: Environment) -> Model:
    """The service's keys for mounts and its user. It points `environment` at the mounted files."""
    keys: Model = {}
    for name, value in list(environment.values.items()):
        is_socket_folder = name == "DB_POSTGRESDB_HOST" and value.startswith("/")
        if not value or not (is_socket_folder or name.endswith(("_FILE", "_CA_CERTS", "_SQLITE_PATH"))):
            continue
        service = environment.origins.get(name, deployment.main)
        path = PurePosixPath(os.path.normpath(value.strip().strip("'\"")))
        if found := _secret_or_config(service, path):
            kind, entry = found
        elif volume := _volume(project, service, path, whole=name == "VITALS_SQLITE_PATH"):
            kind, entry = "volumes", volume
            environment.set(name, f"{MOUNT_ROOT}{path}")
        elif name == "NODE_EXTRA_CA_CERTS":
            environment.drop(name)
            environment.notes.append(
                f"{path} is part of the image of {service.name}. If Redis or PostgreSQL needs that CA, "
                "mount it in n8n-vitals too and set NODE_EXTRA_CA_CERTS."
            )
            continue
        elif name == "VITALS_SQLITE_PATH":
            has_host = service.value("DB_POSTGRESDB_HOST")
            raise SettingsError(
                ("DB_TYPE is not exactly postgresdb, so " if has_host else "")
                + f"{service.name} keeps its SQLite database in {path.parent}. That folder is on no named "
                "volume or bind mount, so no other container can read it. Copy it out with `docker compose "
                "cp` before you add a volume there: n8n loses its data when its container is replaced"
            )
        else:
            raise SettingsError(
                f"{name} of {service.name} names {path}, which is no secret, config or volume of that "
                "service, so n8n-vitals could not read it. Mount the file as a Compose secret"
            )
        if entry not in keys.setdefault(kind, []):
            keys[kind].append(entry)
    if not keys:
        return {}
    # Such files are often readable by n8n's user alone. The group keeps our own volume writable.
    user = deployment.main.user
    as_root = {"cap_add": ["DAC_OVERRIDE"]} if user.startswith("0:") else {}
    return keys | {"user": user, "group_add": [IMAGE_GROUP], **as_root}


def _secret_or_config(service: N8nService, path: PurePosixPath) -> tuple[str, Model] | None:
    for kind, folder in (("secrets", "/run/secrets"), ("configs", "/")):
        for entry in service.definition.get(kind) or ():
            if PurePosixPath(folder, entry.get("target") or entry["source"]) == path:
                return kind, {"source": entry["source"], "target": literal(str(path))}
    return None


def _volume(project: Project, service: N8nService, path: PurePosixPath, *, whole: bool) -> Model | None:
    """SQLite needs the `whole` folder, for the WAL beside the database."""
    needed = path.parent if whole else path
    volumes = [v for v in service.definition.get("volumes") or () if needed.is_relative_to(v["target"])]
    volume = max(volumes, key=lambda volume: len(volume["target"]), default=None)
    if volume is None or volume["type"] not in ("volume", "bind") or not volume.get("source"):
        return None
    source, target = volume["source"], PurePosixPath(volume["target"])
    entry: Model = {}
    if volume["type"] == "bind" and project.platform in PASTED:
        # The file was read from a copy, and the platform has its own place for relative paths.
        source = _written_source(project, service, volume["target"]) or literal(source)
    elif volume["type"] == "bind":
        source, target = literal(project_path(project, Path(source, needed.relative_to(target)))), needed
    elif subpath := (volume.get("volume") or {}).get("subpath"):
        entry = {"volume": {"subpath": literal(subpath)}}
    place = {"source": source, "target": literal(f"{MOUNT_ROOT}{target}")}
    return {"type": volume["type"], **place, "read_only": True, **entry}


def _written_source(project: Project, service: N8nService, target: str) -> str | None:
    for file in reversed(project.compose.files):
        services = (load_file(project.compose.folder / file) or {}).get("services", {})
        for mount in services.get(service.name, {}).get("volumes") or ():
            text = mount if isinstance(mount, str) else f"{mount.get('source')}:{mount.get('target')}"
            if found := re.fullmatch(rf"(.+):{re.escape(target)}/?(:.*)?", text):
                return found[1]
    return None


def project_path(project: Project, path: Path) -> str:
    """Relative where it is inside the project, so that the project can be moved."""
    root = project.compose.root
    return f"./{path.relative_to(root).as_posix()}" if path.is_relative_to(root) else str(path)
