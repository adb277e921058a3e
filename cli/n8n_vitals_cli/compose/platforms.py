"""Tells from a project's files whether something other than `docker compose` starts it."""

import json
import os
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Literal

import yaml
from pydantic import BaseModel, ValidationError

from n8n_vitals.settings import SettingsError
from n8n_vitals.settings.files import read_text
from n8n_vitals_cli.compose.command import Model

Platform = Literal["compose", "swarm", "coolify", "dokploy", "portainer"]
PASTED: tuple[Platform, ...] = ("coolify", "dokploy", "portainer")
"""These keep the file themselves, and take no second one."""

_COOLIFY_VARIABLE = re.compile(r"\bSERVICE_(FQDN|URL|USER|PASSWORD|BASE64)_\w+")
_PLAIN_VALUES = {"merge": "<<", "null": "~|null|", "bool": "[Tt]rue|[Ff]alse", "int": "0|[1-9][0-9]*"}
_FOLDERS: dict[Platform, str] = {
    "coolify": r"/data/coolify/",
    "dokploy": r"/etc/dokploy/",
    "portainer": r"(^/data|portainer[^/]*(/_data)?)/compose/[0-9]+/",
}


class _Loader(yaml.SafeLoader):
    """As in Compose's YAML 1.2, `no` and `22:22` are text. Compose itself judges tags such as !reset."""


_Loader.yaml_implicit_resolvers = {}
for _kind, _pattern in _PLAIN_VALUES.items():
    _Loader.add_implicit_resolver(f"tag:yaml.org,2002:{_kind}", re.compile(f"(?:{_pattern})$"), None)
_Loader.add_multi_constructor("!", lambda *_: None)


class _Service(BaseModel):
    volumes: list[str | Model] | None = None
    env_file: str | list[str | Model] | None = None


class _File(BaseModel):
    """The parts that are read here, without Compose."""

    services: dict[str, _Service]
    volumes: dict[str, Model | None] | None = None


def load_file(path: Path) -> Model | None:
    """A Compose file as it is written. None for anything else, of which Compose will say what is wrong."""
    with suppress(SettingsError, yaml.YAMLError, ValidationError, RecursionError):
        model = yaml.load(read_text(path, path.name), _Loader)
        _File.model_validate(model)
        return dict(model)
    return None


def platform_at(path: Path) -> Platform | None:
    """The one that keeps its projects there."""
    return next((name for name, folder in _FOLDERS.items() if re.search(folder, path.as_posix())), None)


def pasting_platform(paths: Sequence[Path]) -> tuple[Platform, str] | None:
    """With the sign of it, in words."""
    models = [load_file(path) or {} for path in paths]
    text = json.dumps([model.get("services") for model in models], default=str)
    if "coolify.managed" in text:
        raise SettingsError(
            f"Coolify wrote {paths[0]}, and writes it anew at each deployment. Save the text of the "
            "resource's Compose editor as compose.yaml in an empty folder, and run init there"
        )
    if name := platform_at(paths[0].resolve()):
        return name, "it is in that platform's folder"
    if found := _COOLIFY_VARIABLE.search(text) or re.search("exclude_from_hc", text):
        return "coolify", f"it uses {found[0]}"
    if found := re.search(r'dokploy-network|(?<=")\.\./files/', text):
        return "dokploy", f"it uses {found[0]}"
    if re.search(r'[/"]stack\.env"', text):
        return "portainer", "it uses stack.env"
    if all(models) and not any("include" in model for model in models):
        declared = {name for model in models for name in model.get("volumes") or ()}
        if undeclared := [name for model in models for name in _volumes(model) if name not in declared]:
            return "coolify", f"it does not declare the volume {undeclared[0]}, which Compose would refuse"
    return None


