"""Child processes, ports and scratch folders that never outlive the program that asked for them."""

import functools
import json
import os
import pwd
import random
import signal
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, suppress
from pathlib import Path
from typing import Any, TypeVar

import psutil

from lab import install, reaper

T = TypeVar("T")

# Below the kernel's ephemeral range, so that no outgoing connection takes the port of a stopped server.
_PORTS = range(20000, 32000)
_ports_given: set[int] = set()


def machine() -> AbstractContextManager[None]:
    """Two labs would spoil each other's timings, whichever checkouts they run from."""
    lock = Path(tempfile.gettempdir()) / "n8n-vitals-lab.lock"
    return install.locked(lock, "another lab is running; waiting for it to end")


def free_port() -> int:
    while True:
        port = random.SystemRandom().choice(_PORTS)
        with socket.socket() as probe, suppress(OSError):
            probe.bind(("127.0.0.1", port))
            if port not in _ports_given:
                _ports_given.add(port)
                return port


def wait_for(condition: Callable[[], T | None], what: str, timeout: float = 60, every: float = 0.1) -> T:
    """The first truthy value of `condition`. Raises TimeoutError, naming `what`, if none comes."""
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"waited {timeout:g} s for {what}")
        time.sleep(every)
    return value


def port_is_open(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def scratch_folder(name: str, *, unprivileged: bool = False) -> Path:
    folder = Path(tempfile.mkdtemp(prefix=f"lab-{name}-"))
    _hand_to_reaper(folder=str(folder))
    if unprivileged:
        give_to_unprivileged(folder)
    return folder


def as_unprivileged() -> dict[str, Any]:
    """Arguments for `subprocess` that drop root, which PostgreSQL and PgBouncer refuse to run as."""
    if os.geteuid() != 0:
        return {}
    nobody = pwd.getpwnam("nobody")
    return {"user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": []}


def give_to_unprivileged(path: Path) -> None:
    if owner := as_unprivileged():
        os.chown(path, owner["user"], owner["group"])


class Process:
    """A running child. Its output is appended to `log`."""

    def __init__(
        self,
        command: Sequence[str | Path],
        log: Path,
        *,
        env: Mapping[str, str] | None = None,
        unprivileged: bool = False,
        abort_signal: int = signal.SIGKILL,
    ) -> None:
        self.log = log
        self._name = Path(command[0]).name
        self._abort_signal = abort_signal
        # Linux may share the CPU out by session, and a new one would escape a parent's `nice`.
        apart: dict[str, Any] = {"process_group": 0} if os.nice(0) > 0 else {"start_new_session": True}
        with log.open("ab") as output:
            self._popen = subprocess.Popen(
                command,
                cwd=log.parent,
                env=env,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                **apart,
                **(as_unprivileged() if unprivileged else {}),
            )
        self.pid = self._popen.pid
        self._process = psutil.Process(self.pid)
        _hand_to_reaper(pid=self.pid, signal=abort_signal)

    @property
    def running(self) -> bool:
        return self._popen.poll() is None

    def wait_until(self, ready: Callable[[], object], timeout: float = 120) -> None:
        """Waits for `ready`; if the process exits or the time runs out, raises with the end of its log."""
        with suppress(TimeoutError):
            wait_for(lambda: not self.running or ready(), self._name, timeout)
            if self.running:
                return
        self.kill()
        raise RuntimeError(f"{self._name} did not start:\n{self.log.read_text(errors='replace')[-3000:]}")

    def stop(self, stop_signal: int = signal.SIGTERM, grace_seconds: float = 30) -> None:
        if self.running:
            reaper.end_tree(self._process, stop_signal, grace_seconds)
        self._popen.wait()

    def kill(self) -> None:
        self.stop(self._abort_signal, grace_seconds=5)

    def freeze(self) -> None:
        """Stops it and its children dead, with their connections left open."""
        self._process.suspend()
        for child in self._process.children(recursive=True):
            with suppress(psutil.NoSuchProcess):
                child.suspend()

    def thaw(self) -> None:
        for member in (*self._process.children(recursive=True), self._process):
            with suppress(psutil.NoSuchProcess):
                member.resume()


@functools.cache
def _reaper() -> subprocess.Popen[bytes]:
    # -P keeps lab/ off the module path, where its file names could hide the standard library's.
    return subprocess.Popen(
        [sys.executable, "-P", reaper.__file__],
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        bufsize=0,
        start_new_session=True,
    )


def _hand_to_reaper(**entry: str | int) -> None:
    pipe = _reaper().stdin
    assert pipe is not None
    pipe.write(json.dumps(entry).encode() + b"\n")
