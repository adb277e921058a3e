"""The mains that answer their own URLs slowly."""

from n8n_vitals.diagnosis.readings.view import View
from n8n_vitals.model.readings.connections import Probe, ProbesReading

SPAN_SECONDS = 33.0
SLOW_SHARE = 0.75
START_UP_SECONDS = 60.0

LAG_SECONDS = 0.5
"""Taking one call needs a dozen turns of the event loop, and n8n refuses calls once its ping takes 5 s."""
RESPONSE_SECONDS = 1.0
UNREADY_RESPONSE_SECONDS = 0.25
"""A main that is not ready because of its database still answers its health route in milliseconds."""


def slow_mains(view: View) -> list[list[Probe]]:
    """The latest probes of each main that was slow in most of them."""
    by_address: dict[str, list[Probe]] = {}
    for reading in view.recent(ProbesReading, SPAN_SECONDS) if view.probes else ():
        for probe in reading.probes:
            if view.regular or probe.role == "main":
                by_address.setdefault(probe.address, []).append(probe)
    return [
        probes
        for probes in by_address.values()
        if len(probes) >= 5
        and _count_slow(probes) >= SLOW_SHARE * len(probes)
        and not any(abs(view.now - (probe.started_stamp or 0)) < START_UP_SECONDS for probe in probes)
    ]


def _count_slow(probes: list[Probe]) -> int:
    tells_readiness = any(probe.ready is not None for probe in probes)
    return sum(
        probe.timed_out
        or (probe.event_loop_lag_seconds or 0) >= LAG_SECONDS
        or (probe.response_seconds or 0)
        >= (UNREADY_RESPONSE_SECONDS if tells_readiness and not probe.ready else RESPONSE_SECONDS)
        for probe in probes
    )
