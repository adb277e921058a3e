"""The stored form of values: JSON with the dataclasses' own field names, compressed in the database."""

import zlib
from typing import Any, Generic, TypeVar

from pydantic import ConfigDict, TypeAdapter

from n8n_vitals.history.ledger import Ledger
from n8n_vitals.model.deployment import Deployment
from n8n_vitals.model.history import Incident, Runs
from n8n_vitals.model.readings import Sample
from n8n_vitals.model.readings.executions import WorkflowsReading
from n8n_vitals.model.report import Report
from n8n_vitals.model.usual import Usual

T = TypeVar("T")


class Codec(Generic[T]):
    def __init__(self, kind: type[T]) -> None:
        # pydantic takes a configuration for a union, but not for a bare dataclass.
        union: Any = kind | None
        config = ConfigDict(ser_json_inf_nan="constants", defer_build=True)
        self._adapter: TypeAdapter[Any] = TypeAdapter(union, config=config)

    def to_json(self, value: T) -> bytes:
        return self._adapter.dump_json(value, warnings=False)

    def from_json(self, text: bytes) -> T:
        value: T = self._adapter.validate_json(text)
        return value

    def pack(self, value: T) -> bytes:
        return zlib.compress(self.to_json(value))

    def unpack(self, blob: bytes) -> T:
        return self.from_json(zlib.decompress(blob))


DEPLOYMENT = Codec(Deployment)
INCIDENT = Codec(Incident)
LEDGER = Codec(Ledger)
REPORT = Codec(Report)
RUNS = Codec(Runs)
SAMPLE = Codec(Sample)
USUAL = Codec(Usual)
WORKFLOWS = Codec(WorkflowsReading)
