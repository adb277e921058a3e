"""Fetches the programs the lab runs. Each function returns at once when its program is already there.

`python -m lab.install` fetches what the demo needs; `--tests` adds what the tests need.
"""

import argparse
import asyncio
import fcntl
import hashlib
import os
import shutil
import stat
import subprocess
import sys
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
HOME = Path(os.environ.get("LAB_HOME") or ROOT / ".lab").resolve()
N8N_VERSIONS = ("2.40.7", "1.123.81")
DEFAULT_N8N = N8N_VERSIONS[0]
DEFAULT_POSTGRES = 17

# Debian package -> the program it provides. conda-forge has no usable build of these.
DEBIAN_PACKAGES = {
    "chromium": "chromium",
    "g++": "g++",
    "pgbouncer": "pgbouncer",
    "prometheus": "prometheus",
    "prometheus-alertmanager": "prometheus-alertmanager",
    "prometheus-postgres-exporter": "prometheus-postgres-exporter",
    "prometheus-redis-exporter": "prometheus-redis-exporter",
}
# The same, for containers on a machine without Docker.
PODMAN_PACKAGES = {
    "aardvark-dns": "aardvark-dns",
    "iptables": "iptables",
    "netavark": "netavark",
    "podman": "podman",
    "runc": "runc",
    "tini": "tini",
    "wget": "wget",
}


def say(message: str) -> None:
    print(f"lab: {message}", file=sys.stderr, flush=True)


@contextmanager
def locked(path: Path, waiting_message: str) -> Iterator[None]:
    """Holds a lock that other processes wait for, and that the kernel frees if this one dies."""
    path.parent.mkdir(parents=True, exist_ok=True)
    descriptor = os.open(path, os.O_RDONLY | (0 if path.exists() else os.O_CREAT), 0o644)
    try:
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            say(waiting_message)
            fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield
    finally:
        os.close(descriptor)


def conda(spec: str) -> Path:
    """The bin folder of an environment holding one conda-forge package, such as `postgresql=13`."""
    prefix = conda_home() / spec.replace("=", "-")
    done = prefix / ".installed"
    with locked(prefix.with_name(f"{prefix.name}.lock"), f"waiting for another install of {spec}"):
        if not done.exists():
            say(f"installing {spec} from conda-forge into {prefix}")
            asyncio.run(_install_conda(spec, prefix))
            done.touch()
    return prefix / "bin"


def node() -> Path:
    return conda("nodejs=24") / "node"


def n8n(version: str = DEFAULT_N8N) -> Path:
    """The start script of an n8n release, installed from the lock file in lab/n8n/."""
    manifests = ROOT / "lab" / "n8n" / version
    target = HOME / "n8n" / version
    done = target / ".installed"
    digest = hashlib.sha256((manifests / "package-lock.json").read_bytes()).hexdigest()
    with locked(HOME / "n8n" / f"{version}.lock", f"waiting for another install of n8n {version}"):
        if not done.exists() or done.read_text() != digest:
            node_bin = node().parent
            say(f"installing n8n {version} from npm into {target} (about 2 GB, a few minutes)")
            shutil.copytree(manifests, target, dirs_exist_ok=True)
            subprocess.run(
                [node_bin / "npm", "ci", "--no-audit", "--no-fund", "--prefer-offline", "--loglevel=error"],
                cwd=target,
                env=os.environ | {"PATH": f"{node_bin}{os.pathsep}{os.environ['PATH']}"},
                stdout=sys.stderr,
                check=True,
            )
            done.write_text(digest)
        _add_sqlite_binding(target)
    return target / "node_modules" / "n8n" / "bin" / "n8n"


def _add_sqlite_binding(target: Path) -> None:
    """The AI nodes and n8n on SQLite need it. Both releases use sqlite3 5.1.7, so one build serves both."""
    binding = target / "node_modules" / "sqlite3" / "build" / "Release" / "node_sqlite3.node"
    built = HOME / "n8n" / binding.name
    if binding.exists():
        return
    with locked(HOME / "n8n" / "sqlite3.lock", "waiting for another build of the sqlite3 binding"):
        if not built.exists():
            say("building the sqlite3 binding for Node (needs a C++ compiler, a few minutes)")
            prefix = node().parent.parent
            build = {
                "PATH": f"{prefix / 'bin'}{os.pathsep}{os.environ['PATH']}",
                "CPATH": str(prefix / "include"),
                "JOBS": "max",
                "npm_config_nodedir": str(prefix),
                "npm_config_build_from_source": "true",
            }
            command = [str(prefix / "bin" / "npm"), "rebuild", "sqlite3", "--ignore-scripts=false"]
            subprocess.run(command, cwd=target, env=os.environ | build, stdout=sys.stderr, check=True)
            shutil.copy(binding, built)
    binding.parent.mkdir(parents=True, exist_ok=True)
    shutil.copy(built, binding)


