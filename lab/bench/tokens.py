"""Tokens as estimated from the sample of payloads, against the provider's own count."""

import time
from collections.abc import Iterator

from lab import service_workflows as flows
from lab.bench.figures import Row, Scrape, Size
from lab.deployment import Lab
from lab.processes import wait_for

RATES = {"ticket-summary": 4.0, "support-agent": 1.0}


def run(size: Size) -> Iterator[Row]:
    with Lab(size.n8n) as lab:
        yield from measure(lab, size.of(60, 10))


def measure(lab: Lab, seconds: float = 60) -> Iterator[Row]:
    lab.add_workflows(flows.llm_chain("ticket-summary"), flows.agent("support-agent"))
    lab.downstream["openai"].seconds = 0.2
    with lab.vitals() as vitals:
        wait_for(lambda: vitals.status()["status"] == "ok", "a healthy status", 120, every=1)
        lab.normal_traffic()
        for workflow, per_second in RATES.items():
            lab.traffic.at_random(workflow, per_second)
        time.sleep(seconds)
        lab.traffic.stop()
        wait_for(lambda: lab.backlog() == (0, 0), "the last runs", 120)
        last_run_at = time.time()

        def settled() -> Scrape | None:
            scrape = Scrape(vitals.get("/metrics"))
            return scrape if scrape.total("report_timestamp_seconds") > last_run_at + 10 else None

        read = wait_for(settled, "two more samples", every=1)
    runs = sum(lab.traffic.answers[f"{workflow} 200"] for workflow in RATES)
    unread = read.total("llm_estimated_calls_total") / read.total("llm_calls_total")
    yield Row(
        "Runs with a model; their calls that were not read", f"{runs / seconds:.1f} a second; {unread:.0%}"
    )
    for direction in ("input", "output"):
        billed = lab.downstream.models.tokens[flows.MODEL, direction]
        error = read.total("llm_tokens_total", direction=direction) / billed - 1
        measure = f"Estimate of {billed:,} {direction} tokens"
        yield Row(measure, f"{error:+.1%}", "Within 10%", abs(error) <= 0.1)
