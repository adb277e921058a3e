"""`n8n-vitals serve`: the exporter, the dashboard and the API in one process."""

import logging
from pathlib import Path

import click

from n8n_vitals import __version__
from n8n_vitals.monitor import Monitor
from n8n_vitals.settings import (
    Settings,
    load_data_dir,
    load_serving,
    load_settings,
    read_environment,
    unknown_variables,
)
from n8n_vitals_cli import web
from n8n_vitals_cli.options import data_dir_option, env_file_option, listen_option, refusing
from n8n_vitals_cli.process import exit_soon, keep_memory_low, start_logging, until_stopped

log = logging.getLogger(__name__)


@click.command()
@listen_option
@env_file_option
@data_dir_option
def serve(listen: str | None, env_file: Path | None, data_dir: Path | None) -> None:
    """Watch n8n; serve the dashboard, /metrics and the API."""
    start_logging()
    keep_memory_low()
    with until_stopped():
        _serve(listen, env_file, data_dir)
    log.info("Stopped")
    exit_soon(0)


def _serve(listen: str | None, env_file: Path | None, data_dir: Path | None) -> None:
    with refusing():
        environment = read_environment(env_file)
        for warning in unknown_variables(environment):
            log.warning("%s", warning)
        settings, serving = load_settings(environment), load_serving(environment, listen)
        data_dir = load_data_dir(environment, data_dir)
        listener = web.bind(serving)
        monitor = Monitor(settings, data_dir, serving.path_prefix, serving.public_url)
    log.info("n8n-vitals %s watches %s; history is in %s", __version__, describe(settings), data_dir)
    try:
        monitor.start()
        web.run(monitor, serving, listener)
    finally:
        monitor.stop()


def describe(settings: Settings) -> str:
    if settings.postgres is None:
        return f"the SQLite file {settings.deployment.database}"
    postgres = f"PostgreSQL at {settings.postgres.address}"
    if settings.redis is None:
        return (
            f"{postgres}, in regular mode (for queue mode, set EXECUTIONS_MODE=queue and the Redis settings)"
        )
    return f"Redis at {settings.redis.address} and {postgres}"
