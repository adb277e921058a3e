"""Scores the diagnosis on simulated deployments. docs/simulation.md describes the method."""

import argparse
import gc
import itertools
import multiprocessing
import os
import re
import subprocess
import sys
import tempfile
from dataclasses import replace
from functools import partial
from pathlib import Path

from tests.simulation import table, timeline
from tests.simulation.autoscalers import play_out
from tests.simulation.generator import generate
from tests.simulation.judging import judge
from tests.simulation.kinds import KINDS, kind_of
from tests.simulation.scenarios import LAB_FAULTS, SCENARIOS, lab_case

ROOT = Path(__file__).parents[2]
DOC = ROOT / "docs" / "simulation.md"
FIRST_HELD_OUT_SEED, HELD_OUT_SEEDS = 10_000_000, 1000
LAB_SEEDS = 4
REVISION_VARIABLE = "SIMULATED_REVISION"


def load(name, interval_seconds=None):
    """By seed, by a scenario's name, or as `lab-KIND` or `lab-KIND:SEED`."""
    if name.isdigit():
        return generate(int(name), interval_seconds)
    name, _, seed = name.partition(":")
    case = SCENARIOS[name] if name in SCENARIOS else lab_case(name.removeprefix("lab-"), int(seed or 0))
    case = replace(case, seed=int(seed or 0), interval_seconds=interval_seconds or case.interval_seconds)
    return case, play_out(case)


def _score(name, interval_seconds):
    try:
        return name, judge(*load(name, interval_seconds))
    except Exception as error:
        error.add_note(f"In the case {name}")
        raise


def _git(*arguments):
    return subprocess.check_output(["git", *arguments], cwd=ROOT)


def _again_with(revision):
    """Runs this command again, with that commit's product ahead of the installed one."""
    commit = _git("rev-parse", "--short", revision).decode().strip()
    with tempfile.TemporaryDirectory() as folder:
        subprocess.run(["tar", "-x", "-C", folder], input=_git("archive", commit, "exporter"), check=True)
        variables = os.environ | {"PYTHONPATH": f"{folder}/exporter", REVISION_VARIABLE: commit}
        command = [sys.executable, "-m", "tests.simulation", *sys.argv[1:]]
        return subprocess.run(command, cwd=ROOT, env=variables, check=False).returncode


def _write(text, count):
    commit = f"`{_git('describe', '--always', '--dirty', '--exclude=*').decode().strip()}`"
    if REVISION_VARIABLE in os.environ:
        commit = f"`{os.environ[REVISION_VARIABLE]}`, in the simulation of commit {commit},"
    marked = re.compile(r"(?<=<!-- results -->\n).*(?=<!-- end of results -->)", re.DOTALL)
    seeds = f"the {HELD_OUT_SEEDS:,} held-out seeds"
    if count < HELD_OUT_SEEDS:
        seeds = f"the first {count:,} of {seeds}. The rest were not run"
    results = f"One run of commit {commit} on {seeds}.\n\n{text}\n"
    DOC.write_text(marked.sub(lambda _: results, DOC.read_text()))


def _options():
    parser = argparse.ArgumentParser(prog="python -m tests.simulation", description=__doc__)
    parser.add_argument("--tuning", action="store_true", help="use the tuning seeds, and list each miss")
    parser.add_argument("--count", type=int, help="how many cases; 1,000, or 100 with --tuning")
    parser.add_argument("--first", type=int, default=0, help="how many seeds to skip")
    parser.add_argument("--kind", action="append", choices=list(KINDS), help="only these kinds")
    parser.add_argument("--named", action="store_true", help="the named scenarios and the lab's pace")
    parser.add_argument("--timeline", metavar="CASE", help="show one seed, scenario or lab-KIND[:SEED]")
    parser.add_argument("--every-round", action="store_true", help="in a timeline, not only the changes")
    parser.add_argument("--interval", type=float, help="sample this often, whatever the pace")
    parser.add_argument("--revision", help="score that commit's product in place of the working tree's")
    parser.add_argument("--jobs", type=int, default=os.cpu_count())
    parser.add_argument("--write", action="store_true", help="put the tables in docs/simulation.md")
    options = parser.parse_args()
    chosen = (options.tuning, options.first, options.kind, options.named, options.interval)
    if options.write and (any(chosen) or (options.count or 100) not in range(100, HELD_OUT_SEEDS + 1, 100)):
        parser.error("--write takes no other choice of cases than --count 100, 200 … 1000")
    return options


def main():
    options = _options()
    if options.revision and REVISION_VARIABLE not in os.environ:
        sys.exit(_again_with(options.revision))
    if options.timeline:
        timeline.show(*load(options.timeline, options.interval), options.every_round)
        return
    first = options.first + (0 if options.tuning else FIRST_HELD_OUT_SEED)
    seeds = (seed for seed in itertools.count(first) if not options.kind or kind_of(seed) in options.kind)
    names = list(
        map(str, itertools.islice(seeds, options.count or (100 if options.tuning else HELD_OUT_SEEDS)))
    )
    lab = [
        f"lab-{kind}:{first + n}" for kind in LAB_FAULTS for n in range(1 if options.tuning else LAB_SEEDS)
    ]
    if options.named:
        names, lab = list(SCENARIOS), [f"lab-{kind}" for kind in LAB_FAULTS]
    elif options.kind:
        lab = []
    scores = {}
    # A case keeps millions of readings alive, which the usual threshold would scan again and again.
    with multiprocessing.Pool(options.jobs, gc.set_threshold, (200_000, 10, 10)) as pool:
        for name, score in pool.imap(partial(_score, interval_seconds=options.interval), names + lab):
            scores[name] = score
            if options.named or score.bugs or (options.tuning and score.misses()):
                fine = "no finding was needed" if score.averted else f"right after {score.seconds or 0:.0f} s"
                result = "; ".join(score.misses()) or fine
                print(f"{name} {timeline.heading(score)}: {result}", flush=True)
            elif not options.tuning and len(scores) % 100 == 0:
                print(f"{len(scores)} of {len(names + lab)} cases", file=sys.stderr)
    text = table.render([scores[name] for name in names], [scores[name] for name in lab])
    print(f"\n{text}\n\n{sum(os.times()[:4]):.0f} CPU-seconds")
    if any(score.bugs for score in scores.values()):
        sys.exit("A check failed because of a bug in n8n-vitals. Its cases are listed above.")
    if options.write:
        _write(text, len(names))


if __name__ == "__main__":
    main()
