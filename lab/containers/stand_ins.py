"""Images for an engine that pulls none. Each holds the real program, under the name of its real image.

They are packed from this machine's own files, which takes seconds. They copy the users, folders and entry
points of the real images, and nothing else of them.
"""

import hashlib
import io
import json
import re
import subprocess
import tarfile
import tempfile
import tomllib
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from pathlib import Path

from lab import install
from lab.containers import podman
from lab.n8n_process import without_internet

_ENTRYPOINTS = Path(__file__).with_name("entrypoints")
_PATH = "/usr/local/bin:/usr/bin:/bin"
_TOOLS = ("sh", "cat", "env", "install", "sed", "sleep", "useradd", "wget")
# Programs from conda-forge bring all their libraries but these.
_GLIBC = ("libdl.so.2", "libm.so.6", "libpthread.so.0", "libresolv.so.2", "librt.so.1", "libutil.so.1")


@dataclass(frozen=True, slots=True)
class StandIn:
    settings: dict[str, str | list[str]]
    """Instructions as in a Dockerfile, such as ENTRYPOINT."""
    environment: dict[str, str] = field(default_factory=dict)
    user: tuple[str, int, str] | None = None
    """Its name, its id, and the folder for its data, which it owns."""
    programs: dict[str, Path] = field(default_factory=dict)
    """Of this machine, by their names in the image. They come with their libraries."""
    files: dict[str, Path] = field(default_factory=dict)


def provide(images: Iterable[str]) -> None:
    """Makes those that are missing or out of date."""
    with install.locked(podman.FOLDER / "images.lock", "waiting for other stand-in images"):
        for image in dict.fromkeys(images):
            repository, _, tag = image.rpartition("/")[2].partition(":")
            stand_in, name = _RECIPES[repository](tag), _full_name(image)
            scripts = (path for path in stand_in.files.values() if path.parent == _ENTRYPOINTS)
            sources = b"".join(path.read_bytes() for path in (Path(__file__), *scripts))
            digest = hashlib.sha256(
                repr(stand_in).replace(str(install.ROOT / "lab"), "").encode() + sources
            ).hexdigest()
            if name not in podman.run("images", f"--filter=label=recipe={digest}", "--format={{.Names}}"):
                install.say(f"making a stand-in for the image {image}")
                _import(name, stand_in, digest)


def _python(tag: str) -> StandIn:
    """Its pip installs from wheels in the image, so a build needs no network, proxy or certificate."""
    prefix = install.conda(f"python={'.'.join(tag.split('.')[:2])}").parent
    wheels = _wheels(prefix / "bin/python")
    return StandIn(
        {"CMD": ["python3"]},
        {"PIP_NO_INDEX": "true", "PIP_FIND_LINKS": "/wheels", "LANG": "C.UTF-8"},
        files={"/usr/local/bin": prefix / "bin", "/usr/local/lib": prefix / "lib", "/wheels": wheels},
    )


def _wheels(python: Path) -> Path:
    """A folder with all that the Dockerfile installs."""
    project = tomllib.loads((install.ROOT / "pyproject.toml").read_text())
    needed = [
        *project["build-system"]["requires"],
        *project["project"]["dependencies"],
        *project["project"]["optional-dependencies"]["notify"],
    ]
    folder = podman.FOLDER / f"wheels-{hashlib.sha256(repr((python, needed)).encode()).hexdigest()[:12]}"
    if folder.exists():
        return folder
    partial = folder.with_suffix(".partial")
    for command in (["ensurepip"], ["pip", "download", "--dest", str(partial), *needed]):
        if (done := subprocess.run([python, "-m", *command], capture_output=True, check=False)).returncode:
            raise RuntimeError(f"{command[0]} failed:\n{done.stderr.decode(errors='replace')[-3000:]}")
    return partial.rename(folder)


def _n8n(tag: str) -> StandIn:
    version = tag if tag in install.N8N_VERSIONS else install.DEFAULT_N8N
    return StandIn(
        {"ENTRYPOINT": ["/usr/bin/tini", "--", "n8n"], "WORKDIR": "/home/node"},
        {"PATH": f"{install.n8n(version).parent}:{install.node().parent}:{_PATH}"}
        | without_internet(version),
        user=("node", 1000, "/home/node/.n8n"),
        programs={"tini": install.program("tini")},
    )


def _runners(tag: str) -> StandIn:
    runner = install.n8n(tag).parents[2] / "@n8n/task-runner/dist/start.js"
    return StandIn(
        {"ENTRYPOINT": ["/usr/bin/tini", "-g", "--", str(install.node()), "/runner.mjs", str(runner)]},
        user=("runner", 1000, "/home/runner/work"),
        programs={"tini": install.program("tini")},
        files={"/runner.mjs": _ENTRYPOINTS / "runner.mjs"},
    )