def swarm_sign(model: Model) -> str | None:
    """Of a project as Compose resolves it. Compose takes these keys, but does nothing with them."""
    services: dict[str, Model] = model.get("services") or {}
    needs = (need for keys in services.values() for need in (keys.get("depends_on") or {}).values())
    if (
        any(need.get("condition") != "service_started" for need in needs)
        or any("network_mode" in keys or "image" not in keys for keys in services.values())
        or any(keys.get("driver") == "bridge" for keys in (model.get("networks") or {}).values())
    ):
        return None  # A stack does not work with these.
    deploys = {name: keys.get("deploy") or {} for name, keys in services.items()}
    signs = [
        *(f"it reaches {host} by a stack's name" for host, _ in stack_hosts(services)),
        *(
            f"{name} has deploy.{key}"
            for name, deploy in deploys.items()
            for key in ("placement", "labels", "endpoint_mode")
            if deploy.get(key)
        ),
        *(
            f"{name} is an overlay network"
            for name, keys in (model.get("networks") or {}).items()
            if keys.get("driver") == "overlay" and not keys.get("external")
        ),
        *(
            f"{name} is an external secret"
            for name, keys in (model.get("secrets") or {}).items()
            if keys.get("external")
        ),
    ]
    return next(iter(signs), None)


def stack_hosts(services: dict[str, Model]) -> Iterator[tuple[str, str | None]]:
    """n8n's hosts of the form STACK_SERVICE, each with the stack's name if the service is in these files."""
    names = {
        *services,
        *(keys.get(key) for keys in services.values() for key in ("container_name", "hostname")),
    }
    networks = (network for keys in services.values() for network in (keys.get("networks") or {}).values())
    names.update(alias for network in networks for alias in (network or {}).get("aliases", ()))
    for keys in services.values():
        for variable in ("DB_POSTGRESDB_HOST", "QUEUE_BULL_REDIS_HOST"):
            host = ((keys.get("environment") or {}).get(variable) or "").removeprefix("tasks.")
            if host not in names and re.fullmatch(r"[\w-]+_[\w-]+", host):
                stacks = [host.removesuffix(f"_{name}") for name in services if host.endswith(f"_{name}")]
                if stacks or {"mode", "restart_policy"} & (keys.get("deploy") or {}).keys():
                    yield host, min(stacks, key=len, default=None)


def readable_text(paths: Sequence[Path], root: Path) -> str | None:
    """The files without what only their platform understands or supplies. None if they are no YAML."""
    documents = []
    for path in paths:
        if (model := load_file(path)) is None:
            return None
        model["volumes"] = dict.fromkeys(_volumes(model)) | (model.get("volumes") or {})
        model["name"] = "pasted"
        for name, service in model["services"].items():
            service.pop("exclude_from_hc", None)
            for mount in service.get("volumes") or ():
                for key in ("content", "is_directory", "isDirectory") * isinstance(mount, dict):
                    mount.pop(key, None)
            _leave_out_missing_env_files(name, service, root)
        # The platform has the values of required variables, and we do not.
        documents.append(
            re.sub(r"\$\{(\w+):?\?[^}]*\}", r"${\1}", json.dumps(model, ensure_ascii=False, default=str))
        )
    return "\n---\n".join(documents)


def _leave_out_missing_env_files(name: str, service: Model, root: Path) -> None:
    entries = service.get("env_file") or []
    entries = [entries] if isinstance(entries, str) else entries
    missing = [it for it in entries if isinstance(it, str) and not os.path.exists(root / it)]  # noqa: PTH110
    if missing and "n8n" in f"{name} {service.get('image')}":
        raise SettingsError(
            f"{name} takes its settings from {missing[0]}, which its platform writes. Save the variables "
            f"from the platform's page as {os.path.normpath(root / missing[0])}, and run init again"
        )
    if missing:
        service["env_file"] = [entry for entry in entries if entry not in missing]


def _volumes(model: Model) -> Iterator[str]:
    """The named volumes that its services mount."""
    for service in model["services"].values():
        for mount in service.get("volumes") or ():
            if isinstance(mount, dict):
                source = mount.get("source") if mount.get("type", "volume") == "volume" else None
            else:
                source = str(mount).partition(":")[0] if ":" in str(mount) else None
            if re.fullmatch(r"\w[\w.-]+", str(source or "")):
                yield str(source)
