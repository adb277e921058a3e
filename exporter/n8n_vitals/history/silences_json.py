"""Reads silences.json, where silences were kept before format 3. Every whole silence in it is saved."""

import hashlib
import json
import logging
import re
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import NamedTuple

from pydantic import AwareDatetime, BaseModel, Field

from n8n_vitals.model.silences import Silence

log = logging.getLogger(__name__)

FILE_NAME = "silences.json"

_OBJECT = re.compile(r'\{(?:[^{}"]|"(?:[^"\\\n]|\\.)*+")*+\}')
"""Braces with no others between them, except in strings."""


class OldSilences(NamedTuple):
    content: bytes = b""
    silences: tuple[Silence, ...] = ()
    is_whole: bool = True


class _Entry(BaseModel):
    """pydantic reads a time in seconds, in milliseconds or as ISO text."""

    id: str = ""
    finding: str
    subject: str | None = None
    reason: str | None = None
    created_at: AwareDatetime | None = None
    until: AwareDatetime = Field(lt=datetime(9000, 1, 1, tzinfo=UTC))


def read(path: Path) -> OldSilences:
    try:
        content = path.read_bytes()
    except (FileNotFoundError, NotADirectoryError):
        return OldSilences()
    except OSError as error:
        log.warning("%s cannot be read, so its silences do not hold: %s", path, error.strerror)
        return OldSilences()
    text = content.decode(json.detect_encoding(content), errors="replace")
    silences = []
    for found in _OBJECT.findall(text):
        with suppress(ValueError):
            silences.append(_silence(found))
    try:
        whole = json.loads(text)
        is_whole = isinstance(whole, list) and len(whole) == len(silences)
    except ValueError:
        is_whole = False
    return OldSilences(content, tuple(sorted(silences, key=lambda silence: silence.until)), is_whole)


def _silence(text: str) -> Silence:
    entry = _Entry.model_validate_json(text)
    return Silence(
        entry.id
        if re.fullmatch(r"[\w-]+", entry.id, re.ASCII)
        else hashlib.sha256(text.encode()).hexdigest()[:12],
        entry.finding,
        entry.subject or None,
        entry.reason or "No reason was given",
        entry.created_at.timestamp() if entry.created_at else 0.0,
        entry.until.timestamp(),
    )