def _postgres(tag: str) -> StandIn:
    programs, data = install.conda(f"postgresql={re.split('[.-]', tag)[0]}"), "/var/lib/postgresql/data"
    return StandIn(
        {"ENTRYPOINT": ["sh", "/postgres.sh"], "CMD": ["postgres"], "STOPSIGNAL": "SIGINT"},
        {"PATH": f"{programs}:{_PATH}", "PGDATA": data},
        user=("postgres", 70, data),
        files={"/postgres.sh": _ENTRYPOINTS / "postgres.sh"},
    )


def _redis(_: str) -> StandIn:
    return StandIn(
        {"CMD": ["redis-server", "--protected-mode", "no"], "WORKDIR": "/data"},
        {"PATH": f"{install.conda('redis-server')}:{_PATH}"},
        user=("redis", 999, "/data"),
    )


def _prometheus(_: str) -> StandIn:
    return StandIn(
        {"ENTRYPOINT": ["prometheus"], "WORKDIR": "/prometheus"},
        user=("nobody", 65534, "/prometheus"),
        programs={"prometheus": install.program("prometheus")},
    )


def _alertmanager(_: str) -> StandIn:
    templates = "/usr/share/prometheus/alertmanager"
    return StandIn(
        {"ENTRYPOINT": ["alertmanager"]},
        user=("nobody", 65534, "/alertmanager"),
        programs={"alertmanager": install.program("prometheus-alertmanager")},
        files={templates: Path(templates)},
    )


_RECIPES: dict[str, Callable[[str], StandIn]] = {
    "python": _python,
    "n8n": _n8n,
    "runners": _runners,
    "postgres": _postgres,
    "redis": _redis,
    "prometheus": _prometheus,
    "alertmanager": _alertmanager,
}


def _full_name(image: str) -> str:
    """As Docker completes it."""
    first, slash, _ = image.partition("/")
    prefix = "docker.io/library/" if not slash else "" if "." in first else "docker.io/"
    return prefix + image + ("" if ":" in image else ":latest")


def _import(name: str, stand_in: StandIn, digest: str) -> None:
    settings = stand_in.settings | ({"USER": stand_in.user[0]} if stand_in.user else {})
    changes = [
        *(f"{key} {text if isinstance(text, str) else json.dumps(text)}" for key, text in settings.items()),
        *(f"ENV {key}={text}" for key, text in ({"PATH": _PATH} | stand_in.environment).items()),
        f"LABEL recipe={digest}",
    ]
    with tempfile.NamedTemporaryFile(prefix="lab-image-", suffix=".tar") as file:
        with tarfile.open(file.name, "w") as archive:
            _pack(archive, stand_in)
        podman.run("import", "--quiet", *(f"--change={change}" for change in changes), file.name, name)


def _pack(archive: tarfile.TarFile, stand_in: StandIn) -> None:
    def add(path: str | Path, content: bytes | None = None, mode: int = 0o755, owner: int = 0) -> None:
        entry = tarfile.TarInfo(str(path).lstrip("/"))
        entry.type = tarfile.DIRTYPE if content is None else tarfile.REGTYPE
        entry.size, entry.mode, entry.uid, entry.gid = len(content or b""), mode, owner, owner
        archive.addfile(entry, io.BytesIO(content or b""))

    add("/tmp", mode=0o1777)
    users, groups = "root:x:0:0::/root:/bin/sh\n", "root:x:0:\n"
    if stand_in.user:
        name, number, folder = stand_in.user
        home = Path(folder).parent if folder.startswith("/home/") else Path(folder)
        users, groups = (
            f"{users}{name}:x:{number}:{number}::{home}:/bin/sh\n",
            f"{groups}{name}:x:{number}:\n",
        )
        for owned in dict.fromkeys((home, Path(folder))):
            add(owned, owner=number)
    add("/etc/passwd", users.encode(), 0o644)
    add("/etc/group", groups.encode(), 0o644)

    programs = {name: install.program(name) for name in _TOOLS} | stand_in.programs
    for name, program in programs.items():
        add(f"/bin/{name}" if name == "sh" else f"/usr/bin/{name}", program.read_bytes())
    for library in _libraries(programs.values()):
        add(library, library.read_bytes())
    for target, source in stand_in.files.items():
        archive.add(source, target.lstrip("/"))


def _libraries(programs: Iterable[Path]) -> list[Path]:
    listed = subprocess.run(["ldd", *programs], capture_output=True, text=True, check=True).stdout
    libraries = {Path(path) for path in re.findall(r"(/\S+) \(0x", listed)}
    (folder,) = {library.parent for library in libraries if library.name == "libc.so.6"}
    return sorted(libraries | {folder / name for name in _GLIBC})
