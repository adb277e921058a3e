"""Works out how a project is started: its name, its files and its platform."""

import os
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from n8n_vitals.settings import SettingsError
from n8n_vitals.settings.files import read_text
from n8n_vitals_cli.compose.command import OVERRIDE_NAME, Compose, Model
from n8n_vitals_cli.compose.engine import Container, Engine
from n8n_vitals_cli.compose.platforms import (
    PASTED,
    Platform,
    load_file,
    pasting_platform,
    platform_at,
    readable_text,
    stack_hosts,
    swarm_sign,
)
from n8n_vitals_cli.compose.project import SERVICE, Project, read_project

# In the order in which Compose looks for them.
MAIN_FILES = ("compose.yaml", "compose.yml", "docker-compose.yml", "docker-compose.yaml")
OVERRIDE_FILES = (
    "compose.override.yml",
    "compose.override.yaml",
    "docker-compose.override.yml",
    "docker-compose.override.yaml",
)


def find_project(given: Compose, engine: Engine | None, platform: Platform | None) -> Project:
    """What is given wins over what runs, and that over what Compose would assume."""
    usual = _usual_files(given)
    name, containers = _started_from(given, engine, usual) if engine else (None, [])
    compose = _as_started(given, name, containers) if containers else given
    compose = replace(compose, files=compose.files or usual or _unusual_files(given.folder))
    paths = [compose.folder / file for file in compose.files]
    sign = None
    if platform is None:
        found = pasting_platform(paths)
        # Containers that were started from these very files settle it, unless a platform keeps the files.
        if found and (not containers or platform_at(paths[0].resolve())):
            platform, sign = found
    if platform in PASTED:
        compose = replace(compose, text=readable_text(paths, compose.root))
    project = read_project(compose)
    if running := {it.service for it in containers if it.is_running} - project.services.keys():
        project = _with_profiles_of(running, project)
    if name == project.name and not given.name and not compose.text and _has_that_name(project):
        project = replace(project, compose=replace(project.compose, name=None))
    if platform is None and not containers:
        platform, sign = _other_platform(project, engine)
    stack = _stack_name(project, engine) if platform == "swarm" else None
    return replace(
        project,
        platform=platform or "compose",
        sign=sign,
        is_seen=bool(containers),
        has_usual_files=compose.files == usual,
        stack=stack,
    )


def _usual_files(compose: Compose) -> tuple[str, ...]:
    """Those that Compose reads when none is named. Naming ours turns that search off."""
    variables = replace(compose, files=()).variables() | os.environ
    if listed := variables.get("COMPOSE_FILE"):
        files = listed.split(variables.get("COMPOSE_PATH_SEPARATOR") or os.pathsep)
        return tuple(file for file in files if Path(file).name != OVERRIDE_NAME)
    main, override = (
        [name for name in names if (compose.folder / name).is_file()][:1]
        for names in (MAIN_FILES, OVERRIDE_FILES)
    )
    return (*main, *override) if main else ()


def files_with_n8n(folder: Path) -> dict[str, str]:
    """The Compose files in a folder that speak of n8n, each with its services as text."""
    paths = (path for path in sorted(folder.glob("*.y*ml")) if path.name != OVERRIDE_NAME and path.is_file())
    texts = {path.name: str(_services_in(path)) for path in paths}
    return {name: text for name, text in texts.items() if "n8n" in text.lower()}


def _services_in(path: Path) -> Model:
    return dict((load_file(path) or {}).get("services", {}))


def start_scripts(folder: Path) -> Iterator[tuple[str, list[str]]]:
    """Each script in the folder that starts Compose with flags of its own, and those flags."""
    flags = r"(?:[ \t]+(?:-[pf]|--project-name|--file|--env-file|--profile)[ =]\S+)+"
    for name, text in _scripts(folder):
        if found := re.search(rf"^[^#\n]*docker[ -]compose({flags})([ \t]+up\b|$)", text, re.MULTILINE):
            yield name, [word.strip("'\"") for word in found[1].split()]


def _scripts(folder: Path) -> Iterator[tuple[str, str]]:
    for path in sorted(folder.glob("*")):
        if re.fullmatch(r".*\.(sh|service)|makefile|justfile", path.name.lower()) and path.is_file():
            with suppress(SettingsError):
                yield path.name, read_text(path, path.name).replace("\\\n", " ")


def _deploying_script(compose: Compose) -> tuple[str, str | None] | None:
    """One that deploys the first file as a stack, with the stack's name if it is spelled out."""
    command = rf"^[^#\n]*docker stack deploy .*[ /=]{re.escape(Path(compose.files[0]).name)}\b.*"
    for name, text in _scripts(compose.folder):
        if found := re.search(command, text, re.MULTILINE):
            last = found[0].split()[-1]
            return name, last if re.fullmatch(r"\w[\w-]*", last) else None
    return None


