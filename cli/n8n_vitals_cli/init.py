"""`n8n-vitals init`: adds n8n-vitals to the Compose project that runs n8n."""

import shlex
import shutil
import textwrap
from collections.abc import Iterator
from pathlib import Path

import click

from n8n_vitals.model.units import counted
from n8n_vitals.outputs.event_log import printable
from n8n_vitals.private_files import write_privately
from n8n_vitals.settings import SettingsError
from n8n_vitals_cli.compose.deployments import find_deployments
from n8n_vitals_cli.compose.image import SOURCE_FOLDER, build_context, write_source
from n8n_vitals_cli.compose.mounts import project_path
from n8n_vitals_cli.compose.network import CONTAINER_PORT
from n8n_vitals_cli.compose.override import Watcher, earlier_services, override_text, plan_watchers
from n8n_vitals_cli.compose.project import OVERRIDE_NAME, Project, read_project
from n8n_vitals_cli.options import refusing


@click.command()
@click.argument("folder", metavar="[DIR]", default=".", type=click.Path(path_type=Path, readable=False))
@click.option("--file", "-f", "files", multiple=True, metavar="FILE", help="A Compose file, as for Compose.")
@click.option("--env-file", "env_files", multiple=True, metavar="FILE", help="As for Compose.")
@click.option("--project-name", "-p", metavar="NAME", help="As for Compose.")
@click.option("--profile", "profiles", multiple=True, metavar="NAME", help="As for Compose.")
@click.option("--service", "services", multiple=True, metavar="NAME", help="Watch only this service's n8n.")
@click.option(
    "--port",
    type=click.IntRange(1, 65000),
    default=CONTAINER_PORT,
    show_default=True,
    help="The dashboard's port on 127.0.0.1.",
)
@click.option("--image", metavar="IMAGE", help="Use this image of n8n-vitals, and build none.")
@click.option("--force", is_flag=True, help=f"Replace {OVERRIDE_NAME}, and keep its own settings.")
def init(
    folder: Path,
    files: tuple[str, ...],
    env_files: tuple[str, ...],
    project_name: str | None,
    profiles: tuple[str, ...],
    services: tuple[str, ...],
    port: int,
    image: str | None,
    force: bool,
) -> None:
    """Add n8n-vitals to the Compose project in DIR.

    It writes compose.n8n-vitals.yml there, changes no other file, and starts nothing.
    """
    if folder.is_file():
        folder, files = folder.parent, (folder.name, *files)
    given = {"--env-file": env_files, "--profile": profiles, "-p": [project_name] if project_name else []}
    flags = [word for flag, values in given.items() for value in values for word in (flag, value)]
    with refusing():
        project = read_project(folder, files, flags)
        target = folder / OVERRIDE_NAME
        if target.exists() and not force:
            raise SettingsError(f"{target} exists and was left as it is. Add --force to write it again")
        watchers = plan_watchers(project, find_deployments(project, services), port)
        earlier = earlier_services(target) if target.exists() else {}

        context = image or build_context()
        source = context or project.compose.root / SOURCE_FOLDER
        place = project_path(project, source) if isinstance(source, Path) else source
        text = override_text(project, watchers, {"image" if image else "build": place}, earlier)
        try:
            if context is None:
                write_source(project.compose.root / SOURCE_FOLDER)
            with write_privately(target) as file:
                file.write(text.encode())
        except OSError as error:
            raise SettingsError(f"Cannot write {error.filename or target}: {error.strerror}") from None
    for line in _account(project, watchers, target, None if context else place):
        click.echo(printable(line))


def _account(project: Project, watchers: list[Watcher], target: Path, source: str | None) -> Iterator[str]:
    compose = project.compose
    for watcher in watchers:
        yield from _found(watcher)
        yield ""
    notes = [note for watcher in watchers for note in watcher.environment.notes]
    if copied := sorted({name for watcher in watchers for name in watcher.environment.copied_secrets()}):
        notes.append(
            f"The new file holds a copy of {' and '.join(copied)}, because Compose shows no variable "
            "or env file to refer to. After you change that secret, run init again with --force."
        )
    if project.undefined:
        notes.append(f"Compose has no value for {', '.join(project.undefined)}. Is an --env-file missing?")
    if source:
        notes.append(f"The image is built from a copy of the installed n8n-vitals, which is in {source}.")
    width = min(shutil.get_terminal_size().columns, 110)
    for note in dict.fromkeys(notes):
        yield from textwrap.wrap(f"Note: {note}", width, subsequent_indent="  ", break_on_hyphens=False)
    yield from [""] * bool(notes)

    names = [watcher.name for watcher in watchers]
    start = shlex.join([*compose.command(OVERRIDE_NAME), "up", "--detach", "--build", "--no-deps", *names])
    is_here = compose.folder.resolve() == Path.cwd().resolve()
    yield f"Wrote {target}. Start it with this command, which leaves n8n running:"
    yield ""
    yield f"  {start}" if is_here else f"  cd {shlex.quote(str(compose.folder))} && {start}"
    yield ""
    where = ".env" if project.variables.get("VITALS_PASSWORD") else "that file"
    addresses = " and ".join(f"http://localhost:{watcher.port}" for watcher in watchers)
    yield f"Then open {addresses}, and sign in as admin with the VITALS_PASSWORD in {where}."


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
