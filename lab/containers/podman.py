"""Debian's Podman, with the lab's own storage and settings. It pulls no image."""

import functools
import hashlib
import json
import os
import subprocess
from pathlib import Path

from lab import install

FOLDER = install.HOME / "containers"
# Podman notices a reboot by this folder being gone, and refuses a path of more than 50 characters.
_RUNTIME = Path("/run/n8n-vitals-lab", hashlib.sha256(bytes(FOLDER)).hexdigest()[:8])


@functools.cache
def command() -> list[str]:
    settings = {
        "CONTAINERS_CONF": _containers_conf(),
        "CONTAINERS_STORAGE_CONF": _storage_conf(),
        "CONTAINERS_REGISTRIES_CONF": _registries_conf(),
    }
    paths = {name: FOLDER / name.lower().replace("_conf", ".conf") for name in settings}
    with install.locked(FOLDER / "settings.lock", "waiting for Podman's settings"):
        for name, path in paths.items():
            if not path.exists() or path.read_text() != settings[name]:
                path.write_text(settings[name])
    return ["env", *(f"{name}={path}" for name, path in paths.items()), str(install.program("podman"))]


def run(*arguments: str | Path) -> str:
    done = subprocess.run([*command(), *arguments], capture_output=True, text=True, check=False)
    if done.returncode:
        raise RuntimeError(f"podman {arguments[0]} failed:\n{done.stdout[-3000:]}{done.stderr[-3000:]}")
    return done.stdout


def _containers_conf() -> str:
    # Every container gets these, so that the stand-in images need not hold gigabytes.
    shared = (install.HOME / "n8n", install.conda_home())
    for folder in shared:
        folder.mkdir(parents=True, exist_ok=True)
    return f"""\
[containers]
# Podman's defaults are above the hard limits of some machines.
default_ulimits = ["nofile=4096:4096", "nproc=4096:4096"]
log_driver = "k8s-file"
http_proxy = false
volumes = {json.dumps([f"{folder}:{folder}:ro" for folder in shared])}

[engine]
# crun refuses a machine with both versions of cgroups.
runtime = "runc"
cgroup_manager = "cgroupfs"
events_logger = "file"
lock_type = "file"
tmp_dir = {json.dumps(os.fspath(_RUNTIME / "libpod"))}

[network]
# With this one, the names of services resolve.
network_backend = "netavark"
network_config_dir = {json.dumps(os.fspath(FOLDER / "networks"))}
"""


def _storage_conf() -> str:
    return f"""\
[storage]
driver = "overlay"
graphroot = {json.dumps(os.fspath(FOLDER / "storage"))}
runroot = {json.dumps(os.fspath(_RUNTIME / "storage"))}

[storage.options.overlay]
skip_mount_home = "true"
"""


def _registries_conf() -> str:
    return """\
registry = [
    {location = "docker.io", blocked = true},
    {prefix = "*.io", blocked = true},
    {prefix = "*.com", blocked = true},
]
"""
