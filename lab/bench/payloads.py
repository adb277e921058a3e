"""Memory while n8n stores payloads far larger than usual."""

import time
from collections.abc import Iterator

from lab.bench import rows
from lab.bench.figures import Row, Size, peak_resident_mb, resident_mb, under
from lab.bench.stage import Stage
from lab.bench.throughput import scrape_after
from n8n_vitals.collectors.tables.payloads import MAX_PAYLOAD_BYTES

RUNS_BY_MB = {1: 20, 2.4: 10, 10: 6, 50: 2}
"""2.4 MB is just under the cap, and so the worst case."""
BATCHES = 2
MAX_RISE_MB = 50


def run(size: Size) -> Iterator[Row]:
    with Stage(size.n8n, workflows=10) as stage, stage.watched({"VITALS_INTERVAL_SECONDS": "1"}) as server:
        with stage.traffic(10):
            time.sleep(10)
        before, usual_mb = scrape_after(server, time.time()), resident_mb(server)
        counts, is_met = [], True
        for megabytes, runs in RUNS_BY_MB.items():
            payload = rows.payload(items=round(megabytes * 1e6 / len(rows.payload(items=20_000)) * 20_000))
            for _ in range(BATCHES):
                stage.step(runs // BATCHES)
                stage.step(0, payload=payload)
                after = scrape_after(server, time.time())
            read, too_large = (
                after.total("payloads_total", result=result) - before.total("payloads_total", result=result)
                for result in ("read", "too_large")
            )
            before, past_cap = after, len(payload) > MAX_PAYLOAD_BYTES
            is_met &= (read, too_large) == (0, runs) if past_cap else read > 0
            counts.append(f"{read:.0f} of {runs} at {len(payload) / 1e6:.2g} MB")
        yield under("Highest rise in memory", peak_resident_mb(server) - usual_mb, MAX_RISE_MB, "MB")
        yield Row("Payloads read", ", ".join(counts), "Some up to 2.5 MB; larger ones only counted", is_met)
