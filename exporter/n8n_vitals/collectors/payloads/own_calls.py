"""The marks that a call from one n8n workflow to another's webhook leaves at both ends, whatever its URL."""

from itertools import islice

from n8n_vitals.collectors.payloads.flatted import Value
from n8n_vitals.collectors.payloads.runs import Run

MAX_ANSWERS = 100
_DEFAULT_ANSWER = "Workflow was started"
_ACCEPTED_TYPES = (
    "application/json,text/*;q=0.99",
    "application/json,text/html,application/xhtml+xml,application/xml,text/*;q=0.9,",
)
"""How the HTTP Request node's own Accept header begins. Its User-Agent differs by version and setting."""


def is_called_by_n8n(trigger_task: Value) -> bool:
    headers = trigger_task["data"]["main"][0][0]["json"]["headers"]
    return headers["accept"].text.startswith(_ACCEPTED_TYPES)


def started_runs(runs: list[Run]) -> int:
    """How many calls of an HTTP Request node got the answer with which n8n takes a webhook call in."""
    items = (item for run in runs for item in run.task["data"]["main"][0].elements(MAX_ANSWERS))
    return sum(_is_taken_in(item["json"]) for item in islice(items, MAX_ANSWERS))


def _is_taken_in(answer: Value) -> bool:
    return _DEFAULT_ANSWER in (answer["message"].text, answer["body"]["message"].text)
