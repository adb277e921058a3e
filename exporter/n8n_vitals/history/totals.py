"""The `totals` table: copies of the ledger, and how the ledger at any stored tick follows from them.

A copy is stored once a minute. For a tick between two copies, the samples since the earlier one are added.
"""

import json
import sqlite3
import sys
import zlib
from collections.abc import Callable
from dataclasses import fields
from itertools import groupby
from typing import Any

from pydantic_core import from_json

from n8n_vitals.history import codec
from n8n_vitals.history.ledger import Ledger
from n8n_vitals.history.schema import Keep
from n8n_vitals.model.running_totals import NO_MODELS, NO_RUNS, RunningTotals, shared

MAX_TICKS_ADDED = 400
NEARER = 4
"""A range had better begin too early than leave out what was asked for."""
PEAK_WEIGHT = 16
"""How much more the copy of an incident's worst moment is worth than another of its age."""

_FIGURES = [field.name for field in fields(RunningTotals)]
_COUNTING = tuple(b'{"collector":"%s"' % name for name in (b"executions", b"payloads", b"queue"))
"""How the samples that add to totals begin. Decoding the others would take most of the time."""


def pack(ledger: Ledger) -> bytes:
    """A head line, then a line for each figure. Like values side by side compress better and read faster."""
    head = {"at": ledger.at, "observed_seconds": ledger.observed_seconds, "figures": _FIGURES}
    packer = zlib.compressobj(4)
    parts = [packer.compress(json.dumps(head | {"ids": list(ledger.accounts)}).encode())]
    for name in _FIGURES:
        column = [getattr(account, name) for account in ledger.accounts.values()]
        parts.append(packer.compress(b"\n" + json.dumps(column, separators=(",", ":")).encode()))
    return b"".join([*parts, packer.flush()])


def unpack(blob: bytes) -> Ledger:
    first, *lines = zlib.decompress(blob).split(b"\n")
    if first.startswith(b'{"at":') and b'"accounts":' in first[:100]:
        return codec.LEDGER.from_json(first)  # Format 1 has one object for each workflow.
    if not first.startswith(b'{"at": '):
        return _from_lists([first, *lines] if first else [])
    head = json.loads(first)
    stored = {name: _column(name, line) for name, line in zip(head["figures"], lines, strict=True)}
    columns = [
        stored[name] if name in stored else [getattr(RunningTotals(), name) for _ in head["ids"]]
        for name in _FIGURES
    ]
    accounts = dict(zip(map(sys.intern, head["ids"]), map(RunningTotals, *columns), strict=True))
    return Ledger(head["at"], head["observed_seconds"], accounts)


def _from_lists(lines: list[bytes]) -> Ledger:
    """Copies of stored runs may have a list for each workflow: eight figures, then both histograms."""
    ledger, width = Ledger(), len(NO_RUNS)
    for id, figures in (entry for line in lines for entry in from_json(line).items()):
        figures[8:] = tuple(figures[8:-width]), tuple(figures[-width:])
        ledger.accounts[id] = RunningTotals(*figures)
    return ledger


def moved(blob: bytes, move: Callable[[float], float]) -> bytes:
    ledger = unpack(blob)
    ledger.at = move(ledger.at)
    for account in ledger.accounts.values():
        account.last_success_at = account.last_success_at and move(account.last_success_at)
        account.changed_at = account.changed_at and move(account.changed_at)
    return pack(ledger)


def _column(name: str, line: bytes) -> Any:
    values = from_json(line)
    if name == "models":
        return [models or NO_MODELS for models in values]
    return list(map(shared, map(tuple, values))) if name.endswith("_buckets") else values


def ledger_at(
    db: sqlite3.Connection, time: float, *, nearest: bool = False, exact: bool = True
) -> Ledger | None:
    """At the last tick up to `time` that it can be worked out for; if there is none, at the first copy.

    With `nearest`, the next copy is taken instead where that is far nearer to `time`. Without `exact`,
    the ticks since a copy are not added.
    """
    time += 0.001  # A time that went through a URL may have lost its last digits.
    copy = "SELECT id, at FROM totals WHERE at {} ? ORDER BY at {} LIMIT 1"
    before = db.execute(copy.format("<=", "DESC"), [time]).fetchone()
    after = db.execute(copy.format(">", "ASC"), [time]).fetchone()
    if before is None:
        return _copy(db, after[0]) if after else None
    until, deployment = _last_tick_in_reach(db, before[1], time)
    if nearest and after and NEARER * (after[1] - time) < time - until > 60:
        return _copy(db, after[0])
    ledger = _copy(db, before[0])
    if exact and deployment is not None:
        settings = codec.DEPLOYMENT.unpack(deployment)
        sql = "SELECT at, data FROM samples WHERE at > ? AND at <= ? ORDER BY at, id"
        for at, rows in groupby(db.execute(sql, (before[1], until)), lambda row: row[0]):
            texts = (zlib.decompress(blob) for _, blob in rows)
            counting = (text for text in texts if text.startswith(_COUNTING))
            ledger.add(tuple(map(codec.SAMPLE.from_json, counting)), settings, at)
        ledger.at = until
    return ledger


def _copy(db: sqlite3.Connection, id: int) -> Ledger:
    return unpack(db.execute("SELECT data FROM totals WHERE id = ?", [id]).fetchone()[0])


def _last_tick_in_reach(db: sqlite3.Connection, copied_at: float, time: float) -> tuple[float, bytes | None]:
    """The end of the unbroken run of ticks after a copy, with its settings; None if there is no such run."""
    ticks = db.execute(
        "SELECT id, at, deployment FROM reports WHERE at BETWEEN ? AND ? ORDER BY at LIMIT ?",
        (copied_at, time, MAX_TICKS_ADDED),
    ).fetchall()
    run = [tick for n, tick in enumerate(ticks) if tick[0] == ticks[0][0] + n]
    if len(run) < 2 or run[0][1] != copied_at:
        return copied_at, None
    return run[-1][1], db.execute("SELECT data FROM documents WHERE id = ?", [run[-1][2]]).fetchone()[0]


def thin_to(db: sqlite3.Connection, max_bytes: float, now: float) -> None:
    """Drops the copies that leave the smallest gaps for their age. The first and the last always stay."""
    rows = db.execute("SELECT id, at, keep, length(data) FROM totals ORDER BY at").fetchall()
    excess = sum(row[3] for row in rows) - max_bytes
    while excess > 0 and len(rows) > 2:
        gaps = (
            (after[1] - before[1]) / max(60, now - row[1]) * (PEAK_WEIGHT if row[2] == Keep.PEAK else 1)
            for before, row, after in zip(rows, rows[1:], rows[2:], strict=False)
        )
        id, _, _, size = rows.pop(min((gap, index) for index, gap in enumerate(gaps, 1))[1])
        db.execute("DELETE FROM totals WHERE id = ?", [id])
        excess -= size
