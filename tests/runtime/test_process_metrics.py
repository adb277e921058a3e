"""Restarts and event-loop lag, as Prometheus sees them."""

from n8n_vitals.model.readings.connections import Probe, ProbesReading
from n8n_vitals.model.readings.queue import FleetReading
from n8n_vitals.outputs.publisher import Publisher
from tests.runtime.builders import T0, tick
from tests.runtime.test_metrics import publish, series


def test_restarts_add_up_by_role_and_are_absent_while_redis_cannot_be_read():
    ticks = [tick(T0 + 5 * n, FleetReading(1, 0, 2), restarts={"worker": n}) for n in range(3)]
    assert series(publish(*ticks), "process_restarts_total") == {
        ("main",): 0,
        ("webhook",): 0,
        ("worker",): 3,
    }
    assert series(publish(tick(T0)), "process_restarts_total") == {}


def test_a_peak_of_lag_that_our_read_reset_in_n8n_stays_for_a_minute():
    publisher = Publisher()

    def worst(seconds, lag):
        reading = ProbesReading((Probe("n8n:5678", True, event_loop_max_lag_seconds=lag),))
        publication = publish(tick(T0 + seconds, reading), publisher=publisher)
        return series(publication, "process_event_loop_max_lag_seconds")["n8n:5678",]

    assert [worst(0, 4.0), worst(55, 0.02), worst(65, 0.01)] == [4.0, 4.0, 0.02]
