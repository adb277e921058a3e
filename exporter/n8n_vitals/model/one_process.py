"""What a warning about workers becomes in regular mode, where n8n is one process and has none."""

import re
from collections.abc import Iterable

_MORE_AT_ONCE = re.compile(r"^Do not add workers or raise (the )?(concurrency|pool size)")
_OF_WORKERS = re.compile(r"Do not ((just|add|restart|kill|or|the|more|many|busy) )+workers\b")


def for_one_process(warnings: Iterable[str]) -> tuple[str, ...]:
    """One against more load still holds. One that is about workers alone is left out."""
    reworded = (_MORE_AT_ONCE.sub("Do not let more executions run at once", text) for text in warnings)
    return tuple(text for text in reworded if not _OF_WORKERS.match(text))
