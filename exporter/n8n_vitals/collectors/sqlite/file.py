"""What the file system tells of n8n's SQLite file."""

import os
import shutil
import struct
import sys
from contextlib import suppress
from pathlib import Path

import apsw

_MAGIC = b"SQLite format 3\0"
_WAL_FORMAT = b"\2"
_CONNECTED_BYTE = 128
"""Every process that has a WAL database open holds a lock on this byte of the -shm file."""
_FLOCK = struct.Struct("hhqqi4x")


class SqliteFile:
    def __init__(self, path: Path) -> None:
        self._given = path
        self.path = path
        """With symbolic links resolved, since SQLite keeps its other files beside the real one."""
        self.inode = 0
        self.wal = False
        self.wal_bytes: int | None = None
        self.open_in_n8n: bool | None = None
        """Known only with WAL. Without it, an idle n8n leaves no trace."""
        self._sees_locks = False

    def inspect(self) -> None:
        """Call it only while SQLite does not have the file open: closing a file drops our locks on it."""
        self.path = Path(os.path.realpath(self._given))
        with self.path.open("rb") as file:
            header, self.inode = file.read(20), os.fstat(file.fileno()).st_ino
        if header and not header.startswith(_MAGIC):
            raise apsw.NotADBError
        self.wal, self.wal_bytes, self.open_in_n8n = header[18:19] == _WAL_FORMAT, None, None
        if not self.wal:
            return
        with suppress(FileNotFoundError):
            self.wal_bytes = Path(f"{self.path}-wal").stat().st_size
        if self.wal_bytes is None:
            # Mounted by itself, the file would look as if n8n had stopped, and would lack the latest rows.
            if _is_mounted_alone(self.path):
                raise apsw.CantOpenError
            self.open_in_n8n = False
        elif self._is_locked():
            self.open_in_n8n = self._sees_locks = True
        elif self._sees_locks:
            # Some file systems pass no locks on, so their absence counts only after we have seen one.
            self.open_in_n8n = False

    def disk_free_bytes(self) -> int | None:
        with suppress(OSError):
            return shutil.disk_usage(self.path.parent).free
        return None

    def _is_locked(self) -> bool:
        if sys.platform != "linux":
            return False
        import fcntl

        with suppress(OSError), Path(f"{self.path}-shm").open("rb") as file:
            question = _FLOCK.pack(fcntl.F_WRLCK, os.SEEK_SET, _CONNECTED_BYTE, 1, 0)
            return bool(_FLOCK.unpack(fcntl.fcntl(file, fcntl.F_GETLK, question))[0] != fcntl.F_UNLCK)
        return False


def _is_mounted_alone(path: Path) -> bool:
    """os.path.ismount knows only folders."""
    with suppress(OSError):
        mounts = Path("/proc/self/mountinfo").read_bytes().splitlines()
        return any(line.split()[4].replace(b"\\040", b" ") == bytes(path) for line in mounts)
    return False
