"""No image is published, so the service is built from the source that this command came from."""

import json
import re
import shutil
from dataclasses import dataclass
from importlib import metadata, resources
from pathlib import Path

from n8n_vitals import __version__
from n8n_vitals_cli.compose.command import Model
from n8n_vitals_cli.compose.environment import literal
from n8n_vitals_cli.compose.mounts import project_path
from n8n_vitals_cli.compose.project import Project

SOURCE_FOLDER = ".n8n-vitals"
PACKAGES = {"exporter": "n8n_vitals", "dashboard": "n8n_vitals_dashboard", "cli": "n8n_vitals_cli"}


@dataclass(frozen=True, slots=True)
class Source:
    image: str
    context: Path | str | None = None
    """What the image is built from, unless it is one that the user has."""
    is_copy: bool = False

    def keys(self, project: Project) -> Model:
        if self.context is None:
            return {"image": literal(self.image)}
        if project.platform != "compose":
            # Swarm builds nothing, and a platform cannot see this folder. No registry has that name of ours.
            return {"image": self.image, "pull_policy": "never"}
        is_folder = isinstance(self.context, Path)
        return {
            "build": literal(project_path(project, Path(self.context)) if is_folder else str(self.context))
        }


def find_source(project: Project, image: str | None) -> Source:
    if image:
        return Source(image)
    context = build_context()
    return Source(f"n8n-vitals:{__version__}", context or project.compose.root / SOURCE_FOLDER, not context)


def build_context() -> Path | str | None:
    """A clone or a Git URL that Docker can build, or None if only the installed files are at hand."""
    from urllib.request import url2pathname  # Slow to import, and only this command needs it.

    origin = json.loads(metadata.distribution("n8n-vitals").read_text("direct_url.json") or "{}")
    url = str(origin.get("url", ""))
    if "vcs_info" in origin and url.startswith(("https://", "ssh://")):
        # Docker takes an HTTPS address for a Git repository only if it ends in .git.
        return f"{re.sub(r'([.]git)?/?$', '', url)}.git#{origin['vcs_info']['commit_id']}"
    clones = [Path(__file__).resolve().parents[3]]
    if "dir_info" in origin:
        clones.append(Path(url2pathname(url.removeprefix("file://"))))
    return next((c for c in clones if (c / "Dockerfile").is_file() and (c / "exporter").is_dir()), None)


def write_source(folder: Path) -> None:
    """Lays the installed files out as in the repository, as far as the Dockerfile needs it."""
    distribution = metadata.distribution("n8n-vitals")
    for parent, package in PACKAGES.items():
        shutil.rmtree(folder / parent / package, ignore_errors=True)
        installed = str(resources.files(package))
        shutil.copytree(installed, folder / parent / package, ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("Dockerfile", "pyproject.toml"):
        (folder / name).write_text(distribution.read_text(f"extra_metadata/{name}") or "", "utf-8")
    (folder / "README.md").write_text(distribution.metadata["Description"], "utf-8")
