"""A parent that waits for a sub-workflow which has ended."""

import pytest

from n8n_vitals.model.readings.parents import ParentsReading, StrandedParent
from tests.diagnosis.watch import DAY, Watch, loud


@pytest.mark.parametrize(
    ("child_status", "age", "waiting", "status"),
    [
        ("success", 20, 3 * DAY, "critical"),
        ("crashed", 20, 90, "critical"),
        (None, 20, 90, "critical"),
        ("canceled", 20, 90, "warning"),
        ("success", 9 * DAY, 9 * DAY, "warning"),
        (None, 20, 30 * DAY, "warning"),
    ],
)
def test_it_pages_for_work_that_has_just_been_lost(child_status, age, waiting, status):
    watch, parent = Watch(), StrandedParent(7, "w1", "Ask", 8, child_status, age, waiting)
    report = watch.see(ParentsReading((parent,), 1))
    assert (report.status, report.lead.reason, report.lead.execution_ids) == (status, "child_ended", (7,))
    assert report.summary == "1 execution of sync waits for a sub-workflow that has ended, and will not go on"
    assert loud(watch.see(ParentsReading())) == []


def test_a_reading_that_fails_leaves_the_status_as_it_was():
    assert Watch().see(ParentsReading(), seconds=30, parents="slow").status == "ok"
