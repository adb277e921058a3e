"""`n8n-vitals mcp`: the JSON API of a deployment or an overview, for an assistant."""

import os
from importlib.util import find_spec

import click

from n8n_vitals.settings import SettingsError
from n8n_vitals.settings.overview import load_remote
from n8n_vitals_cli.options import refusing


@click.command()
@click.option("--url", required=True, metavar="URL", help="Of one n8n-vitals, or of an overview.")
def mcp(url: str) -> None:
    """Answer an assistant through MCP, on standard input and output.

    It can only read. It signs in with VITALS_USERNAME, and VITALS_PASSWORD or VITALS_PASSWORD_FILE.
    """
    with refusing():
        remote = load_remote(url, os.environ)
        # The second came with version 2 of the SDK.
        if not (find_spec("mcp") and find_spec("mcp_types")):
            raise SettingsError(
                "This command needs version 2 of the MCP SDK: install n8n-vitals with its mcp extra, "
                'as in pip install ".[mcp]"'
            )
    from n8n_vitals_cli.assistant import create_server

    create_server(remote).run()
