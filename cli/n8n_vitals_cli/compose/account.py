"""What `init` prints: what it found, what it is unsure of, and how to start the new service."""

import os
import re
import shlex
import shutil
import textwrap
from collections.abc import Iterator
from pathlib import Path

from n8n_vitals.model.units import counted
from n8n_vitals_cli.compose.command import OVERRIDE_NAME
from n8n_vitals_cli.compose.image import Source
from n8n_vitals_cli.compose.network import CONTAINER_PORT
from n8n_vitals_cli.compose.override import Watcher, exec_command
from n8n_vitals_cli.compose.project import Project
from n8n_vitals_cli.compose.search import files_with_n8n, start_scripts

_EDITORS = {
    "coolify": "the resource's Compose file in Coolify",
    "dokploy": "the service's Compose file in Dokploy, or in its Git repository",
    "portainer": "the stack's editor in Portainer, or its file in Git",
}


def account(project: Project, watchers: list[Watcher], source: Source, wanted_port: int | None) -> list[str]:
    """Paragraphs are wrapped. Commands stay on one line, to be pasted."""
    notes = [*_platform_notes(project), *_notes(project, watchers, source)]
    if wanted_port and wanted_port != watchers[0].port:
        notes.append(f"Port {wanted_port} is taken, so the dashboard has {watchers[0].port}.")
    steps = {"compose": _compose_steps, "swarm": _swarm_steps}.get(project.platform, _pasting_steps)
    blocks = [
        *(list(_found(watcher)) for watcher in watchers),
        [line for note in dict.fromkeys(notes) for line in _wrapped(f"Note: {note}", "  ")],
        *([step] if step.startswith("  ") else _wrapped(step) for step in steps(project, watchers, source)),
    ]
    return [line for block in blocks if block for line in (*block, "")][:-1]


def _wrapped(text: str, indent: str = "") -> list[str]:
    width = min(shutil.get_terminal_size().columns, 110)
    return textwrap.wrap(
        text, width, subsequent_indent=indent, break_on_hyphens=False, break_long_words=False
    )


def _found(watcher: Watcher) -> Iterator[str]:
    deployment, values = watcher.deployment, watcher.environment.values
    yield f"{watcher.name} will watch n8n in {'queue' if deployment.queue_mode else 'regular'} mode:"
    for service in deployment.services:
        details = [counted(service.replicas, "replica")] * (service.replicas > 1)
        details += [f"concurrency {service.concurrency or 10}"] * (service.role == "worker")
        yield f"  {service.role:<11}{service.name}" + (f" ({', '.join(details)})" if details else "")
    if deployment.main.uses_sqlite:
        yield f"  SQLite     {deployment.main.sqlite_path}"
    else:
        yield f"  PostgreSQL {values.get('DB_POSTGRESDB_HOST') or 'as for ' + deployment.main.name}"
    if deployment.queue_mode:
        yield f"  Redis      {values.get('QUEUE_BULL_REDIS_HOST') or 'as for ' + deployment.main.name}"


def _platform_notes(project: Project) -> Iterator[str]:
    if project.sign:
        yield (
            f"This looks like a {project.platform.title()} project, because {project.sign}. If it is not, "
            "run init again with --force and --platform."
        )
    if project.platform != "compose" or project.is_seen:
        return
    assumed = f"No engine shows containers from these files, so the project is taken to be {project.name}."
    used = project.compose.command()
    for script, flags in start_scripts(project.compose.folder):
        if {flag.partition("=")[2] or flag for flag in flags if "=" in flag or flag[0] != "-"} - set(used):
            yield (
                f"{assumed} But {script} starts Compose with `{' '.join(flags)}`. If you use that script, "
                "run init again with --force and those flags."
            )
            return
    if not project.compose.name:
        yield (
            f"{assumed} If you start it with -p or -f, run init again with --force and the same flags. "
            "If Swarm, Coolify, Dokploy or Portainer starts it, run it again with --force and --platform."
        )


def _notes(project: Project, watchers: list[Watcher], source: Source) -> Iterator[str]:
    for watcher in watchers:
        deployment = watcher.deployment
        if deployment.queue_mode and not deployment.of_role("worker"):
            yield _no_worker(project, deployment.main.name)
        yield from watcher.environment.notes
    if copied := sorted({name for watcher in watchers for name in watcher.environment.copied_secrets()}):
        yield (
            f"The new file holds a copy of {' and '.join(copied)}, because Compose shows no variable "
            "or env file to refer to. After you change that secret, run init again with --force."
        )
    if project.undefined and project.platform == "compose":
        yield f"Compose has no value for {', '.join(project.undefined)}. Is an --env-file missing?"
    if source.is_copy:
        yield f"The image is built from a copy of the installed n8n-vitals, which is in {source.context}."


def _no_worker(project: Project, main: str) -> str:
    files = project.compose.files
    others = (name for name, text in files_with_n8n(project.compose.folder).items() if "worker" in text)
    unread = [name for name in others if name not in map(os.path.normpath, files)]
    flags = shlex.join(word for file in (*files, *unread[:1]) for word in ("-f", file))
    where = (
        f"{unread[0]} has one. If you use that file, run init again with --force {flags}"
        if unread
        else "If they are in another file or profile, run init again with --force and -f or --profile"
    )
    return (
        f"{main} is in queue mode, but no worker was found in {' or '.join(files)}. {where}. If they run "
        "elsewhere, add their concurrency to the new file as VITALS_WORKER_CONCURRENCY."
    )


