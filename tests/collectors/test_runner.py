"""When a runner runs its collectors, and what it makes of their failures."""

import pytest

from n8n_vitals.collectors.runner import CollectionError, CollectorRunner
from n8n_vitals.model.readings.storage import StorageReading


class Scripted:
    def __init__(self, name, *errors):
        self.name = name
        self.errors = list(errors)

    def collect(self, gaps):
        if self.errors and (error := self.errors.pop(0)):
            raise error
        return StorageReading()


def rounds(count, *collectors):
    runner = CollectorRunner("tables", "postgres", collectors, 1)
    return [{s.collector: s.failure and s.failure.kind for s in runner.run()} for _ in range(count)]


def test_a_lost_connection_fails_the_rest_without_asking_and_makes_them_due():
    lost = CollectionError("timeout", "", disconnected=True)
    both = {"executions": None, "storage": None}
    assert rounds(4, Scripted("executions", None, lost), Scripted("storage")) == [
        both,
        {"executions": "timeout", "storage": "timeout"},
        both,
        {"executions": None},
    ]


def test_a_lock_brings_the_slow_collectors_forward_so_that_their_readings_go():
    locked = CollectionError("locked", "")
    assert rounds(3, Scripted("executions", None, locked), Scripted("storage", None, locked))[1:] == [
        {"executions": "locked", "storage": "locked"},
        {"executions": None, "storage": None},
    ]


@pytest.mark.parametrize(("kind", "second"), [("slow", {}), ("error", {"storage": None})])
def test_only_a_query_that_was_too_slow_waits_for_its_next_turn(kind, second):
    assert rounds(2, Scripted("storage", CollectionError(kind, ""))) == [{"storage": kind}, second]


def test_a_bug_names_its_place_but_not_its_data_and_spares_the_others():
    broken, other = CollectorRunner(
        "", "postgres", [Scripted("a", KeyError("customer")), Scripted("b")], 1
    ).run()
    assert "KeyError at" in broken.failure.message and "customer" not in broken.failure.message
    assert other.reading == StorageReading()
