"""No image is published, so the service is built from the source that this command came from."""

import json
import re
import shutil
from importlib import metadata, resources
from pathlib import Path

SOURCE_FOLDER = ".n8n-vitals"
PACKAGES = {"exporter": "n8n_vitals", "dashboard": "n8n_vitals_dashboard", "cli": "n8n_vitals_cli"}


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