def _compose_steps(project: Project, watchers: list[Watcher], source: Source) -> Iterator[str]:
    compose, names = project.compose, [watcher.name for watcher in watchers]
    start = [*compose.command(OVERRIDE_NAME), "up", "--detach", "--build", "--no-deps", *names]
    yield f"Wrote {compose.folder / OVERRIDE_NAME}. Start it with this command, which leaves n8n running:"
    yield _in_folder(project, shlex.join(start))
    yield _sign_in(project, " and ".join(f"http://localhost:{watcher.port}" for watcher in watchers))
    if OVERRIDE_NAME in (project.variables | os.environ).get("COMPOSE_FILE", ""):
        return
    danger = "Your usual commands do not know the new file, so `--remove-orphans` would remove the service."
    own_flags = f"add `-f {OVERRIDE_NAME}` after the others in your commands and scripts."
    if not project.has_usual_files or "COMPOSE_FILE" in os.environ:
        yield f"{danger} To make it part of the project, {own_flags}"
        return
    separator = project.variables.get("COMPOSE_PATH_SEPARATOR") or os.pathsep
    line = f"COMPOSE_FILE={separator.join((*compose.files, OVERRIDE_NAME))}"
    yield f"{danger} This makes it part of the project:"
    # The file's last line may have no end.
    append = ["printf", r"\n%s\n", line]
    yield _in_folder(project, f"{shlex.join(append)} >> {shlex.quote((compose.env_files or ['.env'])[-1])}")
    yield f"Where you name files with -f, {own_flags}"


def _swarm_steps(project: Project, watchers: list[Watcher], source: Source) -> Iterator[str]:
    stack, name = project.stack or "STACK", watchers[0].name
    # With nothing of the stack's own to share, it needs no name of n8n's and can be a stack by itself.
    shares = (w.keys.keys() & {"volumes", "secrets", "configs"} for w in watchers)
    networks = (project.networks.get(it, {}) for w in watchers for it in w.keys.get("networks", ()))
    if not project.stack and not any(shares) and all(network.get("external") for network in networks):
        stack = f"vitals-{project.name}"
    texts = (text for watcher in watchers for text in watcher.environment.written().values())
    needed = {it for text in texts for it in re.findall(r"\$\{?(\w+)", text.replace("$$", ""))}
    yield f"Wrote {project.compose.folder / OVERRIDE_NAME}, which is a stack file with one more service."
    yield from _build_steps(source, "on the node that will run it")
    yield "".join(
        [
            "Deploy it with this command, which leaves n8n's services as they are.",
            " Replace STACK with the name of n8n's stack in `docker stack ls`." * (stack == "STACK"),
            f" Swarm reads no .env, so first export {', '.join(sorted(needed))} as you do for n8n."
            * bool(needed),
        ]
    )
    yield _in_folder(project, shlex.join(["docker", "stack", "deploy", "-c", OVERRIDE_NAME, stack]))
    if stack in (project.stack, "STACK"):
        yield (
            f"If you deploy the stack with --prune, add `-c {OVERRIDE_NAME}` to that command too. If "
            "Portainer holds the stack, paste the service and its volume there in place of this command."
        )
    yield "With several nodes, set deploy.placement in the file to one node: n8n's, if it is on SQLite."
    yield (
        f"No port is published, because Swarm would open it to everyone. Point your reverse proxy at port "
        f"{CONTAINER_PORT} of {stack}_{name}, or add `ports` to the file. {_sign_in(project, 'it')}"
    )
    yield "To ask it from a shell on its node:"
    yield f"  {exec_command(project, name)} check"


def _pasting_steps(project: Project, watchers: list[Watcher], source: Source) -> Iterator[str]:
    target, platform = project.compose.folder / OVERRIDE_NAME, project.platform.title()
    yield f"Wrote {target}, which holds a service to paste into {platform}."
    yield from _build_steps(source, "on the server that runs n8n")
    yield (
        f"Open {_EDITORS[project.platform]}. Paste what the new file has under `services` and `volumes` into "
        "the sections of the same names, and deploy. That may restart n8n."
    )
    addresses = " and ".join(f"http://localhost:{watcher.port}" for watcher in watchers)
    yield (
        f"{_sign_in(project, f'{addresses} on that server')} From elsewhere, use an SSH tunnel, or a domain "
        f"that leads to port {CONTAINER_PORT} of the service."
    )


def _build_steps(source: Source, where: str) -> Iterator[str]:
    if source.context:
        yield f"First build its image {where}:"
        yield f"  {shlex.join(['docker', 'build', '--tag', source.image, str(source.context)])}"


def _in_folder(project: Project, command: str) -> str:
    folder = project.compose.folder
    is_here = folder.resolve() == Path.cwd().resolve()
    return f"  {command}" if is_here else f"  cd {shlex.quote(str(folder.absolute()))} && {command}"


def _sign_in(project: Project, address: str) -> str:
    where = (project.compose.env_files or [".env"])[-1] if project.has_our_password else OVERRIDE_NAME
    return f"Then open {address}, and sign in as admin with the VITALS_PASSWORD in {where}."
