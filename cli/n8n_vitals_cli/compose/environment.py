"""Our service's variables: n8n's own, by reference where Compose allows it, and those worked out here."""

import re
from dataclasses import dataclass, field

from n8n_vitals.settings import SettingsError, load_settings
from n8n_vitals.settings.variables import N8nVariables
from n8n_vitals_cli.compose.deployments import N8nDeployment, N8nService, Role
from n8n_vitals_cli.compose.project import Project

DEFAULT_POOL_SIZE = 2

# Main prunes, and its database and queue define the deployment. The rest applies where workflows run.
_OF_THE_EXECUTOR = (
    "DB_POSTGRESDB_POOL_SIZE",
    "N8N_CONCURRENCY_",
    "QUEUE_WORKER_",
    "EXECUTIONS_TIMEOUT",
    "EXECUTIONS_DATA_SAVE_",
    "N8N_RUNNERS_",
)
_ONLY_FOR_POSTGRES = ("DB_POSTGRESDB_", "NODE_EXTRA_CA_CERTS")
_ONLY_FOR_QUEUE_MODE = ("QUEUE_", "N8N_REDIS_")
_WORKED_OUT = ("EXECUTIONS_MODE", "N8N_USER_FOLDER", "DB_SQLITE_DATABASE")


def literal(text: str) -> str:
    """Keeps Compose from taking a dollar sign for a variable."""
    return text.replace("$", "$$")


@dataclass(slots=True)
class Environment:
    values: dict[str, str] = field(default_factory=dict)
    """What the container must end up with."""
    references: dict[str, str] = field(default_factory=dict)
    """Compose expressions that give some of those values."""
    from_env_file: set[str] = field(default_factory=set)
    """Secrets that are left to n8n's own env files."""
    origins: dict[str, N8nService] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)

    def set(self, name: str, value: object) -> None:
        self.drop(name)
        self.values[name] = str(value)

    def drop(self, name: str) -> None:
        self.values.pop(name, None)
        self.references.pop(name, None)

    def written(self) -> dict[str, str]:
        return {
            name: self.references.get(name, literal(value))
            for name, value in self.values.items()
            if name not in self.from_env_file
        }

    def copied_secrets(self) -> list[str]:
        return [
            name
            for name, text in self.written().items()
            if name in self.origins and _is_secret(name) and not re.fullmatch(r"\$\{?\w+(:?\?.*)?\}?|", text)
        ]


def environment_for(project: Project, deployment: N8nDeployment) -> Environment:
    environment, main = Environment(), deployment.main
    skipped = (
        *_WORKED_OUT,
        *(_ONLY_FOR_POSTGRES if main.uses_sqlite else ("DB_SQLITE_",)),
        *(() if deployment.queue_mode else _ONLY_FOR_QUEUE_MODE),
    )
    for setting in map(str.upper, N8nVariables.model_fields):
        if not setting.startswith(skipped):
            service = deployment.executor if setting.startswith(_OF_THE_EXECUTOR) else main
            for name in (setting, f"{setting}_FILE"):
                if name in service.environment:
                    _take(project, service, name, environment)
    environment.set("EXECUTIONS_MODE", "queue" if deployment.queue_mode else "regular")
    if main.uses_sqlite:
        environment.set("DB_TYPE", "sqlite")
        environment.set("VITALS_SQLITE_PATH", main.sqlite_path)
    if deployment.queue_mode:
        _add_concurrency(deployment, environment)
        _add_pool_sizes(deployment, environment)
    if deployment.executor.value("N8N_RUNNERS_MODE") == "external":
        _add_runner_limit(project, deployment, environment)
    # It is taken as the heap limit of every process, so it must not be that of only some.
    if len({service.value("NODE_OPTIONS") for service in deployment.services}) > 1:
        environment.drop("NODE_OPTIONS")
    _add_editor_url(project, deployment, environment)
    environment.notes += _surprises(deployment)
    # The files are at their paths only inside the container.
    plain = {name: text for name, text in environment.values.items() if not name.endswith("_FILE")}
    try:
        load_settings({"DB_TYPE": "postgresdb"} | plain)
    except SettingsError as error:
        raise SettingsError(f"n8n-vitals would not start with the settings of {main.name}: {error}") from None
    return environment


def _is_secret(name: str) -> bool:
    return name.endswith(("_PASSWORD", "_KEY"))


def _take(project: Project, service: N8nService, name: str, environment: Environment) -> None:
    value = service.environment[name]
    try:
        N8nVariables.read({} if name.endswith("_FILE") else {name: value})
    except SettingsError as error:
        environment.notes.append(
            f"{error} in the service {service.name}. n8n-vitals will assume n8n's default."
        )
        return
    environment.values[name], environment.origins[name] = value, service
    text = project.written_environment(service.name).get(name)
    is_in_dot_env = project.variables.get(name) == value and project.platform != "swarm"  # It reads none.
    if (text is None or (text == value and _is_secret(name))) and is_in_dot_env:
        environment.references[name] = f"${{{name}}}"
    elif text is not None:
        # The default in `${NAME:-default}` may be a password too, and is not needed while NAME is set.
        with_default = re.fullmatch(r"\$\{(\w+):?-.*\}", text)
        if _is_secret(name) and with_default and project.variables.get(with_default[1]):
            text = f"${{{with_default[1]}}}"
        environment.references[name] = text
    elif value and _is_secret(name) and project.written.get(service.name, {}).get("env_file"):
        environment.from_env_file.add(name)


