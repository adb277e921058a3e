"""What an extra main doubles depends on n8n's release."""

import pytest

from n8n_vitals.model.readings.executions import ExecutionsReading
from n8n_vitals.model.readings.queue import FleetReading, Instance
from tests.diagnosis.watch import Watch, advice


@pytest.mark.parametrize(
    ("major", "version", "doubles_schedules", "words"),
    [
        (1, None, True, "Check scheduled workflows too"),
        (2, "2.40.7", False, "drops a Schedule Trigger's second run"),
        (2, "2.9.4", False, "schedules may run twice"),
        (2, None, False, "schedules may run twice"),
    ],
)
def test_schedules_are_said_to_run_twice_only_where_they_do(major, version, doubles_schedules, words):
    instances = tuple(Instance(key, role="main", version=version) for key in "ab") if version else ()
    watch = Watch().always(ExecutionsReading(major, elapsed_seconds=5))
    report = watch.see(FleetReading(2, 0, 2, instances, leaders=2), seconds=55)
    [finding] = [finding for finding in report.findings if finding.reason == "extra_mains"]
    assert ("schedule" in finding.summary) == doubles_schedules and words in advice(finding)
