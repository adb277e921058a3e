"""A container engine for Compose to drive: the lab's own Podman, or the machine's Docker."""

import os
import re
import subprocess
import threading
import time
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

from lab import install
from lab.containers import podman, stand_ins
from lab.processes import Process, scratch_folder

IMAGE = "localhost/n8n-vitals-lab"
BASE_IMAGES = re.findall(r"^FROM (\S+)", (install.ROOT / "Dockerfile").read_text(), re.MULTILINE)
# As often as Docker checks a container that has not been healthy yet.
_START_INTERVAL_SECONDS = 5


@dataclass(frozen=True, slots=True)
class Engine:
    command: list[str]
    compose: list[str]
    environment: dict[str, str]
    """With it, Compose and `n8n-vitals init` use this engine."""
    pulls: bool
    """Whether it has the real images. Otherwise it has stand-ins, and none for Grafana."""

    def run(self, *arguments: str | Path) -> str:
        """Only for commands that Docker and Podman share."""
        done = subprocess.run([*self.command, *arguments], capture_output=True, text=True, check=False)
        if done.returncode:
            raise RuntimeError(f"{arguments} failed:\n{done.stdout[-3000:]}{done.stderr[-3000:]}")
        return done.stdout

    def logs(self, container: str) -> str:
        command = [*self.command, "logs", "--tail=100", container]
        output = subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, check=False).stdout
        return output.decode(errors="replace")

    def build(self, image: str, context: Path) -> None:
        # Podman's own format has no place for a health check.
        self.run("build", *["--format=docker"] * (not self.pulls), f"--tag={image}", context)

    def provide(self, images: Iterable[str]) -> None:
        if not self.pulls:
            stand_ins.provide(images)

    @contextmanager
    def sweeping(self, project: str) -> Iterator[None]:
        """Removes the Compose project of that name at the end, also if this process is killed."""
        command = ["sh", str(Path(__file__).with_name("sweep.sh")), project, *self.command]
        with subprocess.Popen(
            command, stdin=subprocess.PIPE, stdout=subprocess.DEVNULL, start_new_session=True
        ):
            yield


@contextmanager
def running_engine() -> Iterator[Engine]:
    """Raises if there is none, so that a test without its engine fails."""
    if install.uses_docker():
        yield _docker()
        return
    folder = scratch_folder("engine")
    socket = folder / "podman.sock"
    environment = {
        "PATH": f"{install.conda('docker-compose')}{os.pathsep}{os.defpath}",
        "HOME": str(folder),
        "DOCKER_HOST": f"unix://{socket}",
        "DOCKER_BUILDKIT": "0",  # Podman has only the classic builder's API.
    }
    engine = Engine(podman.command(), ["docker-compose"], environment, pulls=False)
    with ExitStack() as stack:
        service = Process(
            [*engine.command, "system", "service", "--time=0", f"unix://{socket}"], folder / "log"
        )
        stack.callback(service.stop, grace_seconds=5)
        service.wait_until(socket.exists)
        ended = threading.Event()
        checker = threading.Thread(target=_check_health, args=(engine, ended), daemon=True)
        checker.start()
        stack.callback(checker.join)
        stack.callback(ended.set)
        yield engine


def prepare() -> None:
    """Builds our image, so that a test's own build finds its layers ready."""
    with running_engine() as engine:
        engine.provide(BASE_IMAGES)
        if not engine.pulls:
            engine.run("image", "prune", "--force", "--filter=until=24h")
        install.say("building the image of n8n-vitals")
        engine.build(IMAGE, install.ROOT)


def _docker() -> Engine:
    engine = Engine(["docker"], ["docker", "compose"], dict(os.environ), pulls=True)
    try:
        engine.run("info")
        engine.run("compose", "version")
    except (OSError, RuntimeError) as error:
        raise RuntimeError(
            f"The container tests need Docker with Compose, or root for the lab's own Podman: {error}"
        ) from None
    return engine


def _check_health(engine: Engine, ended: threading.Event) -> None:
    """Podman leaves the timing of health checks to systemd, which a test machine may not have."""
    checked: dict[str, float] = {}
    while not ended.wait(1):
        listed = engine.run("ps", "--format={{.ID}} {{.Status}}")
        for container, health in re.findall(r"^(\w+) .*\((\w+)\)$", listed, re.MULTILINE):
            interval = _START_INTERVAL_SECONDS if health == "starting" else 30
            if time.monotonic() > checked.get(container, 0) + interval:
                subprocess.run(
                    [*engine.command, "healthcheck", "run", container], capture_output=True, check=False
                )
                checked[container] = time.monotonic()