def _add_concurrency(deployment: N8nDeployment, environment: Environment) -> None:
    workers, limit = deployment.of_role("worker"), "N8N_CONCURRENCY_PRODUCTION_LIMIT"
    if len({worker.concurrency or 10 for worker in workers}) > 1:
        environment.drop(limit)
        environment.notes.append(
            "The workers differ in their concurrency, so n8n-vitals will learn it when they are busy."
        )
    elif deployment.executor.concurrency and deployment.executor.number(limit, -1) < 1:
        environment.set("VITALS_WORKER_CONCURRENCY", deployment.executor.concurrency)


def _add_runner_limit(project: Project, deployment: N8nDeployment, environment: Environment) -> None:
    """An external runner has its own value. The worker's has no effect on it."""
    name, executor = "N8N_RUNNERS_MAX_CONCURRENCY", deployment.executor
    roles = {service.name: service.role for service in deployment.services}
    by_role: dict[Role, set[str]] = {}
    for service in sorted(project.services.keys() - roles.keys()):
        variables = project.environment(service)
        broker = re.match(r"\w+://([\w.-]+)", variables.get("N8N_RUNNERS_TASK_BROKER_URI", ""))
        shared = str(project.services[service].get("network_mode", "")).removeprefix("service:")
        served = shared if shared in roles else broker and project.service_at(broker[1], service)
        if served in roles:
            by_role.setdefault(roles[served], set()).add(variables.get(name, "").strip())
    limits = by_role.get(executor.role) or by_role.get("main", set())
    if by_role and executor.role not in by_role:
        environment.notes.append(
            f"{executor.name} needs an external task runner for its Code nodes, but no runner here names it "
            "in N8N_RUNNERS_TASK_BROKER_URI."
        )
    environment.drop(name)
    environment.drop(f"{name}_FILE")
    if len(limits) == 1 and re.fullmatch(r"[1-9][0-9]{0,5}", limit := limits.pop()):
        environment.set(name, limit)


def _add_pool_sizes(deployment: N8nDeployment, environment: Environment) -> None:
    def largest(role: Role) -> int:
        services = deployment.of_role(role)
        return max((s.number("DB_POSTGRESDB_POOL_SIZE", DEFAULT_POOL_SIZE) for s in services), default=0)

    usual = deployment.executor.number("DB_POSTGRESDB_POOL_SIZE", DEFAULT_POOL_SIZE)
    for role in ("main", "webhook"):
        if (size := largest(role)) > 0 and size != usual:
            environment.set(f"VITALS_{role.upper()}_POOL_SIZE", size)


def _add_editor_url(project: Project, deployment: N8nDeployment, environment: Environment) -> None:
    """n8n-vitals follows n8n's own variables for it. This is for when they lead to no editor."""
    main = deployment.main
    if main.role != "main":
        return

    def is_given(name: str) -> bool:
        # A platform or a script fills in its variables later, so they are empty here.
        used = re.findall(r"\$\{?(\w+)", environment.references.get(name, ""))
        is_filled_later = any(variable in project.undefined for variable in used) and (
            project.platform != "compose" or main.value(name).startswith("http")
        )
        return is_filled_later or bool(re.match(r"https?://\w", main.value(name)))

    def published(service: N8nService) -> list[str]:
        ports = service.definition.get("ports") or ()
        own = (port for port in ports if port["target"] == service.number("N8N_PORT", 5678))
        return [port["published"] for port in own if str(port.get("published")).isdigit()]

    host, webhooks = main.value("N8N_HOST"), main.value("N8N_WEBHOOK_URL") or main.value("WEBHOOK_URL")
    is_public = main.value("N8N_PROTOCOL") == "https" and re.fullmatch(r"[\w-]+(\.[\w-]+)+", host)
    processes = deployment.of_role("webhook")
    is_theirs = processes and (is_public or any(f":{p}" in webhooks for s in processes for p in published(s)))
    if is_given("N8N_EDITOR_BASE_URL") or (
        not is_theirs and any(map(is_given, ("N8N_WEBHOOK_URL", "WEBHOOK_URL")))
    ):
        return
    if is_public:
        environment.set("VITALS_EDITOR_URL", f"https://{host}")
    elif ports := published(main):
        environment.set("VITALS_EDITOR_URL", f"http://localhost:{ports[0]}")


def _surprises(deployment: N8nDeployment) -> list[str]:
    """Mistakes in n8n's own settings, which make it run otherwise than its owner thinks."""
    main, notes = deployment.main, []
    if main.uses_sqlite and main.value("DB_POSTGRESDB_HOST"):
        notes.append(
            f"{main.name} has PostgreSQL settings but not DB_TYPE=postgresdb, so n8n ignores them "
            "and uses SQLite."
        )
    if deployment.of_role("worker") and not deployment.queue_mode and not main.uses_sqlite:
        notes.append(
            f"{main.name} does not have EXECUTIONS_MODE=queue, so it runs every workflow itself and its "
            "workers get no jobs."
        )
    return notes
