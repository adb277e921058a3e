"""Writes each part's figures between its markers in docs/performance.md, with where they come from."""

import os
import platform
import subprocess
from collections.abc import Iterable, Mapping

from lab import install
from lab.bench.figures import Row

PAGE = install.ROOT / "docs" / "performance.md"
_VERDICTS = {True: "Yes", False: "**No**", None: ""}


def table(rows: Iterable[Row]) -> str:
    lines = (f"| {row.measure} | {row.figure} | {row.target} | {_VERDICTS[row.met]} |" for row in rows)
    return "\n".join(["| Measure | Figure | Target | Met |", "| --- | --- | --- | --- |", *lines])


def origin(n8n_version: str) -> str:
    def git(*arguments: str) -> str:
        done = subprocess.run(["git", *arguments], cwd=install.ROOT, capture_output=True, text=True)
        return done.stdout.strip()

    commit = git("rev-parse", "--short", "HEAD") or "unknown"
    changed = " with uncommitted changes" * bool(git("status", "--porcelain", "exporter", "dashboard", "cli"))
    cores, load = os.cpu_count() or 1, os.getloadavg()[0]
    busy = f" The machine was busy with other work (load average {load:.0f})." * (load > cores)
    return (
        f"Measured at commit {commit}{changed}, on {cores} {platform.machine()} cores, "
        f"with Python {platform.python_version()} and n8n {n8n_version}.{busy}"
    )


def with_figures(text: str, results: Mapping[str, Iterable[Row]], source: str) -> str:
    for name, rows in results.items():
        opening, closing = f"<!-- bench {name} -->\n", "<!-- end -->"
        start = text.index(opening) + len(opening)
        text = f"{text[:start]}{table(rows)}\n\n{source}\n{text[text.index(closing, start) :]}"
    return text


def write(results: Mapping[str, Iterable[Row]], source: str) -> None:
    PAGE.write_text(with_figures(PAGE.read_text(), results, source))
