"""What follows from the declarations of the findings."""

from alerts import generate
from n8n_vitals.diagnosis.findings import FINDINGS
from tests.runtime.generated import assert_current


def test_alert_rules_and_reference_tables_are_current():
    for path, text in generate.files().items():
        assert_current(path, text)


def test_a_finding_explains_only_findings_that_exist():
    assert set().union(*(kind.explains for kind in FINDINGS.values())) <= FINDINGS.keys()
