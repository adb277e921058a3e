"""The live history: the file in the data directory, or a little memory while that cannot be used.

Writes happen on a thread of their own, so a slow disk delays no tick.
"""

import errno
import logging
import queue
import sqlite3
import threading
from collections.abc import Callable
from contextlib import ExitStack, closing, suppress
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple, TypeVar

from n8n_vitals.history import leaps, schema
from n8n_vitals.history.reader import UNREADABLE, Handover, Reader
from n8n_vitals.history.silences import StoredSilences
from n8n_vitals.history.thinning import thin
from n8n_vitals.history.writer import Tick, Writer
from n8n_vitals.model.snapshot import HistoryHealth

log = logging.getLogger(__name__)

T = TypeVar("T")

MAX_FILE_BYTES = 170_000_000
"""Leaves room under 200 MB for the write-ahead log and for what is written between two thinnings."""
MAX_MEMORY_BYTES = 6_000_000
THIN_SECONDS = 300
RETRY_SECONDS = 20
MAX_QUEUED = 60

_PROBLEMS = (*UNREADABLE, OSError, schema.NewerFormatError)


class _FileState(NamedTuple):
    """A file that was refused is tried again once any of this differs."""

    inode: int | None = None
    size: int = 0
    changed_ns: int = 0


class _Change(NamedTuple):
    work: Callable[[sqlite3.Connection], None]
    done: threading.Event


