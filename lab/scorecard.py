"""Causes incidents in a real n8n, and scores what n8n-vitals says about them. Exits 1 on any miss."""

import argparse
import json
import math
import multiprocessing
import os
import subprocess
import sys
import tempfile
import time
import traceback
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import asdict
from itertools import zip_longest
from pathlib import Path
from queue import Empty, Queue
from typing import Any

import psutil

from lab import install, score_table
from lab.deployment import Lab, machine
from lab.incidents import INCIDENTS
from lab.trial import Trial, longest_seconds

RECORDINGS = install.HOME / "recordings"


def broadest_first() -> list[str]:
    """One incident of each finding before a second of any, so that a short run covers the most."""
    by_finding = defaultdict(list)
    for name, incident in INCIDENTS.items():
        by_finding[incident.expect.finding].append(name)
    # Healthy traffic takes longest, so it starts first.
    groups = [by_finding.pop(None), *by_finding.values()]
    return [name for turn in zip_longest(*groups) for name in turn if name]


def play(lab: Lab, name: str, options: argparse.Namespace) -> dict[str, Any]:
    stem = f"{name}-{lab.version}-seed{lab.seed}"
    RECORDINGS.mkdir(parents=True, exist_ok=True)
    psutil.cpu_percent()
    outcome = Trial(lab, INCIDENTS[name], options.source).run(
        RECORDINGS / f"{stem}.jsonl.gz", at_least_seconds=options.at_least, cure=options.cure
    )
    outcome.revision = options.revision
    (RECORDINGS / f"{stem}.json").write_text(json.dumps(asdict(outcome), indent=1) + "\n")
    return score_table.summarise(outcome) | {"cpu_percent": round(psutil.cpu_percent())}


def take(names: Queue[str], deadline: float) -> Iterator[str]:
    """Those that end in time even at their slowest, so that no result decides whether a cell counts."""
    while True:
        try:
            name = names.get_nowait()
        except Empty:
            return
        if time.time() + longest_seconds(INCIDENTS[name]) <= deadline:
            yield name


def _work(pending: dict[str, Queue[str]], done: Queue[Any], options: argparse.Namespace) -> None:
    """One lab, on each n8n release in turn for which cells are left."""
    for version, names in pending.items():
        if names.empty() or time.time() > options.deadline:
            continue
        with Lab(version, options.seed, alone=False) as lab:
            for name in take(names, options.deadline):
                install.say(f"{name} on {version}: {INCIDENTS[name].story}")
                try:
                    result = play(lab, name, options)
                except Exception:  # One broken cell must not cost the hours that the others take.
                    traceback.print_exc()
                    result = {"seed": options.seed, "revision": options.revision, "broken": True}
                done.put((version, name, result | {"labs": options.labs, "cores": os.cpu_count()}))


def _cells(options: argparse.Namespace) -> Iterator[tuple[str, str, dict[str, Any]]]:
    """A cell is nearly all waiting, so labs can share the cores. Each has its own process for its relays."""
    context = multiprocessing.get_context("spawn")
    with context.Manager() as manager:
        pending: dict[str, Queue[str]] = {version: manager.Queue() for version in options.n8n}
        for version, names in pending.items():
            for name in options.only:
                if INCIDENTS[name].applies_to(version):
                    names.put(name)
        done, labs = manager.Queue(), []
        for number in range(options.labs):
            first = number % len(options.n8n)
            turns = {version: pending[version] for version in options.n8n[first:] + options.n8n[:first]}
            labs.append(context.Process(target=_work, args=(turns, done, options), daemon=True))
            labs[-1].start()
        while any(lab.is_alive() for lab in labs) or not done.empty():
            try:
                yield done.get(timeout=1)
            except Empty:
                continue
    if any(lab.exitcode for lab in labs):
        sys.exit("A lab did not start, or did not end cleanly. Its error is above.")


def _git(*arguments: str) -> bytes:
    return subprocess.run(["git", *arguments], cwd=install.ROOT, stdout=subprocess.PIPE, check=True).stdout


def _options(arguments: Sequence[str] | None = None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m lab.scorecard", description=__doc__)
    add = parser.add_argument
    add("--n8n", nargs="+", choices=install.N8N_VERSIONS, default=install.N8N_VERSIONS, metavar="VERSION")
    add("--only", nargs="+", choices=INCIDENTS, default=broadest_first(), metavar="INCIDENT")
    add("--seed", type=int, default=1, help="varies rates, durations and the fleet")
    add("--revision", help="score this Git revision of n8n-vitals, not the working tree")
    add("--labs", type=int, choices=range(1, 17), default=1, metavar="N", help="run N labs side by side")
    add("--minutes", type=float, default=math.inf, help="start no cell that might not end by then")
    add("--at-least", type=float, default=0, metavar="SECONDS", help="hold each incident for this long")
    add("--no-cure", dest="cure", action="store_false", help="do not apply the advice")
    add(
        "--publish",
        action=argparse.BooleanOptionalAction,
        help="score HEAD, and replace the whole table in docs/scorecard.md with this run",
    )
    options = parser.parse_args(arguments)
    if options.publish and not options.cure:
        parser.error("a published run applies the advice")
    options.only = list(dict.fromkeys(options.only))
    return options


def main() -> None:
    options = _options()
    results: dict[str, dict[str, Any]] = defaultdict(dict)
    with tempfile.TemporaryDirectory() as folder, machine():
        options.deadline = time.time() + 60 * options.minutes
        if options.revision or options.publish:
            options.revision = _git("rev-parse", "--short", options.revision or "HEAD").decode().strip()
            archive = _git("archive", options.revision, "exporter", "dashboard", "cli")
            subprocess.run(["tar", "-x", "-C", folder], input=archive, check=True)
            options.source = Path(folder)
        else:
            options.revision, options.source = _git("describe", "--always", "--dirty").decode().strip(), None
        for version, name, result in _cells(options):
            results[version][name] = result
            print(f"{name:24} {version:9} {score_table.cell(name, result)}", flush=True)
            if options.publish:
                score_table.publish(results)
    print(*score_table.totals(results), sep="\n")
    sys.exit(any(score_table.misses(*cell) for cells in results.values() for cell in cells.items()))


if __name__ == "__main__":
    main()
