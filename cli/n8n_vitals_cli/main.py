"""The `n8n-vitals` command."""

from collections import UserDict
from importlib import import_module
from typing import Any

import click

from n8n_vitals import __version__

_NAMES = ("init", "serve", "check", "notify-test", "plan", "report", "export", "replay", "overview", "mcp")


class _Commands(UserDict[str, Any]):
    """Each is imported when it is used, so that `serve` does not keep the others in memory."""

    def __getitem__(self, name: str) -> Any:
        module = self.data[name]
        return getattr(import_module(f"n8n_vitals_cli.{module}"), module)


@click.group(
    commands=_Commands({name: name.replace("-", "_") for name in _NAMES}),
    context_settings={"help_option_names": ["-h", "--help"]},
)
@click.version_option(__version__, prog_name="n8n-vitals")
def main() -> None:
    """Says why a self-hosted n8n is falling behind, what to do, and what would make it worse.

    It reads n8n's Redis and PostgreSQL, and finds them through the variables that an n8n worker has.
    """
