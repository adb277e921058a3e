"""Finds n8n's processes among a project's services, and groups those that share a database."""

import re
from dataclasses import dataclass
from pathlib import PurePosixPath
from typing import Literal

from n8n_vitals.settings import SettingsError
from n8n_vitals_cli.compose.command import Model
from n8n_vitals_cli.compose.dockerfile import built_image
from n8n_vitals_cli.compose.project import Project

Role = Literal["main", "worker", "webhook"]

_ONE_OFF_COMMAND = re.compile(r"(import|export|db|update|publish|license|user-management|list):.*|execute")
_INSTALLS_N8N = re.compile(r"n8n(io|-io)/n8n(?![\w-])|\b(install|add|i)\b.* n8n(@|\s|$)", re.MULTILINE)
_RUNNER_IMAGE = re.compile(r"n8n(io|-io)/runners\b")
_OTHER_PROGRAM = re.compile(r"runner|mcp|vitals|backup|exporter|postgres|redis|nginx|proxy|autoscal")
_DATABASE_DEFAULTS = {
    "DB_POSTGRESDB_HOST": "localhost",
    "DB_POSTGRESDB_DATABASE": "n8n",
    "DB_POSTGRESDB_SCHEMA": "public",
    "DB_TABLE_PREFIX": "",
}


@dataclass(frozen=True, slots=True)
class N8nService:
    name: str
    role: Role
    definition: Model
    environment: dict[str, str]
    words: tuple[str, ...]
    """Of its entrypoint and command."""

    def value(self, name: str) -> str:
        """As n8n reads it: without outer space and quotes."""
        return self.environment.get(name, "").strip().strip("'\"")

    def is_on(self, name: str) -> bool:
        return self.value(name).lower() in ("true", "1")

    def number(self, name: str, default: int) -> int:
        return int(self.value(name)) if re.fullmatch(r"-?[0-9]{1,9}", self.value(name)) else default

    @property
    def replicas(self) -> int:
        deploy: Model = {"replicas": self.definition.get("scale", 1)} | (self.definition.get("deploy") or {})
        return int(deploy["replicas"])

    @property
    def uses_sqlite(self) -> bool:
        """n8n also falls back to it when DB_TYPE is misspelt, as in `postgres`."""
        return self.value("DB_TYPE") not in ("postgresdb", "mysqldb", "mariadb") and not self.value(
            "DB_TYPE_FILE"
        )

    @property
    def sqlite_path(self) -> str:
        home = "/root" if self.user.startswith("0:") else "/home/node"
        folder = PurePosixPath(self.value("N8N_USER_FOLDER") or self.value("HOME") or home, ".n8n")
        return str(folder / (self.value("DB_SQLITE_DATABASE") or "database.sqlite"))

    @property
    def user(self) -> str:
        """As numbers, since our image does not have the user names of n8n's."""
        numbers = {"node": "1000", "root": "0"}
        user, _, group = str(self.definition.get("user") or "node").partition(":")
        return ":".join(numbers.get(part, part) for part in (user, group or user))

    @property
    def concurrency(self) -> int | None:
        """A worker's, where it is set. n8n lets the variable win over the flag."""
        flag = re.search(r"--concurrency[= ]([0-9]{1,9})(?!\S)", " ".join(self.words))
        limit = self.number("N8N_CONCURRENCY_PRODUCTION_LIMIT", -1)
        return limit if limit > 0 else int(flag[1]) or None if flag else None


@dataclass(frozen=True, slots=True)
class N8nDeployment:
    services: tuple[N8nService, ...]

    def of_role(self, role: Role) -> list[N8nService]:
        return [service for service in self.services if service.role == role]

    @property
    def main(self) -> N8nService:
        """On a machine that runs only workers, one of those."""
        return (self.of_role("main") or self.services)[0]

    @property
    def queue_mode(self) -> bool:
        in_queue_mode = self.main.value("EXECUTIONS_MODE") == "queue" or self.main.role != "main"
        return in_queue_mode and not self.main.uses_sqlite

    @property
    def executor(self) -> N8nService:
        """A service that runs the workflows."""
        workers = self.of_role("worker") if self.queue_mode else []
        workers = [worker for worker in workers if not worker.uses_sqlite]
        return max(workers, key=lambda worker: worker.replicas, default=self.main)


def find_deployments(project: Project, chosen: tuple[str, ...] = ()) -> list[N8nDeployment]:
    """With `chosen` services, only their deployments; they count as n8n whatever their image is."""
    if unknown := [name for name in chosen if name not in project.services]:
        raise SettingsError(
            f"--service: the project has no service {unknown[0]}. It has {', '.join(project.services)}"
        )
    candidates = [
        N8nService(name, _role(name, definition), definition, project.environment(name), _words(definition))
        for name, definition in sorted(project.services.items())
        if name in chosen or _is_n8n(project, name)
    ]
    for service in candidates:
        _refuse_if_undecided(project, service)
    services = [found for found in candidates if found.name in chosen or not _is_one_off(project, found)]
    deployments = [
        deployment
        for deployment in _grouped(project, services)
        if not chosen or any(service.name in chosen for service in deployment.services)
    ]
    if not deployments:
        raise SettingsError(
            f"None of the services in {', '.join(project.compose.files)} looks like n8n. Name n8n's service "
            "with --service, or give --profile if it belongs to a profile"
        )
    # A worker that was given no database is a mistake in that service, not another n8n.
    whole = [found for found in deployments if found.main.role == "main" or not found.main.uses_sqlite]
    return whole or deployments


