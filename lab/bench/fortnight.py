"""The size and the span of two weeks of history for twenty thousand workflows."""

import time
from collections.abc import Iterator

from lab.bench import history
from lab.bench.figures import Row, Size, under
from lab.processes import scratch_folder
from n8n_vitals.history.store import Store
from n8n_vitals.history.thinning import DAY

WORKFLOWS = 20_000


def run(size: Size) -> Iterator[Row]:
    filled = history.prepare(scratch_folder("fortnight"), size, WORKFLOWS)
    yield under("History on disk, at its largest", filled.largest_bytes / 1e6, history.MAX_MB, "MB")
    store, now = Store(filled.folder, history.DAYS, history.INTERVAL_SECONDS), time.time()
    for days in (1, 7, 14):
        totals = store.reader.workflow_totals(now - days * DAY, now)
        covered = (totals.end - totals.start) / DAY
        figure = f"{covered:.2f} days, for {len(totals.workflows):,} workflows"
        yield Row(f"Totals asked for {days} d cover", figure, "Within a tenth", abs(covered / days - 1) < 0.1)
    moments = [now - hours * 3600 for hours in range(1, history.DAYS * 24)]
    opened = sum(store.reader.at(moment) is not None for moment in moments)
    yield Row("Past hours that can be opened", f"{opened} of {len(moments)}", "All", opened == len(moments))
    store.close()
