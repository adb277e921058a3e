"""`n8n-vitals init`: adds n8n-vitals to the Compose project that runs n8n."""

from pathlib import Path
from typing import get_args

import click

from n8n_vitals.outputs.event_log import printable
from n8n_vitals.private_files import write_privately
from n8n_vitals.settings import SettingsError
from n8n_vitals_cli.compose.account import account
from n8n_vitals_cli.compose.command import OVERRIDE_NAME, Compose, find_program
from n8n_vitals_cli.compose.deployments import find_deployments
from n8n_vitals_cli.compose.engine import find_engine
from n8n_vitals_cli.compose.image import find_source, write_source
from n8n_vitals_cli.compose.network import CONTAINER_PORT
from n8n_vitals_cli.compose.override import earlier_services, override_text, plan_watchers
from n8n_vitals_cli.compose.platforms import Platform
from n8n_vitals_cli.compose.ports import Ports
from n8n_vitals_cli.compose.search import find_project
from n8n_vitals_cli.options import refusing


@click.command()
@click.argument("folder", metavar="[DIR]", default=".", type=click.Path(path_type=Path, readable=False))
@click.option("--file", "-f", "files", multiple=True, metavar="FILE", help="A Compose file, as for Compose.")
@click.option("--env-file", "env_files", multiple=True, metavar="FILE", help="As for Compose.")
@click.option("--project-name", "-p", metavar="NAME", help="As for Compose, or a Swarm stack's name.")
@click.option("--profile", "profiles", multiple=True, metavar="NAME", help="As for Compose.")
@click.option("--service", "services", multiple=True, metavar="NAME", help="Watch only this service's n8n.")
@click.option(
    "--port",
    type=click.IntRange(1, 65000),
    help=f"The dashboard's port on 127.0.0.1.  [default: the first free one from {CONTAINER_PORT}]",
)
@click.option(
    "--platform",
    type=click.Choice(get_args(Platform)),
    help="What starts the project.  [default: what its files show]",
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
    port: int | None,
    platform: Platform | None,
    image: str | None,
    force: bool,
) -> None:
    """Add n8n-vitals to the Compose project in DIR.

    It writes compose.n8n-vitals.yml there, changes no other file, and starts nothing.
    """
    if folder.is_file():
        folder, files = folder.parent, (folder.name, *files)
    target = folder / OVERRIDE_NAME
    with refusing():
        if not folder.is_dir():
            raise SettingsError(f"{folder} is not a folder; give the folder that holds your Compose file")
        if (program := find_program()) is None:
            raise SettingsError(
                "init reads the project with Docker Compose 2 or later, and neither `docker compose` nor "
                "`docker-compose` runs it here. Install Compose, or run init on the machine that runs n8n"
            )
        if target.exists() and not force:
            raise SettingsError(f"{target} exists and was left as it is. Add --force to write it again")
        engine = find_engine(program)
        theirs = tuple(file for file in files if Path(file).name != OVERRIDE_NAME)
        given = Compose(folder, program, theirs, env_files, profiles, project_name)
        project = find_project(given, engine, platform)
        if port and project.platform == "swarm":
            raise SettingsError("Leave out --port: Swarm cannot publish a port on 127.0.0.1 alone")
        earlier = earlier_services(target) if target.exists() else {}
        watchers = plan_watchers(
            project, find_deployments(project, services), Ports(project, engine, port).choose
        )
        source = find_source(project, image)
        text = override_text(project, watchers, source.keys(project), earlier)
        try:
            if source.is_copy:
                write_source(Path(str(source.context)))
            with write_privately(target) as file:
                file.write(text.encode())
        except OSError as error:
            raise SettingsError(f"Cannot write {error.filename or target}: {error.strerror}") from None
        lines = account(project, watchers, source, port)
    for line in lines:
        click.echo(printable(line))
