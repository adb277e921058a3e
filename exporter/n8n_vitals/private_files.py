"""Files that hold a secret or the names in someone's n8n are for their owner alone."""

import os
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO


@contextmanager
def write_privately(path: Path) -> Iterator[BinaryIO]:
    """Replaces the content. A file that cannot be made private raises `OSError`, and stays as it was."""
    with open(path, "wb", opener=lambda name, flags: os.open(name, flags & ~os.O_TRUNC, 0o600)) as file:
        if path.is_file():
            _restrict(path)
            file.truncate()
        yield file


def keep_database_private(path: Path) -> None:
    """Call it before SQLite opens the file, because its log files take the mode that it has then."""
    # Closing a file that exists would release the locks that this process has on it.
    with suppress(FileExistsError):
        path.touch(0o600, exist_ok=False)
    for suffix in ("", "-wal", "-shm"):
        # On a shared volume the file may be another user's, and history is worth more than its mode.
        with suppress(FileNotFoundError, PermissionError):
            _restrict(Path(f"{path}{suffix}"))


def _restrict(path: Path) -> None:
    mode = path.stat().st_mode
    if stat.S_ISREG(mode) and mode & 0o077:
        path.chmod(mode & 0o700)
