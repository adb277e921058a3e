"""`n8n-vitals overview`: one page for many n8n-vitals."""

import logging
from pathlib import Path

import click

from n8n_vitals import __version__
from n8n_vitals.model.units import counted
from n8n_vitals.settings import load_serving, read_environment, unknown_variables
from n8n_vitals_cli import web
from n8n_vitals_cli.options import env_file_option, listen_option, refusing
from n8n_vitals_cli.process import keep_memory_low, start_logging, until_stopped

log = logging.getLogger(__name__)


@click.command()
@click.argument("file", type=click.Path(path_type=Path, readable=False))
@listen_option
@env_file_option
def overview(file: Path, listen: str | None, env_file: Path | None) -> None:
    """Serve one page for many n8n-vitals, the worst first.

    FILE is TOML. It has a [[deployment]] for each, with name, url, and password_env or password_file.
    """
    # Imported here, so that `n8n-vitals --help` need not load Flask.
    from n8n_vitals.overview.fleet import Fleet
    from n8n_vitals.settings.overview import load_overview
    from n8n_vitals_dashboard.access import Access
    from n8n_vitals_dashboard.overview import create_app

    start_logging()
    keep_memory_low()
    with refusing():
        environment = read_environment(env_file)
        for warning in unknown_variables(environment):
            log.warning("%s", warning)
        fleet, serving = Fleet(load_overview(file, environment)), load_serving(environment, listen)
        listener = web.bind(serving)
    log.info("n8n-vitals %s shows %s", __version__, counted(len(fleet.watches), "deployment"))
    with until_stopped():
        fleet.start()
        web.run_app(create_app(fleet, Access.of(serving)), serving, listener)
    fleet.stop()
