"""Work that goes on while something is measured."""

import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager


@contextmanager
def meanwhile(*jobs: Callable[[threading.Event], None]) -> Iterator[None]:
    """Each job has a thread, and returns once its event is set. Its error is raised when the block ends."""
    stopped = threading.Event()
    with ThreadPoolExecutor(len(jobs)) as pool:
        running = [pool.submit(job, stopped) for job in jobs]
        try:
            yield
        finally:
            stopped.set()
    for job in running:
        job.result()
