import re
from pathlib import Path

from n8n_vitals.diagnosis.rules import RULES
from n8n_vitals.diagnosis.verdict import CAUSES, CONSEQUENCES
from n8n_vitals.model.report import FINDING_TITLES

PAGE = Path(__file__).parents[2] / "docs" / "diagnosis.md"


def test_every_finding_has_a_rule_and_a_row_in_the_docs():
    table = PAGE.read_text().partition("## Findings")[2].partition("## Baselines")[0]
    assert re.findall(r"^\| `(\w+)`", table, re.MULTILINE) == list(RULES) == list(FINDING_TITLES)


def test_causes_and_consequences_name_only_findings_that_exist():
    assert set(CAUSES).union(CONSEQUENCES, *CONSEQUENCES.values()) <= FINDING_TITLES.keys()
