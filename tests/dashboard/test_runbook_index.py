from dataclasses import replace

import pytest

from n8n_vitals.diagnosis.findings import FINDINGS
from n8n_vitals.diagnosis.findings.base import NotApplicable
from n8n_vitals.model.deployment import Deployment
from n8n_vitals_dashboard.pages.runbooks import not_applicable
from tests.diagnosis.watch import Watch, storage


@pytest.mark.parametrize(
    ("mode", "database_type"), [("queue", "postgres"), ("regular", "postgres"), ("regular", "sqlite")]
)
def test_the_index_marks_the_findings_that_diagnosis_skips(monkeypatch, mode, database_type):
    skipped = set()

    def watched(kind):
        def detect(context):
            try:
                return list(kind.detect(context))
            except NotApplicable:
                skipped.add(kind.id)
                raise

        return replace(kind, detect=detect)

    for id, kind in list(FINDINGS.items()):
        monkeypatch.setitem(FINDINGS, id, watched(kind))
    Watch(mode=mode, database_type=database_type).see(storage())
    marked = not_applicable(Deployment(mode=mode, database_type=database_type)).keys()
    # That check asks for executions, which this sample lacks, before it asks for queue mode.
    assert skipped ^ marked <= {"priority_starvation"}
