"""The outlook of data that the pruning of executions does not remove, and what to do about each table."""

from dataclasses import dataclass

from n8n_vitals.model.deployment import Figure
from n8n_vitals.model.readings.storage import DATA_TABLES

CAP_SETTING = "N8N_DATA_TABLES_MAX_SIZE_BYTES"


@dataclass(frozen=True, slots=True)
class TableGrowth:
    name: str
    bytes_per_day: float
    measured: bool
    """From sizes hours apart; otherwise estimated from the age of its rows."""


@dataclass(frozen=True, slots=True)
class DataTableRoom:
    size_bytes: int
    cap: Figure | None = None
    """None once n8n has accepted a write above every cap that we know of."""
    bytes_per_day: float | None = None
    seconds_until_full: float | None = None


@dataclass(frozen=True, slots=True)
class TableAdvice:
    holds: str
    steps: tuple[str, ...]
    avoid: str = "Do not empty the table by hand before you know what still needs its rows."


_MAIN_CLEANS = TableAdvice(
    "work that main clears away as it goes",
    ("Search main's log for errors that name this table, and restart main if it has stopped clearing it.",),
    "Do not empty the table: some of its rows are work that is still to be done.",
)
_CHATS = TableAdvice(
    "the conversations of n8n's chat and agents", ("Delete conversations that are no longer needed, in n8n.",)
)
_ADVICE = {
    "insights_raw": TableAdvice(
        "a few rows for each execution, which main should fold into Insights every hour",
        (
            'Search main\'s log for "compaction", and fix the error that it shows.',
            "If there is none, compaction is too slow: raise N8N_INSIGHTS_COMPACTION_BATCH_SIZE (500 by "
            "default) on main. If nobody uses Insights, add insights to N8N_DISABLED_MODULES everywhere.",
        ),
        "Do not drop the table: n8n expects it to be there.",
    ),
    "insights_by_period": TableAdvice(
        "the figures of Insights, for each workflow and hour",
        ("If older figures may go for good, lower N8N_INSIGHTS_MAX_AGE_DAYS on main.",),
    ),
    "workflow_history": TableAdvice(
        "a copy of a workflow for each time that it was saved",
        (
            "Find the workflows with the most versions, and stop any script that saves them unchanged.",
            "If old versions may go for good, set N8N_WORKFLOW_HISTORY_PRUNE_TIME (hours) on main.",
        ),
        "Do not delete its rows by hand: the published version of each workflow is among them.",
    ),
    "binary_data": TableAdvice(
        "files that belong to no stored execution, such as uploads to a webhook, which n8n never removes",
        (
            "Delete the orphaned files that are older than every stored execution, and do so regularly.",
            "To stop their growth, let callers send a link to the file, and download it in the workflow.",
        ),
        "Do not delete every row whose sourceId is temp: a waiting execution still needs its files.",
    ),
    "execution_metadata": TableAdvice(
        "the custom data of executions, which is deleted with them",
        ("Save less with Execution Data nodes and $execution.customData, or keep fewer executions.",),
    ),
    "processed_data": TableAdvice(
        "the values that Remove Duplicates nodes have seen",
        ("Lower the History Size of those nodes.",),
        "Do not empty the table: those workflows would handle old items again.",
    ),
    "n8n_chat_histories": TableAdvice(
        "the conversations of Postgres Chat Memory nodes, which n8n never removes",
        ("Delete finished conversations with a Chat Memory Manager node, or keep them in another database.",),
    ),
    "test_case_execution": TableAdvice(
        "the results of evaluations", ("Delete evaluation runs that are no longer needed, in n8n.",)
    ),
    DATA_TABLES: TableAdvice(
        "the rows of all data tables",
        (f"Delete old rows with a Data table node, and keep {CAP_SETTING} below what the disk can hold.",),
    ),
    **dict.fromkeys(("chat_hub_messages", "agents_messages", "instance_ai_messages"), _CHATS),
    **dict.fromkeys(
        ("workflow_statistics_delta", "workflow_publication_outbox", "scheduled_task"), _MAIN_CLEANS
    ),
}
_ANY_OTHER = TableAdvice(
    "rows that n8n-vitals knows no clean-up for",
    ("Find out what writes to it: a feature of n8n, a workflow, or another program. Then limit it there.",),
)
KNOWN_TABLES = tuple(_ADVICE)


def advice_for(table: str) -> TableAdvice:
    return _ADVICE.get(table, _ANY_OTHER)
