"""Generates the Grafana dashboards in dashboards/. Run `python -m grafana` after a change."""

import json
from pathlib import Path

from grafana_foundation_sdk.cog.encoder import JSONEncoder
from grafana_foundation_sdk.models.dashboard import Dashboard

from grafana import database, fleet, overview, workflows

FOLDER = Path(__file__).parent / "dashboards"


def files() -> dict[Path, str]:
    """Each dashboard's path, and the text that belongs there."""
    dashboards = (overview.build(), workflows.build(), database.build(), fleet.build())
    return {FOLDER / f"{board.uid}.json": _text(board) for board in dashboards}


def _text(board: Dashboard) -> str:
    plain = json.loads(json.dumps(board, cls=JSONEncoder))
    # The SDK always writes a placement, which would hide the links to the other dashboards in a menu.
    for link in plain["links"]:
        del link["placement"]
    return json.dumps(plain, indent=2, sort_keys=True) + "\n"
