"""Logs our own bugs without flooding the log."""

import logging
import traceback

log = logging.getLogger(__name__)

_logged: set[tuple[str, int | None]] = set()


def log_bug(what: str, error: Exception) -> None:
    """With its traceback, but once for each place: it is likely to recur at every tick."""
    frame = traceback.extract_tb(error.__traceback__)[-1]
    if (frame.filename, frame.lineno) not in _logged:
        _logged.add((frame.filename, frame.lineno))
        log.error("%s. This is a bug in n8n-vitals", what, exc_info=error)
