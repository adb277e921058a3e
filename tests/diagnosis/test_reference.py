"""What follows from the declarations of the findings."""

from alerts import generate
from n8n_vitals.diagnosis.findings import TIERS
from n8n_vitals.model.catalogue import FINDING_TITLES
from tests.runtime.generated import assert_current


def test_alert_rules_and_reference_tables_are_current():
    for path, text in generate.files().items():
        assert_current(path, text)


def test_every_finding_stands_in_exactly_one_tier():
    assert sorted(kind.id for kinds in TIERS.values() for kind in kinds) == sorted(FINDING_TITLES)
