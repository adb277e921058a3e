"""Generates the Grafana dashboards in dashboards/. Run `python -m grafana` after a change."""

import json
from pathlib import Path

from grafana_foundation_sdk.cog.encoder import JSONEncoder

from grafana import database, overview, workflows

FOLDER = Path(__file__).parent / "dashboards"


def files() -> dict[Path, str]:
    """Each dashboard's path, and the text that belongs there."""
    dashboards = (overview.build(), workflows.build(), database.build())
    return {
        FOLDER / f"{board.uid}.json": json.dumps(board, cls=JSONEncoder, indent=2, sort_keys=True) + "\n"
        for board in dashboards
    }
