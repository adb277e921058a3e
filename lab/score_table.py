"""Says which results miss their targets, and writes the results of one product into docs/scorecard.md."""

import json
import re
from dataclasses import asdict
from typing import Any

from lab.incidents import INCIDENTS, scored_on
from lab.install import N8N_VERSIONS, ROOT
from lab.trial import Outcome

RESULTS = ROOT / "lab" / "scorecard.json"
PAGE = ROOT / "docs" / "scorecard.md"
BUSY_PERCENT = 80
_START, _END = "<!-- scorecard -->", "<!-- /scorecard -->"


def summarise(outcome: Outcome) -> dict[str, Any]:
    kept = ("seed", "revision", "seconds", "steady", "cured_seconds", "strays", "opposite_levers", "faults")
    return {name: value for name, value in asdict(outcome).items() if name in kept} | {
        "watched_seconds": round(outcome.stopped_at - outcome.onset_at),
        "cure_tried": outcome.cure_at is not None,
    }


def misses(name: str, result: dict[str, Any]) -> list[str]:
    """How a result falls short of the targets; empty if it does not."""
    expect = INCIDENTS[name].expect
    if result.get("broken"):
        return ["the lab could not play it"]
    faults: list[str] = result.get("faults", [])
    if expect.finding is None:
        short = result["watched_seconds"] < expect.within_seconds
        return [f"raised `{stray}`" for stray in result["strays"]] + ["too short"] * short + faults
    found = [f"advised to {lever.replace('_', ' ')}" for lever in result["opposite_levers"]]
    found += faults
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
    if result.get("broken"):
        return f"**miss:** {misses(name, result)[0]}"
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
        if result.get("cpu_percent", 0) >= BUSY_PERCENT:
            parts.append(f"the machine was {result['cpu_percent']}% busy")
    return f"{'; '.join(parts)} (seed {result['seed']})"


def _entry(version: str, name: str, result: dict[str, Any] | None) -> str:
    if result or name in scored_on(version):
        return cell(name, result)
    return "not scored" if INCIDENTS[name].applies_to(version) else "cannot happen"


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
                *(_entry(version, name, results.get(version, {}).get(name)) for version in N8N_VERSIONS),
            ]
        )
    return "\n".join(
        [_origin(results), "", *totals(results), "", *(f"| {' | '.join(row)} |" for row in rows)]
    )


def _origin(results: dict[str, dict[str, Any]]) -> str:
    cells = [result for by_name in results.values() for result in by_name.values()]
    commits = ", ".join(f"`{revision}`" for revision in sorted({result["revision"] for result in cells}))
    origin = f"commits {commits}, which hold the same n8n-vitals" if "," in commits else f"commit {commits}"
    most = max(result["labs"] for result in cells)
    labs = "one lab" if most == 1 else f"up to {most} labs side by side"
    cores = " or ".join(map(str, sorted({result["cores"] for result in cells})))
    return f"Results of {origin}, with {labs} on {cores} cores."


def totals(results: dict[str, dict[str, Any]]) -> list[str]:
    lines = []
    for version in N8N_VERSIONS:
        run = {name: result for name in INCIDENTS if (result := results.get(version, {}).get(name))}
        missed = [f"`{name}`" for name, result in run.items() if misses(name, result)]
        possible = len({*scored_on(version), *run})
        lines.append(
            f"- n8n {version}: {len(run) - len(missed)} on target, {len(missed)} missed and "
            f"{possible - len(run)} not run, of {possible} incidents."
            + (f" Missed: {', '.join(missed)}." if missed else "")
        )
    return lines


def load() -> dict[str, dict[str, Any]]:
    return json.loads(RESULTS.read_text()) if RESULTS.exists() else {}


def publish(results: dict[str, dict[str, Any]]) -> None:
    RESULTS.write_text(json.dumps(results, indent=1, sort_keys=True) + "\n")
    block = f"{_START}\n{table(results)}\n{_END}"
    PAGE.write_text(re.sub(f"{_START}.*{_END}", lambda _: block, PAGE.read_text(), flags=re.DOTALL))