def program(name: str) -> Path:
    """A program from the system's packages. Raises, so that a test without its server fails."""
    found = _which(name)
    if found is None:
        raise FileNotFoundError(f"{name} is not installed; run `python -m lab.install --tests`")
    return Path(found)


def uses_docker() -> bool:
    """The lab's own Podman needs root. Other users' containers run on Docker, as with LAB_ENGINE=docker."""
    engine = os.environ.get("LAB_ENGINE") or ("podman" if os.geteuid() == 0 else "docker")
    if engine not in ("docker", "podman"):
        sys.exit(f"lab: LAB_ENGINE must be docker or podman, and is {engine}")
    return engine == "docker"


def debian_packages() -> None:
    """Installs the missing ones where that is possible without a password, and names them elsewhere."""
    needed = DEBIAN_PACKAGES | ({} if uses_docker() else PODMAN_PACKAGES)
    missing = [package for package, name in needed.items() if _which(name) is None]
    if not missing:
        return
    sudo = [] if os.geteuid() == 0 else ["sudo", "--non-interactive"]
    if not (shutil.which("apt-get") and (not sudo or (shutil.which("sudo") and _succeeds([*sudo, "true"])))):
        sys.exit(f"lab: the tests need these packages (Debian's names): {' '.join(missing)}")
    say(f"installing {', '.join(missing)} with apt-get")
    apt = [*sudo, "env", "DEBIAN_FRONTEND=noninteractive", "apt-get", "-q", "-o", "DPkg::Lock::Timeout=300"]
    subprocess.run([*apt, "update"], check=True)
    subprocess.run([*apt, "install", "--yes", "--no-install-recommends", *missing], check=True)


def _which(name: str) -> str | None:
    return shutil.which(name, path=os.pathsep.join([os.environ["PATH"], "/usr/sbin", "/usr/lib/podman"]))


def _succeeds(command: list[str]) -> bool:
    return subprocess.run(command, capture_output=True, check=False).returncode == 0


def conda_home() -> Path:
    """PostgreSQL refuses to run as root, so root must install it where another user can reach it."""
    folders = [folder for folder in (HOME, *HOME.parents) if folder.exists()]
    if os.geteuid() == 0 and not all(folder.stat().st_mode & stat.S_IXOTH for folder in folders):
        return Path("/var/cache/n8n-vitals-lab")
    return HOME / "conda"


async def _install_conda(spec: str, prefix: Path) -> None:
    import rattler  # Slow to import, and needed only on the first run.

    records = await rattler.solve(["conda-forge"], [spec], virtual_packages=rattler.VirtualPackage.detect())
    await rattler.install(records, prefix, show_progress=sys.stderr.isatty())


def _container_image() -> None:
    from lab.containers.engine import prepare  # It imports this module.

    prepare()


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m lab.install", description=__doc__)
    parser.add_argument("--n8n", nargs="+", choices=N8N_VERSIONS, metavar="VERSION")
    parser.add_argument("--conda", nargs="*", default=[], metavar="SPEC", help="such as postgresql=13")
    parser.add_argument("--tests", action="store_true", help="also Prometheus, Chromium and our image")
    options = parser.parse_args()
    os.umask(0o022)
    if options.tests:
        debian_packages()
    for spec in (f"postgresql={DEFAULT_POSTGRES}", "redis-server", *options.conda):
        conda(spec)
    node()
    with ThreadPoolExecutor() as pool:  # npm keeps one core busy for minutes.
        versions = options.n8n or (N8N_VERSIONS if options.tests else [DEFAULT_N8N])
        installs: list[Future[object]] = [pool.submit(n8n, version) for version in versions]
        if options.tests:
            installs.append(pool.submit(_container_image))
        for each in installs:
            each.result()


if __name__ == "__main__":
    main()
