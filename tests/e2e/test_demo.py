"""The demo, as `make demo` and `make incident` run it."""

import signal
import subprocess
import sys

import psutil
import pytest

from lab.install import ROOT
from lab.processes import wait_for

pytestmark = [pytest.mark.n8n, pytest.mark.full]

DEMO = [sys.executable, "-m", "lab.demo"]


@pytest.mark.parametrize("name", ["throttling", "lock", "postgres-down"])
def test_ending_it_during_an_incident_is_clean(tmp_path, name):
    log = tmp_path / "log"
    with (
        log.open("w") as output,
        subprocess.Popen([*DEMO, "run"], cwd=ROOT, stdout=output, stderr=output) as demo,
    ):
        try:
            wait_for(lambda: "Ctrl-C" in log.read_text() or demo.poll() is not None, "the demo", timeout=300)
            subprocess.run([*DEMO, "incident", name], cwd=ROOT, check=True)
            children = psutil.Process(demo.pid).children(recursive=True)
        finally:
            demo.send_signal(signal.SIGTERM)  # Taken as Ctrl-C, which a background shell would ignore.
    assert (demo.returncode, "Traceback" in log.read_text()) == (0, False), log.read_text()
    gone, alive = psutil.wait_procs(children, timeout=30)
    assert gone
    assert [process for process in alive if process.status() != psutil.STATUS_ZOMBIE] == []
