"""The `n8n-vitals` command."""

import click

from n8n_vitals import __version__
from n8n_vitals_cli.check import check
from n8n_vitals_cli.export import export
from n8n_vitals_cli.init import init
from n8n_vitals_cli.mcp import mcp
from n8n_vitals_cli.notify_test import notify_test
from n8n_vitals_cli.overview import overview
from n8n_vitals_cli.plan import plan
from n8n_vitals_cli.replay import replay
from n8n_vitals_cli.report import report
from n8n_vitals_cli.serve import serve


@click.group(
    commands=[init, serve, check, notify_test, plan, report, export, replay, overview, mcp],
    context_settings={"help_option_names": ["-h", "--help"]},
)
@click.version_option(__version__, prog_name="n8n-vitals")
def main() -> None:
    """Says why a self-hosted n8n is falling behind, what to do, and what would make it worse.

    It reads n8n's Redis and PostgreSQL, and finds them through the variables that an n8n worker has.
    """