def _refuse_if_undecided(project: Project, service: N8nService) -> None:
    """An empty value here would be taken for SQLite, or for regular mode."""
    written = project.written_environment(service.name)
    for name, other in (("DB_TYPE", "DB_POSTGRESDB_HOST"), ("EXECUTIONS_MODE", "QUEUE_BULL_REDIS_HOST")):
        lacking = [it for it in re.findall(r"\$\{?(\w+)", written.get(name, "")) if it in project.undefined]
        if lacking and other in written and not service.value(name):
            raise SettingsError(
                f"{name} of {service.name} comes from the variable {lacking[0]}, which has no value here. "
                "Give the file that holds the project's variables with --env-file"
            )


def _is_n8n(project: Project, name: str) -> bool:
    definition = project.services[name]
    built = built_image(definition)
    if _is_runner(project, name):
        return False
    if _INSTALLS_N8N.search(f"{built.base}\n{built.text}"):
        return True
    image = re.split(r"[:@]", str(definition.get("image", "")).rpartition("/")[2])[0]
    if image == "n8n":
        return True
    # A shared env_file gives n8n's variables to every service, so they alone prove nothing.
    hint = f"{image} {built.base}".strip() or name
    has_settings = {"DB_TYPE", "EXECUTIONS_MODE", "N8N_ENCRYPTION_KEY"} & project.environment(name).keys()
    is_named = "n8n" in hint.lower() and not _OTHER_PROGRAM.search(hint)
    return is_named and bool(has_settings or _has_data_folder(definition))


def _is_runner(project: Project, name: str) -> bool:
    """A task runner's image is often made from n8n's, and an anchor may give n8n a runner's variables."""
    definition, variables = project.services[name], project.environment(name)
    words, base = _words(definition), built_image(definition).base or str(definition.get("image"))
    if _RUNNER_IMAGE.search(base) or any("task-runner" in word for word in words):
        return True
    if "N8N_RUNNERS_TASK_BROKER_URI" not in variables or {"start", "worker", "webhook"} & set(words):
        return False
    has_database = "DB_TYPE" in variables or _has_data_folder(definition)
    return "runner" in name or not (has_database or "N8N_RUNNERS_MODE" in variables)


def _has_data_folder(definition: Model) -> bool:
    return any(volume["target"].rstrip("/").endswith("/.n8n") for volume in definition.get("volumes") or ())


def _words(definition: Model) -> tuple[str, ...]:
    parts = [*(definition.get("entrypoint") or ()), *(definition.get("command") or ())]
    parts = parts or built_image(definition).instructions("CMD", "ENTRYPOINT")
    return tuple(re.findall(r"""[^\s;&|"',\[\]]+""", " ".join(parts)))


def _role(name: str, definition: Model) -> Role:
    words = _words(definition)
    # A start script of the user's own hides n8n's command, and then only names are left to go by.
    scripts = [word for word in words if word.endswith(".sh") and word != "/docker-entrypoint.sh"]
    hints = " ".join([name, *scripts]) if scripts and "start" not in words else ""
    roles: tuple[Role, ...] = ("worker", "webhook")
    named = [role for role in roles if role in words] or [role for role in roles if role in hints]
    return named[0] if named else "main"


def _is_one_off(project: Project, service: N8nService) -> bool:
    """Such as a service that imports workflows and exits."""
    needs = ((other.get("depends_on") or {}).get(service.name, {}) for other in project.services.values())
    if service.replicas == 0 or any(n.get("condition") == "service_completed_successfully" for n in needs):
        return True
    stays = service.role != "main" or "start" in service.words or service.words[-1:] == ("n8n",)
    stays = stays or any(word.endswith("entrypoint.sh") for word in service.words[-1:])
    return not stays and any(map(_ONE_OFF_COMMAND.fullmatch, service.words))


def _database(project: Project, service: N8nService) -> tuple[str, ...]:
    if service.uses_sqlite:
        return ("sqlite", service.name)
    host, *rest = (
        service.value(name) or service.value(f"{name}_FILE") or default
        for name, default in _DATABASE_DEFAULTS.items()
    )
    return (
        project.service_at(host, service.name) or host,
        service.value("DB_POSTGRESDB_PORT") or "5432",
        *rest,
    )


def _queue(project: Project, service: N8nService) -> tuple[str, ...]:
    host = service.value("QUEUE_BULL_REDIS_HOST")
    return (
        project.service_at(host, service.name) or host,
        service.value("QUEUE_BULL_REDIS_CLUSTER_NODES"),
        service.value("QUEUE_BULL_REDIS_PORT") or "6379",
        service.value("QUEUE_BULL_REDIS_DB") or "0",
        service.value("QUEUE_BULL_PREFIX") or "bull",
    )


def _grouped(project: Project, services: list[N8nService]) -> list[N8nDeployment]:
    """Mains that share a database are one n8n. Other processes belong to the main whose queue they use."""
    groups: dict[tuple[str, ...], list[N8nService]] = {}
    mains = [service for service in services if service.role == "main"]
    for service in (*mains, *(service for service in services if service.role != "main")):
        # Workers often reach the database through a pooler, and so under another name than main does.
        same_queue = [main for main in mains if _queue(project, main) == _queue(project, service)]
        database = _database(project, service)
        if service.role != "main" and database not in groups and same_queue:
            database = _database(project, same_queue[0])
        groups.setdefault(database, []).append(service)
    return [N8nDeployment(tuple(group)) for group in groups.values()]


def is_pooler(project: Project, service: str) -> bool:
    return "pgbouncer" in f"{service} {project.services.get(service, {}).get('image', '')}"
