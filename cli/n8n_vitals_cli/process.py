"""What a command that runs threads needs of its process: a log, and a prompt end."""

import ctypes
import gc
import logging
import os
import platform
import signal
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

EXIT_GRACE_SECONDS = 0.5
TRIM_SECONDS = 5.0
_M_MMAP_THRESHOLD, _M_ARENA_MAX = -3, -8


def start_logging(level: int = logging.INFO) -> None:
    logging.Formatter.converter = time.gmtime
    logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s", datefmt="%Y-%m-%dT%H:%M:%SZ")
    for package in ("n8n_vitals", "n8n_vitals_cli"):
        logging.getLogger(package).setLevel(level)
    # One reports every request that waits for a thread, the other every connection that broke.
    for noisy in ("waitress.queue", "psycopg"):
        logging.getLogger(noisy).setLevel(logging.ERROR)


def keep_memory_low() -> None:
    """Call it before any thread starts.

    glibc keeps what a thread has freed for that thread alone, and after one large block it stops giving
    such blocks back to the system. Each thread would hold its own highest use for good. And unless it is
    asked to, it gives back only what is free at the very end of its heap.
    """
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(_M_ARENA_MAX, 1)
        libc.mallopt(_M_MMAP_THRESHOLD, 128 * 1024)
        threading.Thread(target=_keep_trimming, args=[libc], name="trim", daemon=True).start()


def _keep_trimming(libc: ctypes.CDLL) -> None:
    # Under libfaketime, which tests of a wrong clock use, time.sleep fails.
    while not threading.Event().wait(TRIM_SECONDS):
        libc.malloc_trim(ctypes.c_size_t(0))


def keep_pauses_short() -> None:
    """The garbage collector stops all threads, a scrape's too. It need not look at the loaded code again."""
    gc.collect()
    gc.freeze()
    gc.set_threshold(40_000)


@contextmanager
def until_stopped() -> Iterator[None]:
    """SIGTERM or Ctrl-C ends the block quietly. Later ones are ignored, so that cleaning up can finish."""

    def stop(number: int, frame: object) -> None:
        for name in (signal.SIGTERM, signal.SIGINT):
            signal.signal(name, signal.SIG_IGN)
        raise KeyboardInterrupt

    for name in (signal.SIGTERM, signal.SIGINT):
        signal.signal(name, stop)
    with suppress(KeyboardInterrupt):
        yield


def exit_soon(code: int) -> None:
    """Python waits for the scheduler's threads at exit, and one may be stuck on a silent server."""
    watchdog = threading.Timer(EXIT_GRACE_SECONDS, os._exit, [code])
    watchdog.daemon = True
    watchdog.start()
