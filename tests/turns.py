"""Browsers and containers take turns, since Chromium aborts its requests when a network comes or goes."""

import fcntl
from contextlib import ExitStack, contextmanager

from lab.install import HOME, locked


@contextmanager
def turn_of(kind):
    """Any number of one kind run at once. Whoever waits for the other kind keeps newcomers out."""
    [other] = {"browsers", "containers"} - {kind}
    with ExitStack() as stack:
        with locked(HOME / "turns.lock", f"waiting for the turn of {kind}"):
            fcntl.flock(stack.enter_context((HOME / f"{kind}.lock").open("a")), fcntl.LOCK_SH)
            with locked(HOME / f"{other}.lock", f"waiting for the tests of {other}"):
                pass
        yield
