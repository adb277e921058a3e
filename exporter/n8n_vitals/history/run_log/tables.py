"""The run log's tables. Each caps itself, so together they stay under about 25 MB."""

_TABLES = """
CREATE TABLE IF NOT EXISTS failure_causes (
    id INTEGER PRIMARY KEY, workflow_id TEXT NOT NULL, node TEXT, outcome TEXT NOT NULL,
    is_read INTEGER NOT NULL, first_at REAL NOT NULL, data BLOB NOT NULL
);
CREATE TABLE IF NOT EXISTS failures (
    cause INTEGER NOT NULL, at REAL NOT NULL, execution_id INTEGER NOT NULL,
    first_at REAL NOT NULL, count INTEGER NOT NULL, PRIMARY KEY (cause, at, execution_id)
) WITHOUT ROWID;
CREATE TABLE IF NOT EXISTS kept_runs (
    execution_id INTEGER PRIMARY KEY, workflow_id TEXT NOT NULL, at REAL NOT NULL,
    seconds REAL, failed INTEGER NOT NULL, data BLOB NOT NULL
);
CREATE TABLE IF NOT EXISTS past_totals (
    id INTEGER PRIMARY KEY AUTOINCREMENT, origin REAL NOT NULL, since REAL NOT NULL, until REAL NOT NULL,
    runs BLOB NOT NULL, sums BLOB NOT NULL
);
"""

_INDEXES = """
CREATE INDEX IF NOT EXISTS failure_causes_by_workflow ON failure_causes (workflow_id, node);
CREATE INDEX IF NOT EXISTS failures_by_execution ON failures (execution_id) WHERE execution_id > 0;
CREATE INDEX IF NOT EXISTS kept_runs_by_workflow ON kept_runs (workflow_id, at, seconds, failed);
"""

TABLES = _TABLES + _INDEXES
EMPTY_TABLES = _TABLES.replace("CREATE TABLE", "CREATE TEMP TABLE")
"""Stand in for them when the file of an earlier release is only read."""
