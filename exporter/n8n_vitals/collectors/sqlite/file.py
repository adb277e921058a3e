"""What the file system tells of n8n's SQLite file."""

import os
import shutil
import struct
import sys
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import apsw

_MAGIC = b"SQLite format 3\0"
_WAL_FORMAT = b"\2"
_CONNECTED_BYTE = 128
"""Every process that has a WAL database open holds a lock on this byte of the -shm file."""
_FLOCK = struct.Struct("hhqqi4x")
_LOCAL = (b"ext2", b"ext3", b"ext4", b"xfs", b"btrfs", b"zfs", b"f2fs", b"overlay", b"tmpfs")
"""These file systems show every lock. One that is shared with another machine or kernel may show none."""


class SqliteFile:
    def __init__(self, path: Path) -> None:
        self._given = path
        self.path = path
        """With symbolic links resolved, since SQLite keeps its other files beside the real one."""
        self.inode = 0
        self.wal = False
        self.wal_bytes: int | None = None
        self.open_in_n8n: bool | None = None
        """None where an n8n that is running might leave no trace that we can see."""
        self._sees_locks = False
        self._descriptor: Path | None = None
        """Where /proc last showed the file as open in n8n."""

    def inspect(self) -> None:
        """Call it only while SQLite does not have the file open: closing a file drops our locks on it."""
        self.path = Path(os.path.realpath(self._given))
        with self.path.open("rb") as file:
            header, self.inode = file.read(20), os.fstat(file.fileno()).st_ino
        if header and not header.startswith(_MAGIC):
            raise apsw.NotADBError
        self.wal, self.wal_bytes, self.open_in_n8n = header[18:19] == _WAL_FORMAT, None, None
        if not self.wal:
            self.open_in_n8n = self._is_open_in_node()
            return
        with suppress(FileNotFoundError):
            self.wal_bytes = Path(f"{self.path}-wal").stat().st_size
        if self.wal_bytes is None:
            # Mounted by itself, the file would look as if n8n had stopped, and would lack the latest rows.
            if self.path in _mounts():
                raise apsw.CantOpenError
            self.open_in_n8n = False
        elif self._is_locked():
            self.open_in_n8n = self._sees_locks = True
        elif self._sees_locks or _is_local(self.path):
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

    def _is_open_in_node(self) -> bool | None:
        """Without WAL, an idle n8n holds no lock. Its process is hidden from another container or user."""
        if self._descriptor and self._leads_here(self._descriptor):
            return True
        if found := next(filter(self._leads_here, _descriptors_of_node()), None):
            self._descriptor = found
            return True
        return False if self._descriptor else None

    def _leads_here(self, descriptor: Path) -> bool:
        with suppress(OSError):
            return descriptor.readlink().name == self.path.name and descriptor.samefile(self.path)
        return False


def _descriptors_of_node() -> Iterator[Path]:
    for process in Path("/proc").glob("[0-9]*"):
        with suppress(OSError):
            if (process / "exe").readlink().name.startswith("node"):
                yield from (process / "fd").iterdir()


def _mounts() -> dict[Path, bytes]:
    """The type of file system at each mount point. os.path.ismount knows only folders."""
    with suppress(OSError):
        lines = map(bytes.split, Path("/proc/self/mountinfo").read_bytes().splitlines())
        return {Path(os.fsdecode(f[4].replace(b"\\040", b" "))): f[f.index(b"-") + 1] for f in lines}
    return {}


def _is_local(path: Path) -> bool:
    mounts = _mounts()
    return next((mounts[folder] for folder in path.parents if folder in mounts), None) in _LOCAL
