"""The override file: one service for each n8n deployment, checked with Compose before it is written."""

import secrets
import shlex
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import yaml

from n8n_vitals.settings import SettingsError
from n8n_vitals.settings.files import read_text
from n8n_vitals_cli.compose.command import Model
from n8n_vitals_cli.compose.deployments import N8nDeployment
from n8n_vitals_cli.compose.environment import Environment, environment_for
from n8n_vitals_cli.compose.mounts import MOUNT_ROOT, project_path, share_files
from n8n_vitals_cli.compose.network import OWN_NETWORK, connect
from n8n_vitals_cli.compose.platforms import PASTED
from n8n_vitals_cli.compose.project import SERVICE, Project, environment_of
from n8n_vitals_cli.compose.stack import TEMPORARY_FOLDER, as_stack

HEADER = """\
# Written by `n8n-vitals init`. It holds the dashboard's password, so keep it out of version control.
# After you change n8n's settings, run `n8n-vitals init --force`. It keeps the VITALS_ settings that you add.
"""
EXEC_LINE = "# To run a command in its container: "
# An env file of n8n's must not replace these, which the image sets.
_OF_THE_IMAGE = {"PORT": "10678", "PATH": "/opt/n8n-vitals/bin:/usr/local/bin:/usr/bin:/bin"}
_RENEWED_SETTINGS = (
    *("VITALS_N8N_URLS", "VITALS_SQLITE_PATH", "VITALS_LISTEN"),
    *("VITALS_WORKER_CONCURRENCY", "VITALS_MAIN_POOL_SIZE", "VITALS_WEBHOOK_POOL_SIZE"),
)
_RENEWED_KEYS = (
    *("build", "image", "env_file", "environment", "volumes", "secrets", "configs", "user", "group_add"),
    *("networks", "network_mode", "ports", "extra_hosts", "dns", "dns_search", "links", "external_links"),
    *("read_only", "tmpfs", "cap_add", "cap_drop", "pull_policy"),
)


@dataclass(frozen=True, slots=True)
class Watcher:
    """One n8n-vitals service."""

    name: str
    port: int
    deployment: N8nDeployment
    environment: Environment
    keys: Model


def plan_watchers(
    project: Project, deployments: list[N8nDeployment], port_for: Callable[[str], int]
) -> list[Watcher]:
    watchers: list[Watcher] = []
    for deployment in deployments:
        name = f"{SERVICE}-{deployment.main.name}" if watchers else SERVICE
        if name in project.services:
            raise SettingsError(
                f"The project already has a service called {name}, so there is nothing to add"
            )
        environment, port = environment_for(project, deployment), port_for(name)
        keys = connect(project, deployment, environment, port) | share_files(project, deployment, environment)
        watchers.append(Watcher(name, port, deployment, environment, keys))
    return watchers


def override_text(project: Project, watchers: list[Watcher], image: Model, earlier: dict[str, Model]) -> str:
    """Compose reads a draft, and where it gives another value than n8n has, the value is copied."""
    password = "${VITALS_PASSWORD}" if project.has_our_password else secrets.token_hex(12)

    def model() -> Model:
        services = {w.name: _service(project, w, image, password) for w in watchers}
        return _model({name: _with_additions(new, earlier.get(name) or {}) for name, new in services.items()})

    draft, _ = project.compose.resolve(_dump(model()))
    for watcher in watchers:
        _correct(watcher.environment, environment_of(draft["services"][watcher.name]))
    project.compose.resolve(_dump(final := model()))
    if project.platform == "swarm":
        final = as_stack(project, final, {w.name: w.deployment.main.definition for w in watchers})
        for name, service in final["services"].items():
            service |= {key: value for key, value in earlier.get(name, {}).items() if key == "ports"}
    return f"{HEADER}{EXEC_LINE}{exec_command(project, watchers[0].name)} check\n{_dump(final)}"


def exec_command(project: Project, service: str) -> str:
    """The start of a shell command that runs n8n-vitals in that service's container."""
    if project.platform == "compose":
        return shlex.join([*project.compose.program, "-p", project.name, "exec", service, "n8n-vitals"])
    name = f"{project.stack}_{service}" if project.stack else service
    return f'docker exec "$(docker ps --quiet --filter name={shlex.quote(name)})" n8n-vitals'


