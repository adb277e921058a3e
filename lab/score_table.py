"""Keeps the latest result of each incident on each n8n release, and writes them into docs/scorecard.md."""

import json
import re
from dataclasses import asdict
from typing import Any

from lab.incidents import INCIDENTS
from lab.install import N8N_VERSIONS, ROOT
from lab.trial import Outcome

RESULTS = ROOT / "lab" / "scorecard.json"
PAGE = ROOT / "docs" / "scorecard.md"
_START, _END = "<!-- scorecard -->", "<!-- /scorecard -->"


def summarise(outcome: Outcome) -> dict[str, Any]:
    kept = ("seed", "revision", "seconds", "steady", "cured_seconds", "strays", "opposite_levers")
    return {name: value for name, value in asdict(outcome).items() if name in kept} | {
        "watched_seconds": round(outcome.stopped_at - outcome.onset_at),
        "cure_tried": outcome.cure_at is not None,
    }


def misses(name: str, result: dict[str, Any]) -> list[str]:
    """How a result falls short of the targets; empty if it does not."""
    expect = INCIDENTS[name].expect
    if expect.finding is None:
        short = result["watched_seconds"] < expect.within_seconds
        return [f"raised `{stray}`" for stray in result["strays"]] + ["too short"] * short
    found = [f"advised to {lever.replace('_', ' ')}" for lever in result["opposite_levers"]]
    if result["seconds"] is None:
        found.append("not named")
    elif result["seconds"] > expect.within_seconds:
        found.append("late")
    if not result["steady"]:
        found.append("did not hold")
    if result["cure_tried"] and result["cured_seconds"] is None:
        found.append("not cleared by the advice")
    return found


def cell(name: str, result: dict[str, Any] | None) -> str:
    if result is None:
        return "not run"
    parts = []
    if INCIDENTS[name].expect.finding is None:
        parts.append(f"watched for {result['watched_seconds']} s")
    else:
        if result["seconds"] is not None:
            parts.append(f"{result['seconds']:.0f} s")
        if result["cured_seconds"] is not None:
            parts.append(f"cleared in {result['cured_seconds']:.0f} s")
        parts += [f"also `{stray}`" for stray in result["strays"]]
    if missed := misses(name, result):
        parts.append(f"**miss:** {', '.join(missed)}")
    return f"{'; '.join(parts)} (seed {result['seed']})"


def table(results: dict[str, dict[str, Any]]) -> str:
    rows = [
        ["Incident", "What happens", "Expected", "Limit", *(f"n8n {version}" for version in N8N_VERSIONS)]
    ]
    rows.append(["---"] * len(rows[0]))
    for name, incident in INCIDENTS.items():
        expect = incident.expect
        rows.append(
            [
                f"`{name}`",
                incident.story + " *Staged.*" * incident.staged,
                f"`{expect.finding}`" if expect.finding else "nothing above `info`",
                f"{expect.within_seconds} s" if expect.finding else "",
                *(cell(name, results.get(version, {}).get(name)) for version in N8N_VERSIONS),
            ]
        )
    totals = []
    for version in N8N_VERSIONS:
        run = {name: result for name, result in results.get(version, {}).items() if name in INCIDENTS}
        met = sum(not misses(name, result) for name, result in run.items())
        totals.append(
            f"- n8n {version}: {len(run)} of {len(INCIDENTS)} incidents run, and {met} of those on target."
        )
    return "\n".join([*totals, "", *(f"| {' | '.join(row)} |" for row in rows)])


def load() -> dict[str, dict[str, Any]]:
    return json.loads(RESULTS.read_text()) if RESULTS.exists() else {}


def record(outcome: Outcome) -> None:
    results = load()
    results.setdefault(outcome.n8n_version, {})[outcome.incident] = summarise(outcome)
    RESULTS.write_text(json.dumps(results, indent=1, sort_keys=True) + "\n")
    publish(results)


def publish(results: dict[str, dict[str, Any]]) -> None:
    block = f"{_START}\n{table(results)}\n{_END}"
    PAGE.write_text(re.sub(f"{_START}.*{_END}", lambda _: block, PAGE.read_text(), flags=re.DOTALL))
