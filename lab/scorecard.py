"""Causes incidents in a real n8n, and scores what n8n-vitals says about them. Exits 1 on any miss."""

import argparse
import json
import subprocess
import sys
import tempfile
import traceback
from dataclasses import asdict
from pathlib import Path

from lab import install, score_table
from lab.deployment import Lab
from lab.incidents import INCIDENTS
from lab.trial import Outcome, Trial

RECORDINGS = install.HOME / "recordings"


def play(lab: Lab, name: str, options: argparse.Namespace) -> Outcome:
    stem = f"{name}-{lab.version}-seed{lab.seed}"
    RECORDINGS.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory() as folder:
        if options.revision:
            revision = _git("rev-parse", "--short", options.revision).decode().strip()
            archive = _git("archive", revision, "exporter", "dashboard", "cli")
            subprocess.run(["tar", "-x", "-C", folder], input=archive, check=True)
        else:
            revision = _git("describe", "--always", "--dirty").decode().strip()
        trial = Trial(lab, INCIDENTS[name], Path(folder) if options.revision else None)
        outcome = trial.run(
            RECORDINGS / f"{stem}.jsonl.gz", at_least_seconds=options.at_least, cure=options.cure
        )
    outcome.revision = revision
    (RECORDINGS / f"{stem}.json").write_text(json.dumps(asdict(outcome), indent=1) + "\n")
    return outcome


def _git(*arguments: str) -> bytes:
    return subprocess.run(["git", *arguments], cwd=install.ROOT, stdout=subprocess.PIPE, check=True).stdout


def _options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m lab.scorecard", description=__doc__)
    add = parser.add_argument
    add("--n8n", nargs="+", choices=install.N8N_VERSIONS, default=install.N8N_VERSIONS, metavar="VERSION")
    add("--only", nargs="+", choices=INCIDENTS, default=list(INCIDENTS), metavar="INCIDENT")
    add("--seed", type=int, default=1, help="varies rates, durations and the fleet")
    add("--revision", help="score this Git revision of n8n-vitals, not the working tree")
    add("--at-least", type=float, default=0, metavar="SECONDS", help="hold each incident for this long")
    add("--no-cure", dest="cure", action="store_false", help="do not apply the advice")
    add("--no-publish", dest="publish", action="store_false", help="leave docs/scorecard.md as it is")
    return parser.parse_args()


def main() -> None:
    options = _options()
    missed = False
    for version in options.n8n:
        with Lab(version, options.seed) as lab:
            for name in options.only:
                install.say(f"{name}: {INCIDENTS[name].story}")
                try:
                    outcome = play(lab, name, options)
                except Exception:  # One broken run must not cost the hour that the others take.
                    traceback.print_exc()
                    missed = True
                    continue
                result = score_table.summarise(outcome)
                missed |= bool(score_table.misses(name, result))
                print(f"{name:20} {version:9} {score_table.cell(name, result)}", flush=True)
                if options.publish:
                    score_table.record(outcome)
    sys.exit(missed)


if __name__ == "__main__":
    main()