def earlier_services(path: Path) -> dict[str, Model]:
    """Those of an override file from an earlier run."""
    try:
        services = yaml.safe_load(read_text(path, path.name))["services"]
        return {name: {**keys, "environment": {**keys["environment"]}} for name, keys in services.items()}
    except (yaml.YAMLError, KeyError, TypeError, AttributeError):
        raise SettingsError(
            f"{path} is not laid out as init wrote it, so its settings cannot be kept. Move it away first"
        ) from None


def _with_additions(service: Model, earlier: Model) -> Model:
    """Keeps the password, and the settings, mounts and keys that were added to the file by hand."""
    settings = {
        name: text
        for name, text in earlier.get("environment", {}).items()
        if name.startswith("VITALS_") and name not in _RENEWED_SETTINGS and text is not None
    }
    # That address is init's own last resort, and must not hide one that n8n has been given since.
    has_address = {"N8N_EDITOR_BASE_URL", "N8N_WEBHOOK_URL", "WEBHOOK_URL"} & service["environment"].keys()
    if has_address and str(settings.get("VITALS_EDITOR_URL")).startswith("http://localhost:"):
        del settings["VITALS_EDITOR_URL"]
    mounts = [
        mount
        for mount in earlier.get("volumes", [])[1:]
        if not (isinstance(mount, dict) and str(mount.get("target")).startswith(f"{MOUNT_ROOT}/"))
        and mount != TEMPORARY_FOLDER
    ]
    return {
        **service,
        "environment": {name: _Quoted(text) for name, text in (service["environment"] | settings).items()},
        "volumes": service["volumes"] + mounts,
        **{key: value for key, value in earlier.items() if key not in _RENEWED_KEYS},
    }


def _correct(environment: Environment, got: dict[str, str]) -> None:
    for name, value in environment.values.items():
        # An expression from an included file means something else here.
        if got.get(name) != value:
            environment.references.pop(name, None)
            environment.from_env_file.discard(name)
    # An env file comes whole. What we have no use for, above all n8n's encryption key, is blanked.
    for name in sorted(got.keys() - environment.values.keys()):
        if not name.startswith("VITALS_"):
            environment.set(name, _OF_THE_IMAGE.get(name, ""))


def _service(project: Project, watcher: Watcher, image: Model, password: str) -> Model:
    keys, environment = dict(watcher.keys), watcher.environment
    written = project.written.get(watcher.deployment.main.name, {})
    env_files = (
        [_env_file(project, entry) for entry in written["env_file"]] if environment.from_env_file else []
    )
    # A platform puts the services that name no network on one of its own.
    if project.platform in PASTED and keys.get("networks") == ["default"]:
        del keys["networks"]
    # Compose cannot put a secret or config that is not a file into a read-only container.
    read_only = {} if {"secrets", "configs"} & keys.keys() else {"read_only": True, "tmpfs": ["/tmp"]}
    return {
        **image,
        "restart": "unless-stopped",
        **({"env_file": env_files} if env_files else {}),
        "environment": environment.written() | {"VITALS_PASSWORD": password},
        "volumes": [f"{watcher.name}-data:/data", *keys.pop("volumes", ())],
        **keys,
        **read_only,
        "cap_drop": ["ALL"],
    }


def _env_file(project: Project, entry: str | Model) -> str | Model:
    details = {"path": entry} if isinstance(entry, str) else dict(entry)
    path = details.pop("path")
    # The path is as it was written, with its variables, apart from the folder that Compose put in front.
    path = project_path(project, Path(path)) if Path(path).is_absolute() else path
    if details.get("required", True):
        details.pop("required", None)
    return {"path": path, **details} if details else str(path)


def _model(services: dict[str, Model]) -> Model:
    model: Model = {"services": services, "volumes": {f"{name}-data": {} for name in services}}
    if any(OWN_NETWORK in service.get("networks", ()) for service in services.values()):
        model["networks"] = {OWN_NETWORK: {}}
    return model


def _dump(model: Model) -> str:
    return yaml.dump(model, Dumper=_Dumper, sort_keys=False, allow_unicode=True, width=10**6)


class _Quoted(str):
    """Compose reads YAML 1.2, in which 1e3 and 0o17 are numbers. PyYAML would leave them bare."""


class _Dumper(yaml.SafeDumper):
    def ignore_aliases(self, data: object) -> bool:
        return True

    def increase_indent(self, flow: bool = False, indentless: bool = False) -> None:
        super().increase_indent(flow, indentless=False)


_Dumper.add_representer(
    _Quoted, lambda dumper, text: dumper.represent_scalar("tag:yaml.org,2002:str", str(text), style='"')
)