def _unusual_files(folder: Path) -> tuple[str, ...]:
    """Files that define the same service are alternatives, and only the user knows which is in use."""
    files = tuple(files_with_n8n(folder))
    services = [service for file in files for service in _services_in(folder / file)]
    if files and len(services) == len(set(services)):
        return files
    raise SettingsError(
        f"There is no compose.yaml or docker-compose.yml in {folder.absolute()}. "
        + (
            f"Name each file that you use with --file. These speak of n8n: {', '.join(files)}"
            if files
            else "Give the folder of your Compose project, or name its file with --file"
        )
    )


def _started_from(
    given: Compose, engine: Engine, usual: tuple[str, ...]
) -> tuple[str | None, list[Container]]:
    """The project that was started from this folder, and its containers apart from ours."""
    folder = given.folder.resolve()
    known = {(folder / file).resolve() for file in given.files or usual}

    def is_from_here(path: Path) -> bool:
        path = path.resolve()
        is_near = path.parent == folder or (not usual and folder in path.parents)
        return path in known or (not given.files and is_near and "n8n" in str(_services_in(path)).lower())

    projects = {
        name: theirs
        for name, files in engine.projects.items()
        if given.name in (None, name) and any(map(is_from_here, files))
        if (theirs := [it for it in engine.containers(name) if not it.service.startswith(SERVICE)])
    }
    for is_likelier in (lambda it: it.is_running, lambda it: it.is_running and it.may_be_n8n):
        projects = {name: its for name, its in projects.items() if any(map(is_likelier, its))} or projects
    if len(projects) > 1:
        raise SettingsError(
            f"Several projects were started from {given.folder}: {', '.join(projects)}. Name n8n's with -p"
        )
    return next(iter(projects.items()), (None, []))


def _as_started(given: Compose, name: str | None, containers: list[Container]) -> Compose:
    """A container keeps the files that it was made with, so they may differ. n8n's newest counts most."""
    folder = given.folder.resolve()
    containers = [it for it in containers if it.is_running] or containers
    first, *others = sorted(
        containers, key=lambda it: (it.may_be_n8n, it.created, len(it.files)), reverse=True
    )
    files = list(first.files)
    for container in others:
        if not any(container.service in _services_in(path) for path in files):
            files += container.files

    def short(*paths: Path) -> tuple[str, ...]:
        present = (path for path in paths if os.path.exists(path) and path.name != OVERRIDE_NAME)  # noqa: PTH110
        places = dict.fromkeys(path.parent.resolve() / path.name for path in present)
        return tuple(str(it.relative_to(folder) if it.is_relative_to(folder) else it) for it in places)

    env_files = given.env_files or short(*first.env_files)
    compose = replace(given, name=name, files=given.files or short(*files), env_files=env_files)
    if not given.files and first.directory.is_absolute() and first.directory.resolve() != compose.root:
        return replace(compose, directory=next(iter(short(first.directory)), None))
    return compose


def _with_profiles_of(services: set[str], project: Project) -> Project:
    """The engine does not record which profiles were given, but their services run."""
    every, _ = replace(project.compose, profiles=("*",)).resolve()
    found = [keys["profiles"][0] for name, keys in every["services"].items() if name in services]
    profiles = tuple(dict.fromkeys((*project.compose.profiles, *found)))
    return read_project(replace(project.compose, profiles=profiles)) if found else project


def _has_that_name(project: Project) -> bool:
    """Whether Compose comes to the project's name without -p."""
    return bool(replace(project.compose, name=None).resolve()[0]["name"] == project.name)


def _other_platform(project: Project, engine: Engine | None) -> tuple[Platform | None, str | None]:
    """For files from which no container was started. They may be a copy of what a platform keeps."""
    for name, files in engine.projects.items() if engine else ():
        platform = next(filter(None, map(platform_at, files)), None)
        if engine and platform and project.services.keys() == {it.service for it in engine.containers(name)}:
            return platform, f"the engine runs the same services from {files[0]}"
    sign = swarm_sign(project.model)
    if not sign and (script := _deploying_script(project.compose)):
        sign = f"{script[0]} deploys it as a stack"
    if not sign and engine and engine.stacks_with(project.services):
        sign = "the engine runs its services in a stack"
    return ("swarm", sign) if sign else (None, None)


def _stack_name(project: Project, engine: Engine | None) -> str | None:
    """Nothing in a stack's files has to say what it is called."""
    stacks = {stack for _, stack in stack_hosts(project.services) if stack}
    stacks = stacks or set(engine.stacks_with(project.services) if engine else ())
    _, in_script = _deploying_script(project.compose) or (None, None)
    return project.compose.name or (stacks.pop() if len(stacks) == 1 else in_script)
