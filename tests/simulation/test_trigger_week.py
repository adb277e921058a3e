"""The short form of the healthy week."""

from tests.simulation.senders import DAY
from tests.simulation.trigger_week import Week


def test_healthy_triggers_raise_nothing_through_a_night_and_edits_and_one_that_stops_is_found():
    week = Week(seed=1, triggers=30, days=1, interval_seconds=60)
    stopped_at = week.start + 0.8 * DAY
    timers = (source for source in week.sources if source.sender == "timer")
    stopped = max(timers, key=lambda source: len(source.events))
    stopped.events[:] = [at for at in stopped.events if at < stopped_at]
    [(at, finding)] = week.play()
    assert (finding.subject["workflow_id"], at > stopped_at) == (stopped.workflow_id, True)
