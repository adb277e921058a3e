"""Options that several commands share, and the way they all refuse."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import click

from n8n_vitals.history.recording import RecordingError
from n8n_vitals.model import times
from n8n_vitals.outputs.event_log import printable
from n8n_vitals.settings import SettingsError

env_file_option = click.option(
    "--env-file",
    type=click.Path(path_type=Path, readable=False),
    metavar="FILE",
    help="Read settings from this file, such as n8n's .env. The environment wins over it.",
)
data_dir_option = click.option(
    "--data-dir",
    type=click.Path(path_type=Path, readable=False),
    metavar="DIR",
    help="Where history is kept.  [default: VITALS_DATA_DIR, else ~/.local/state/n8n-vitals]",
)
listen_option = click.option(
    "--listen",
    metavar="HOST:PORT",
    help="Such as [::1]:10678, or :10678 for all addresses.  "
    "[default: VITALS_LISTEN, else :PORT, else 127.0.0.1:10678]",
)


@contextmanager
def refusing(exit_code: int = 2) -> Iterator[None]:
    """Ends the command with one line for a mistake in a setting or file."""
    try:
        yield
    except (SettingsError, RecordingError) as error:
        click.echo(f"Error: {printable(str(error))}", err=True)
        raise SystemExit(exit_code) from None


def parse_time(context: click.Context, parameter: click.Parameter, text: str | None) -> float | None:
    """A click callback: a time ago, an ISO time, or epoch seconds."""
    if text is None:
        return None
    if (at := times.parse_time(text, time.time())) is None:
        raise click.BadParameter(f"give {times.TIME_FORMS}")
    return at
