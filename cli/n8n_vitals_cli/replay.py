"""`n8n-vitals replay`: a recording in the dashboard."""

import logging
import os
from pathlib import Path

import click

from n8n_vitals.outputs.status import iso
from n8n_vitals.replay import open_example, open_replay
from n8n_vitals.settings import load_serving
from n8n_vitals_cli import web
from n8n_vitals_cli.options import listen_option, parse_time, refusing
from n8n_vitals_cli.process import start_logging, until_stopped

log = logging.getLogger(__name__)


@click.command()
@click.argument("file", type=click.Path(path_type=Path, readable=False), required=False)
@listen_option
@click.option(
    "--at", callback=parse_time, metavar="TIME", help="Stop the recording's clock here.  [default: its end]"
)
def replay(file: Path | None, listen: str | None, at: float | None) -> None:
    """Open a recording in the dashboard.

    FILE comes from `n8n-vitals export`. Without one, a real incident from the test lab is shown.
    """
    start_logging()
    with refusing():
        serving = load_serving(os.environ, listen)
        source = open_replay(file, at, serving.path_prefix) if file else open_example(at, serving.path_prefix)
        listener = web.bind(serving)
    log.info("Replaying %s, as of %s", file or "the bundled incident", iso(source.now()))
    with until_stopped():
        web.run(source, serving, listener)
