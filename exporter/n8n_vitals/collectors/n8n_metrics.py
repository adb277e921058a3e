"""Picks samples out of the text of n8n's /metrics."""

import math
from collections.abc import Iterator
from contextlib import suppress

from prometheus_client.parser import text_string_to_metric_families
from prometheus_client.samples import Sample

MAX_LINE = 2000
"""A caller chooses the path in a label, and so the length of its line."""


def samples_named(text: str, *endings: str) -> Iterator[tuple[str, Sample]]:
    """Each with the end of its name that matched, since N8N_METRICS_PREFIX can be anything.

    The parser gets one line at a time, and only those that are wanted. On the whole of a 4 MB answer it takes
    0.8 s in place of 0.1 s, and one bad line would lose all the others.
    """
    for line in text.split("\n"):
        name = line.partition("{")[0].partition(" ")[0]
        if name.endswith(endings) and len(line) <= MAX_LINE:
            with suppress(ValueError, IndexError):
                [family] = text_string_to_metric_families(line)
                [sample] = family.samples
                if 0 <= sample.value < math.inf:
                    yield next(ending for ending in endings if name.endswith(ending)), sample
