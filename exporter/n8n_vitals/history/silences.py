"""Keeps the silences in a small file of their own, so that they outlast a damaged or replaced history."""

import logging
import os
import threading
from collections.abc import Iterable
from pathlib import Path

from pydantic import TypeAdapter, ValidationError

from n8n_vitals.model.silences import Silence

log = logging.getLogger(__name__)

FILE_NAME = "silences.json"

_SILENCES = TypeAdapter(tuple[Silence, ...])


class SilenceFile:
    def __init__(self, directory: Path) -> None:
        self._path = directory / FILE_NAME
        self._writing = threading.Lock()
        self._silences: tuple[Silence, ...] = ()
        try:
            self._silences = _SILENCES.validate_json(self._path.read_bytes())
        except (FileNotFoundError, NotADirectoryError):
            pass
        except (OSError, ValidationError):
            log.warning("%s cannot be read, so no finding is silenced", self._path)

    def active(self, now: float) -> tuple[Silence, ...]:
        return tuple(silence for silence in self._silences if now < silence.until)

    def add(self, silence: Silence) -> None:
        with self._writing:
            target = silence.finding, silence.subject
            others = (old for old in self.active(silence.created_at) if (old.finding, old.subject) != target)
            self._store([*others, silence])

    def end(self, silence_id: str) -> None:
        with self._writing:
            self._store(silence for silence in self._silences if silence.id != silence_id)

    def _store(self, silences: Iterable[Silence]) -> None:
        ordered = tuple(sorted(silences, key=lambda silence: silence.until))
        draft = self._path.with_suffix(".new")
        with draft.open("wb") as file:
            file.write(_SILENCES.dump_json(ordered, indent=2))
            file.flush()
            os.fsync(file.fileno())
        draft.replace(self._path)
        self._silences = ordered
