"""The alert rules and the tables of the docs that follow from the declarations of the findings."""

import re
from pathlib import Path

from n8n_vitals.diagnosis.findings import FINDINGS
from n8n_vitals.diagnosis.findings.alerts import Alert
from n8n_vitals.model.catalogue import KINDS

ROOT = Path(__file__).parent.parent

RULE_PAIR = """\
      - alert: {name}
        expr: {series} >= 2
{delay}        labels: {{severity: warning{kind}}}
        annotations: &{name}
          summary: {summary}
{annotations}          dashboard_url: *dashboard
      - alert: {name}
        expr: {series} == 3
        labels: {{severity: critical{kind}}}
        annotations: *{name}
"""
SAME_ANNOTATIONS = "          description: *finding\n          runbook_url: *runbook\n"


def files() -> dict[Path, str]:
    """Each file as it should be. Only its generated part differs from what is on disk."""
    parts = {
        "alerts/n8n-vitals.rules.yml": (r"(?<=of the findings\n)(?s:.*?)(?= {6}# END generated)", _rules()),
        "docs/alerts.md": (r"\| Alert \| Findings .*\n(\|.*\n)+", _alert_table()),
        "docs/diagnosis.md": (r"\| Id \| Bottleneck .*\n(\|.*\n)+", _finding_table()),
    }
    written = {}
    for name, (pattern, part) in parts.items():
        text = (ROOT / name).read_text()
        found = next(re.finditer(pattern, text))
        written[ROOT / name] = text[: found.start()] + part + text[found.end() :]
    return written


def _alerts() -> dict[Alert, list[str]]:
    alerts: dict[Alert, list[str]] = {}
    for kind in FINDINGS.values():
        if kind.alert:
            alerts.setdefault(kind.alert, []).append(kind.id)
    return alerts


def _rules() -> str:
    anchored = (ROOT / "alerts" / "finding-annotations.txt").read_text()
    return "\n".join(
        RULE_PAIR.format(
            name=alert.name,
            series=f'n8n_vitals:finding_severity:max{{finding={"~" * (len(ids) > 1)}"{"|".join(ids)}"}}',
            delay=f"        for: {alert.warns_after_minutes}m\n" if alert.warns_after_minutes else "",
            kind=", kind: cause" if alert.explains_backlog else "",
            summary=alert.summary,
            annotations=SAME_ANNOTATIONS if index else anchored,
        )
        for index, (alert, ids) in enumerate(_alerts().items())
    )


def _alert_table() -> str:
    rows = [
        f"| `{alert.name}` | {_listed(ids)} | "
        f"{f'{alert.warns_after_minutes} min' if alert.warns_after_minutes else 'at once'} |\n"
        for alert, ids in _alerts().items()
    ]
    return "| Alert | Findings | Warns after |\n| --- | --- | --- |\n" + "".join(rows)


def _finding_table() -> str:
    rows = [
        f"| `{kind.id}` | {kind.bottleneck} | {kind.when}"
        + (f" Reasons: {_listed(list(reasons))}." if (reasons := KINDS[kind.id].reasons) else "")
        + " |\n"
        for kind in FINDINGS.values()
    ]
    return "| Id | Bottleneck | When |\n| --- | --- | --- |\n" + "".join(rows)


def _listed(names: list[str]) -> str:
    return ", ".join(f"`{name}`" for name in names)


if __name__ == "__main__":
    for path, text in files().items():
        path.write_text(text)
