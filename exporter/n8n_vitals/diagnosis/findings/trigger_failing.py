"""Work cannot get into a workflow, or gets in twice."""

from collections.abc import Callable, Iterable, Iterator

from n8n_vitals.diagnosis.findings import alerts
from n8n_vitals.diagnosis.findings.base import CannotJudge, Detection, DiagnosisContext, FindingType
from n8n_vitals.diagnosis.findings.recorded_trigger_faults import recorded_faults

CASES: tuple[Callable[[DiagnosisContext], Iterable[Detection]], ...] = (recorded_faults,)
"""Each gives its detections keys of the form `trigger_failing:REASON:SUBJECT`."""


def detect(context: DiagnosisContext) -> Iterator[Detection]:
    """A case that cannot be judged does not keep the others from being reported."""
    unjudged = []
    for case in CASES:
        try:
            yield from case(context)
        except CannotJudge as reason:
            unjudged.append(reason)
    if unjudged:
        raise unjudged[0]


FINDING = FindingType(
    id="trigger_failing",
    when="Work cannot get into a workflow through one of its [triggers](triggers.md), or gets in twice.",
    detect=detect,
    ok_without="found_later",
    alert=alerts.WORKFLOW_TROUBLE,
)
