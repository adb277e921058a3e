"""After `init`, the settings and the history are in a container, so commands on the host are run there."""

import shlex
import subprocess
from contextlib import suppress
from pathlib import Path

import click

from n8n_vitals.outputs.event_log import printable
from n8n_vitals.settings import SettingsError
from n8n_vitals.settings.files import read_text
from n8n_vitals_cli.compose.command import OVERRIDE_NAME, find_program
from n8n_vitals_cli.compose.engine import find_engine
from n8n_vitals_cli.compose.override import EXEC_LINE
from n8n_vitals_cli.compose.project import SERVICE

ELSEWHERE = "If `n8n-vitals init` has added it to a Compose project, run this in that project's folder"


def added_file(env_file: Path | None) -> Path | None:
    """The file that init wrote for the project that we are in, or that the env file belongs to."""
    here = Path.cwd()
    folders = [env_file.resolve().parent] if env_file else [here, *here.parents]
    return next((folder / OVERRIDE_NAME for folder in folders if _has_file(folder)), None)


def _has_file(folder: Path) -> bool:
    with suppress(OSError):
        return (folder / OVERRIDE_NAME).is_file()
    return False


def run_inside(added: Path | None, arguments: list[str]) -> None:
    """Ends the program as that command ends. It returns only if there is no `added` file."""
    if added is None:
        return
    program = find_program()
    engine = find_engine(program) if program else None
    commands = [
        [*engine.program, "-p", name, "exec", "-T", container.service, "n8n-vitals", *arguments]
        for name, files in (engine.projects.items() if engine else ())
        if engine and added.resolve() in map(Path.resolve, files)
        for container in engine.containers(name)
        if container.is_running and container.service.startswith(SERVICE)
    ]
    if len(commands) > 1:
        listed = " or ".join(f"`{shlex.join(command)}`" for command in sorted(commands))
        raise SettingsError(f"This project has several n8n-vitals. Run {listed}")
    if not commands:
        raise SettingsError(
            f"This project's n8n-vitals runs in a container, and no engine shows it running here. Once it "
            f"runs, use `{exec_line(added, arguments)}`"
        )
    click.echo(printable(f"In this project's container: {shlex.join(commands[0])}"), err=True)
    raise SystemExit(subprocess.run(commands[0], stdin=subprocess.DEVNULL, check=False).returncode)


def exec_line(added: Path, arguments: list[str]) -> str:
    """A shell command for a person to paste."""
    start = f"docker compose exec {SERVICE} n8n-vitals"
    with suppress(SettingsError):
        for line in read_text(added, added.name).splitlines():
            if line.startswith(EXEC_LINE):
                start = line.removeprefix(EXEC_LINE).removesuffix(" check")
    return f"{start} {shlex.join(arguments)}"
