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

from lab import install, results, score_table
from lab.deployment import Lab
from lab.incidents import INCIDENTS, scored_on
from lab.processes import machine
from lab.results import Results, git
from lab.trial import Trial, longest_seconds

RECORDINGS = install.HOME / "recordings"

Cell = tuple[str, str]
"""An n8n version and an incident."""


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
    psutil.cpu_times_percent()
    outcome = Trial(lab, INCIDENTS[name], options.source).run(
        RECORDINGS / f"{stem}.jsonl.gz", at_least_seconds=options.at_least, cure=options.cure
    )
    outcome.revision = options.revision
    (RECORDINGS / f"{stem}.json").write_text(json.dumps(asdict(outcome), indent=1) + "\n")
    cpu = psutil.cpu_times_percent()  # Work at a low priority gives way to the lab, so it does not count.
    return score_table.summarise(outcome) | {"cpu_percent": round(cpu.user + cpu.system)}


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
                result |= {"labs": options.labs, "cores": os.cpu_count()}
                if options.kept:
                    options.kept.keep(version, name, result)
                done.put((version, name, result))


def _cells(wanted: Sequence[Cell], options: argparse.Namespace) -> Iterator[tuple[str, str, dict[str, Any]]]:
    """A cell is nearly all waiting, so labs can share the cores. Each has its own process for its relays."""
    context = multiprocessing.get_context("spawn")
    with context.Manager() as manager:
        pending: dict[str, Queue[str]] = {version: manager.Queue() for version in options.n8n}
        for version, name in wanted:
            pending[version].put(name)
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


def _options(arguments: Sequence[str] | None = None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m lab.scorecard", description=__doc__)
    add = parser.add_argument
    add("--n8n", nargs="+", choices=install.N8N_VERSIONS, default=install.N8N_VERSIONS, metavar="VERSION")
    add("--only", nargs="+", choices=INCIDENTS, metavar="INCIDENT")
    add("--seed", type=int, default=1, help="varies rates, durations and the fleet")
    add("--revision", help="score this Git revision of n8n-vitals, not the working tree")
    add("--labs", type=int, choices=range(1, 17), default=1, metavar="N", help="run N labs side by side")
    add("--minutes", type=float, default=math.inf, help="start no cell that might not end by then")
    add("--at-least", type=float, default=0, metavar="SECONDS", help="hold each incident for this long")
    add("--no-cure", dest="cure", action="store_false", help="do not apply the advice")
    add(
        "--publish",
        action=argparse.BooleanOptionalAction,
        help="play what HEAD has no result for, and write all its results into docs/scorecard.md",
    )
    options = parser.parse_args(arguments)
    if options.revision or options.publish or not results.is_edited(*results.PRODUCT):
        options.revision = git("rev-parse", "--short", options.revision or "HEAD").decode().strip()
    options.kept = None
    if obstacle := _why_nothing_is_kept(options):
        if options.publish:
            parser.error(f"cannot publish: {obstacle}")
        install.say(f"every cell is played, and no result is kept: {obstacle}")
    else:
        scored = results.product_of(options.revision)
        if options.publish and scored != results.product_of("HEAD"):
            parser.error(f"cannot publish: n8n-vitals has changed between {options.revision} and HEAD")
        options.kept = Results(results.FOLDER / scored, options.seed)
        options.kept.adopt(score_table.load())
    return options


def _why_nothing_is_kept(options: argparse.Namespace) -> str | None:
    if options.revision is None:
        return "n8n-vitals has changes that are not committed"
    if results.is_edited(*results.LAB):
        return "lab/ or deploy/ has changes that are not committed"
    if not options.cure or options.at_least:
        return "--no-cure and --at-least change the method"
    return None


def _chosen(options: argparse.Namespace) -> Iterator[Cell]:
    for version in options.n8n:
        names = options.only or [name for name in broadest_first() if name in scored_on(version)]
        yield from ((version, name) for name in dict.fromkeys(names) if INCIDENTS[name].applies_to(version))


def _publish(kept: Results) -> None:
    if any((found := kept.all()).values()):
        score_table.publish(found)


def main(arguments: Sequence[str] | None = None) -> None:
    options = _options(arguments)
    scored: dict[str, dict[str, Any]] = defaultdict(dict)
    with tempfile.TemporaryDirectory() as folder, machine():
        options.deadline = time.time() + 60 * options.minutes
        if options.revision:
            archive = git("archive", options.revision, *results.PRODUCT)
            subprocess.run(["tar", "-x", "-C", folder], input=archive, check=True)
            options.source = Path(folder)
        else:
            options.revision, options.source = git("describe", "--always").decode().strip() + "-dirty", None
        wanted = []
        for version, name in _chosen(options):
            if options.kept and (result := options.kept.get(version, name)):
                scored[version][name] = result
                print(f"{name:28} {version:9} {score_table.cell(name, result)}, from an earlier run")
            else:
                wanted.append((version, name))
        if options.publish:
            _publish(options.kept)
        for version, name, result in _cells(wanted, options):
            scored[version][name] = result
            print(f"{name:28} {version:9} {score_table.cell(name, result)}", flush=True)
            if options.publish:
                _publish(options.kept)
    print(*score_table.totals(scored), sep="\n")
    sys.exit(any(score_table.misses(*cell) for cells in scored.values() for cell in cells.items()))


if __name__ == "__main__":
    main()
