"""Tells a failover from a restart."""

import time

from n8n_vitals.collectors.runner import CollectionError

UPTIME_SLACK_SECONDS = 1.0
"""Redis counts its uptime in whole seconds."""


class Failovers:
    def __init__(self) -> None:
        self._server: object = None
        self._seen_at = 0.0

    def happened(self, server: object, uptime_seconds: float | None) -> bool:
        """Whether another server answers now, one that was already running beside the last one."""
        now, previous = time.monotonic(), self._server
        ran_beside = (uptime_seconds or 0.0) > now - self._seen_at + UPTIME_SLACK_SECONDS
        self._server, self._seen_at = server, now
        return previous is not None and server != previous and ran_beside


def on_replica(server: str, setting: str) -> CollectionError:
    """A replica has none of n8n's clients and may have old data, so all that it says would mislead."""
    message = (
        f"{server} is a read replica, so nothing is judged from it. After a failover this passes once the "
        f"address leads to the new primary. If it stays, point {setting} at the primary."
    )
    return CollectionError("replica", message, disconnected=True)