class Store:
    def __init__(self, directory: Path, days: float, interval_seconds: float) -> None:
        self.path = directory / schema.FILE_NAME
        self.health = HistoryHealth()
        self.reader = Reader(Writer(schema.open_in_memory()), interval_seconds, self._note_read_error)
        self.silences = StoredSilences(self.path)
        self._retention_seconds = days * 86400
        self._file: ExitStack | None = None
        self._read_error: Exception | None = None
        self._refused: _FileState | None = None
        self._checked_inode: int | None = None
        self._restored_memory: str | None = None
        self._started_without_file = False
        self._thinned_at = self._tried_at = 0.0
        self._ticks = queue.Queue[Tick | _Change | None](MAX_QUEUED)
        self._thread = threading.Thread(target=self._run, name="history", daemon=True)
        self._open_file(None)
        self._started_without_file = self.health.state in ("damaged", "newer")
        self.read(self.silences.refresh)

    def handover(self) -> Handover:
        if self._file:
            return self.reader.handover()
        stored = self.read(lambda db: Reader(Writer(db), 0, self._note_read_error).handover())
        return stored or self.reader.handover()

    def read(self, work: Callable[[sqlite3.Connection], T]) -> T | None:
        """Also from a file that we cannot write, as while the process that we replace still runs."""
        with suppress(*_PROBLEMS):
            with self.reader.lock:
                if self._file:
                    return work(self.reader.writer.db)
            if self.health.state not in ("damaged", "newer"):
                with closing(schema.open_for_reading(self.path)) as db:
                    db.execute("BEGIN")
                    return work(db)
        return None

    def change(self, work: Callable[[sqlite3.Connection], None], patience_seconds: float = 0) -> None:
        """Done after the ticks that were submitted before it, and only if the file can be written."""
        change = _Change(work, threading.Event())
        if not self._thread.is_alive():
            self._apply(change)
        elif self._ticks.qsize() < MAX_QUEUED / 2:
            with suppress(queue.Full):
                self._ticks.put_nowait(change)
                change.done.wait(patience_seconds)

    def _apply(self, change: _Change) -> None:
        with self.reader.lock:
            try:
                if self._file:
                    change.work(self.reader.writer.db)
            except _PROBLEMS as error:
                self._note_read_error(error)
            finally:
                change.done.set()

    def take_restored_memory(self) -> str | None:
        """Once: the baselines of a file that was unusable at the start, and has been restored since."""
        memory = self._restored_memory
        if memory is not None:
            self._restored_memory = None
        return memory

    def start(self) -> None:
        self._thread.start()

    def submit(self, tick: Tick) -> None:
        try:
            self._ticks.put_nowait(tick)
        except queue.Full:
            self._report(self._describe(OSError("the disk does not keep up")))

    def close(self, memory: str | None = None, timeout_seconds: float = 3) -> None:
        """Writes what is pending, unless the disk hangs."""
        if self._thread.is_alive():
            with suppress(queue.Full):
                self._ticks.put_nowait(None)
            self._thread.join(timeout_seconds)
        if self._thread.is_alive() or self._file is None:
            return
        with self.reader.lock, suppress(*_PROBLEMS):
            writer = self.reader.writer
            with writer.db:
                if writer.ledger.at:
                    writer.write_ledger(schema.Keep.SPARSE, writer.ledger.at)
                if memory is not None:
                    writer.write_memory(memory)
        self._use_memory()

    def _run(self) -> None:
        complained = False
        while tick := self._ticks.get():
            try:
                if isinstance(tick, _Change):
                    self._apply(tick)
                else:
                    self.write(tick)
            except Exception:
                if not complained:
                    log.exception("A tick could not be stored. This is a bug in n8n-vitals")
                complained = True

    def write(self, tick: Tick) -> None:
        now = tick.snapshot.report.sampled_at
        # The process that we replace sends the messages, so none may be missed after it ends.
        pause = 0 if self.health.state == "in_use" else RETRY_SECONDS
        if self._file is None and abs(now - self._tried_at) >= pause:
            self._tried_at = now
            if self._open_file(tick):
                return
        self.read(self.silences.refresh)
        with self.reader.lock:
            try:
                if self._file and self._read_error:
                    raise self._read_error
                if self._file and self._file_state().inode != self._checked_inode:
                    # SQLite would apply our write-ahead log to whichever file has the name next.
                    self.reader.writer.db.execute("PRAGMA wal_checkpoint(TRUNCATE)")
                    raise OSError("it was removed or replaced")
                self._write(self.reader.writer, tick, on_disk=self._file is not None)
            except _PROBLEMS as error:
                if self._file is None:
                    raise
                self._tried_at = now
                self._use_memory()
                self._refuse(error, None)
                self._write(self.reader.writer, tick, on_disk=False)
            if self._file:
                self._report(HistoryHealth(size_bytes=schema.used_bytes(self.reader.writer.db)))

    def _write(self, writer: Writer, tick: Tick, *, on_disk: bool) -> None:
        writer.write(tick)
        now, max_bytes = tick.snapshot.report.sampled_at, MAX_FILE_BYTES if on_disk else MAX_MEMORY_BYTES
        if abs(now - self._thinned_at) >= THIN_SECONDS or schema.used_bytes(writer.db) > max_bytes * 1.05:
            self._thinned_at = now
            retention_seconds = self._retention_seconds if on_disk else 86400
            writer.run_log.thin(now, retention_seconds, max_bytes)
            thin(writer.db, now, retention_seconds, max_bytes)
            if names := tick.snapshot.workflow_names():
                writer.ledger.forget(leaps.ago(writer.db, now, retention_seconds), set(names))

    def _open_file(self, first: Tick | None) -> bool:
        """After a failure, the file counts as usable only once it has taken a tick."""
        state = None
        with ExitStack() as opened:
            try:
                if (state := self._file_state()) == self._refused:
                    return False
                self.path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
                lock = sqlite3.connect(self.path.with_suffix(".lock"), timeout=0, check_same_thread=False)
                opened.callback(lock.close)
                lock.executescript("PRAGMA journal_mode = OFF; BEGIN EXCLUSIVE")
                # The check reads the whole file, which is too much for every retry on a full disk.
                db = schema.open_for_writing(self.path, check=state.inode != self._checked_inode)
                opened.callback(db.close)
                self._checked_inode = self._file_state().inode
                writer = Writer(db)
                self.silences.move_into(db, is_new=state.inode is None)
                if self._started_without_file:
                    self._restored_memory = Reader(writer, 0, self._note_read_error).handover().memory
                if first:
                    writer.end_incidents_other_than(first.incidents)
                    writer.write(replace(first, memory=None) if self._restored_memory else first)
            except _PROBLEMS as error:
                self._refuse(error, state)
                return False
            file = opened.pop_all()
        with self.reader.lock:
            self._file = file
            self.reader.writer.db.close()
            self.reader.writer, self._read_error, self._refused = writer, None, None
        self._started_without_file = False
        self._report(HistoryHealth(size_bytes=schema.used_bytes(db)))
        return True

    def _use_memory(self) -> None:
        with self.reader.lock:
            if self._file:
                self._file.close()
            self._file, self.reader.writer = None, Writer(schema.open_in_memory())

    def _file_state(self) -> _FileState:
        if not self.path.exists():
            return _FileState()
        status = self.path.stat()
        return _FileState(status.st_ino, status.st_size, status.st_ctime_ns)

    def _note_read_error(self, error: Exception) -> None:
        self._read_error = error

    def _refuse(self, error: Exception, state: _FileState | None) -> None:
        """`state` is from before the file was opened, so a copy that ended meanwhile is noticed."""
        health = self._describe(error)
        if health.state in ("damaged", "newer"):
            self._checked_inode = None
            with suppress(OSError):
                self._refused = state or self._file_state()
        self._report(health)

    def _describe(self, error: Exception) -> HistoryHealth:
        code = getattr(error, "sqlite_errorcode", 0) & 0xFF
        reason = (
            error.strerror if isinstance(error, OSError) and error.strerror else str(error).partition("\n")[0]
        )
        if isinstance(error, schema.NewerFormatError):
            health = HistoryHealth(
                "newer", f"is from a newer n8n-vitals: {reason}. Upgrade, or choose another --data-dir"
            )
        elif code == sqlite3.SQLITE_FULL or getattr(error, "errno", None) in (errno.ENOSPC, errno.EDQUOT):
            health = HistoryHealth("full", "cannot grow: its disk is full. Free some space")
        elif code == sqlite3.SQLITE_BUSY:
            health = HistoryHealth(
                "in_use", "is in use by another process. Give each n8n-vitals its own --data-dir"
            )
        elif isinstance(error, OSError | sqlite3.OperationalError) and code != sqlite3.SQLITE_ERROR:
            advice = "Check the space and permissions of --data-dir or VITALS_DATA_DIR"
            health = HistoryHealth("unwritable", f"cannot be written: {reason}. {advice}")
        else:
            health = HistoryHealth(
                "damaged", f"is damaged: {reason}. Move it away, or restore it from a copy"
            )
        outlook = "Monitoring goes on, but what it learns is lost at the next restart."
        return replace(health, message=f"History {self.path} {health.message}. {outlook}")

    def _report(self, health: HistoryHealth) -> None:
        if health.state != self.health.state:
            log.log(
                logging.WARNING if health.message else logging.INFO,
                "%s",
                health.message or "History is written again",
            )
        self.health = health
