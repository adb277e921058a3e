"""Each scorecard cell's first result for a product, so that a run can resume and cannot retry a miss."""

import hashlib
import json
import os
import subprocess
import tempfile
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from lab import install
from lab.incidents import INCIDENTS

FOLDER = install.HOME / "results"
PRODUCT = ("exporter", "dashboard", "cli")
LAB = ("lab", "deploy", ":!lab/scorecard.json")
"""What plays and judges the cells, and grants n8n-vitals its rights. It always runs from the working tree."""


def git(*arguments: str) -> bytes:
    return subprocess.run(["git", *arguments], cwd=install.ROOT, stdout=subprocess.PIPE, check=True).stdout


def product_of(revision: str) -> str:
    """The same for all commits that differ only in docs, tests or the lab."""
    trees = git("rev-parse", *(f"{revision}:{folder}" for folder in PRODUCT))
    return hashlib.sha256(trees).hexdigest()[:16]


def is_edited(*paths: str) -> bool:
    return bool(git("status", "--porcelain", "--untracked-files=all", "--", *paths))


@dataclass(frozen=True)
class Results:
    """Those of one product and seed, with a file for each cell."""

    folder: Path
    seed: int

    def get(self, version: str, name: str) -> dict[str, Any] | None:
        path = self._path(version, name)
        return json.loads(path.read_text()) if path.exists() else None

    def all(self) -> dict[str, dict[str, Any]]:
        """By n8n version and incident."""
        return {
            version: {name: result for name in INCIDENTS if (result := self.get(version, name))}
            for version in install.N8N_VERSIONS
        }

    def keep(self, version: str, name: str, result: dict[str, Any]) -> None:
        """Unless the cell has a result already, or the lab could not play it."""
        if result.get("broken"):
            return
        self.folder.mkdir(parents=True, exist_ok=True)
        with tempfile.NamedTemporaryFile("w", dir=self.folder) as draft, suppress(FileExistsError):
            draft.write(json.dumps(result | {"product": self.folder.name}, indent=1, sort_keys=True) + "\n")
            draft.flush()
            os.fsync(draft.fileno())
            # A link appears whole or not at all, and unlike a rename it never replaces a file.
            os.link(draft.name, self._path(version, name))

    def adopt(self, published: dict[str, dict[str, Any]]) -> None:
        """So that a run can go on in another clone, and a published miss gets no second try there."""
        for version, cells in published.items():
            for name, result in cells.items():
                if (result.get("product"), result["seed"]) == (self.folder.name, self.seed):
                    self.keep(version, name, result)

    def _path(self, version: str, name: str) -> Path:
        return self.folder / f"{name}-{version}-seed{self.seed}.json"
