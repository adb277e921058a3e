"""A real n8n under n8n-vitals, and the commands that start and end incidents in it from another terminal."""

import argparse
import signal
import socket
import sys
from contextlib import ExitStack, suppress
from dataclasses import replace

from lab import install
from lab.deployment import Lab, shape_for
from lab.editor import OWNER_EMAIL, OWNER_PASSWORD
from lab.incidents import INCIDENTS, ongoing
from lab.incidents.scene import Scene
from lab.processes import free_port, port_is_open
from lab.vitals import Vitals

_USUAL_PORT = 10678
_ADDRESS_FILE = install.HOME / "demo-socket"

_WELCOME = """
  n8n-vitals   {vitals}
  n8n {version:8} {n8n}  ({email}, password {password})

  In another terminal:
    make incident NAME=overload     too few slots
    make incident NAME=throttling   a downstream service answers 429
    make incident                   list them all
    make cure                       do what n8n-vitals advises
    make calm                       end the incident

  Ctrl-C stops everything.
"""


class Demo:
    def __init__(self, lab: Lab, incident: ExitStack) -> None:
        """`incident` holds the running incident, and must be closed before the lab."""
        self._lab = lab
        self._scene: Scene | None = None
        self._incident = incident
        self.vitals: Vitals = lab.vitals(port=free_port() if port_is_open(_USUAL_PORT) else _USUAL_PORT)

    def incident(self, name: str) -> str:
        self.calm()
        self._scene = self._incident.enter_context(ongoing(self._lab, name))
        self._align_vitals(restart=self._scene.incident.head_start_seconds is not None)
        expected = self._scene.incident.expect.finding or "no finding"
        return f"{self._scene.incident.story}\nWatch {self.vitals.url} for {expected}."

    def cure(self) -> str:
        if self._scene is None:
            return "No incident is running."
        if self._scene.incident.cure is None:
            return "This incident has no scripted cure; `make calm` ends it."
        if all(f["id"] != self._scene.incident.expect.finding for f in self.vitals.status()["findings"]):
            return "n8n-vitals has no advice yet. Try again when it shows the finding."
        self._scene.incident.cure(self._scene, self.vitals)
        return "The advice is being applied; the cause of the incident goes on."

    def calm(self) -> str:
        self._scene = None
        self._incident.close()
        self._align_vitals()
        return "Traffic is back to normal."

    def _align_vitals(self, *, restart: bool = False) -> None:
        """Restarts n8n-vitals, with its history, when the incident has changed the deployment's settings."""
        settings = self._lab.vitals_settings() | (self._scene.vitals_settings if self._scene else {})
        if restart or settings != self.vitals.settings:
            self.vitals.stop()
            self.vitals.settings = settings
            self.vitals.start()


def run(version: str, seed: int, webhook_process: bool) -> None:
    for ending in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(ending, signal.default_int_handler)
    shape = replace(shape_for(seed), webhook_process=webhook_process)
    with (
        suppress(KeyboardInterrupt),
        Lab(version, seed, shape) as lab,
        ExitStack() as incident,
        socket.socket(socket.AF_UNIX) as control,
    ):
        lab.normal_traffic()
        demo = Demo(lab, incident)
        with demo.vitals:
            # A socket's path is limited to about 100 bytes, which a checkout's may exceed.
            address = demo.vitals.folder / "control"
            control.bind(str(address))
            control.listen()
            _ADDRESS_FILE.write_text(str(address))
            login = {"email": OWNER_EMAIL, "password": OWNER_PASSWORD}
            urls = {"vitals": demo.vitals.url, "n8n": lab.fleet.main.n8n.url}
            print(_WELCOME.format(version=version, **urls, **login), flush=True)
            while True:
                _obey(demo, control)


def _obey(demo: Demo, control: socket.socket) -> None:
    with control.accept()[0] as client:
        match client.recv(1024).decode().split():
            case ["incident", name]:
                answer = demo.incident(name)
            case ["cure"]:
                answer = demo.cure()
            case _:
                answer = demo.calm()
        print(answer, flush=True)
        with suppress(OSError):
            client.sendall(answer.encode())


def send(command: str) -> None:
    with socket.socket(socket.AF_UNIX) as control:
        try:
            control.connect(_ADDRESS_FILE.read_text())
        except OSError:
            sys.exit("No demo is running. Start one with `make demo`.")
        control.sendall(command.encode())
        print(control.makefile().read())


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m lab.demo", description=__doc__)
    commands = parser.add_subparsers(dest="command", required=True)
    start = commands.add_parser("run")
    start.add_argument("--n8n", choices=install.N8N_VERSIONS, default=install.DEFAULT_N8N)
    start.add_argument("--seed", type=int, default=1, help="varies rates, durations and the fleet")
    start.add_argument("--webhook-process", action="store_true", help="take calls on `n8n webhook`")
    commands.add_parser("incident").add_argument("name", nargs="?", choices=INCIDENTS, metavar="NAME")
    commands.add_parser("cure")
    commands.add_parser("calm")
    options = parser.parse_args()
    if options.command == "run":
        run(options.n8n, options.seed, options.webhook_process)
    elif options.command != "incident":
        send(options.command)
    elif options.name:
        send(f"incident {options.name}")
    else:
        for name, incident in INCIDENTS.items():
            print(f"{name:20} {incident.story}")


if __name__ == "__main__":
    main()
