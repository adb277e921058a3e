"""Whatever can destroy something comes after a command that shows what it would touch.

A command counts as destructive unless it is listed here as harmless, so a new kind fails until it is classed.
"""

import ast
import re
import textwrap
from pathlib import Path

import pytest

from lab.install import ROOT
from n8n_vitals.diagnosis import findings
from tests.diagnosis.offered import findings_with_commands

RUNBOOKS = sorted((ROOT / "dashboard/n8n_vitals_dashboard/runbooks").glob("*.md"))

WRITES = re.compile(
    r"\b(DELETE|UPDATE|INSERT|TRUNCATE|DROP|ALTER|REVOKE|REINDEX|CLUSTER|VACUUM FULL|ROLLBACK PREPARED)\s"
    r"|\bpg_(terminate|cancel|drop|stat_reset)\w*\("
)
READS = re.compile(
    r"(SELECT|WITH)\s|sqlite3 -readonly "
    r"|redis-cli( -[hpsn] \S+)* (INFO|PING|LLEN|LRANGE|PTTL|EXISTS|ZCOUNT|PUBSUB|CLIENT LIST)\b"
    r"|docker (inspect|logs|stats|compose (ps|logs))\b|kubectl (get|describe|logs|top) "
    r"|(printenv|grep|echo|ls|fuser -v|top|iostat|pg_isready|node -p|n8n --version)( |$)"
    r"|curl -[is] (?!.*(-X|-d))|wget -S -T 10 -O /dev/null |psql [^']*('SHOW \w+'( -c )?)+$"
)
HARMLESS_CHANGES = re.compile(
    r"ALTER TABLE [^;]+ SET \((\s*(toast\.)?autovacuum_\w+ = [\w.]+,?)+\s*\)$"
    r"|VACUUM \(ANALYZE, TRUNCATE false\) |default_pool_size = \d+$"
    r"|(QUEUE_BULL_\w+|DB_POSTGRESDB_POOL_SIZE|DB_SQLITE_VACUUM_ON_STARTUP|N8N_DATA_TABLES_MAX_SIZE_BYTES)="
)
PREVIEWS = {
    # What a destructive step looks like, and what the last command that only reads must then contain.
    r"(?s)pg_terminate_backend\(pid\) FROM pg_stat_activity.*?(WHERE .*)": r"\1;",
    r"(?s)DELETE FROM \S+ WHERE (\S+) IN \(\s*SELECT \1 FROM (.*?)\s*LIMIT 1000": r"\2;",
    r"^VACUUM FULL (\S+data_table_user_\S+)$": r"FROM \1;",
    r"ALTER ROLE ": "FROM pg_stat_activity WHERE usename = ",
    r"ALTER SYSTEM SET (\w+)": r"FROM pg_settings WHERE name = '\1'",
    r"^EXECUTIONS_DATA_MAX_AGE=(\d+)": r"\1 hours",
    r"^EXECUTIONS_DATA_PRUNE(=true|_MAX_COUNT=0)$": "AS to_delete",
    r"CONFIG SET (maxmemory)": r"\1",
    r"(?s)EVAL .*? (\S+:paused)": r"LLEN \1",
    r"--scale (\S+)=|kubectl scale deployment (\S+)": r"\1\2",
}


def steps(command):
    """Its statements, or its shell commands, with those that a comment offers as an alternative."""
    if re.match(r"[A-Z]+\s", command):
        return [step.strip() for step in command.split(";") if step.strip()]
    words = re.findall(r"""(?:'[^']*'|"[^"]*"|[^'"\n|&;#])+""", command.replace("# or:", "\n"))
    comments = re.findall(r"#(?! or:)([^\n;]*);?([^\n]*)", command)
    return [word.strip() for word in words if word.strip() and not any(word in parts for parts in comments)]


def only_reads(step):
    return bool(READS.match(step)) and not WRITES.search(re.sub(r"LIKE '[^']*'", "", step))


def without_preview(commands):
    unprepared, shown = [], ""
    for command in commands:
        if all(map(only_reads, steps(command))):
            shown = " ".join(command.split())
            continue
        for step in steps(command):
            if only_reads(step) or HARMLESS_CHANGES.match(step):
                continue
            found = ((re.search(kind, " ".join(step.split())), preview) for kind, preview in PREVIEWS.items())
            needed = [match.expand(preview) for match, preview in found if match]
            if not needed or not all(text in shown for text in needed):
                unprepared.append(step)
    return unprepared


def blocks_of(runbook):
    blocks = re.findall(r"^ *```(\w*)\n(.*?)^ *```$", runbook.read_text(), re.MULTILINE | re.DOTALL)
    return [textwrap.dedent(text) for language, text in blocks if language != "text"]


@pytest.mark.parametrize("runbook", RUNBOOKS, ids=lambda path: path.stem)
def test_a_runbook_shows_what_it_would_touch(runbook):
    assert without_preview(blocks_of(runbook)) == []


def test_a_finding_shows_what_it_would_touch():
    offered = findings_with_commands()
    assert [(f.id, step) for f in offered for step in without_preview(f.commands)] == []


def test_every_command_in_the_findings_is_checked_above_or_only_reads():
    """A new command, or a new branch that offers one, needs a case in offered.py."""
    changes = re.compile(
        rf"^\s*({WRITES.pattern})|pg_(terminate|cancel|drop)|^(EVAL|CONFIG|DEL|FLUSH\w+|ACL|KILL)$"
        r"|^EXECUTIONS_DATA_\w+=|^(rm|mv|kill|docker|kubectl|systemctl)( [-a-z/]\S*)* ?$|^n8n (start|worker)$"
    )
    offered = "\n".join(command for finding in findings_with_commands() for command in finding.commands)
    covered, unchecked = {finding.id for finding in findings_with_commands()}, []
    for path in Path(findings.__file__).parent.glob("*.py"):
        nodes = list(ast.walk(ast.parse(path.read_text())))
        texts = [n.value for n in nodes if isinstance(n, ast.Constant) and isinstance(n.value, str)]
        unchecked += [(path.stem, text) for text in texts if changes.search(text) and text not in offered]
        if any(isinstance(n, ast.keyword) and n.arg == "commands" for n in nodes):
            unchecked += [path.stem] * (path.stem not in covered)
    assert set(unchecked) == {
        # Each of these offers one query, or one setting that removes nothing.
        *("enqueue_failing", "executions_lost", "pool_exhausted", "pooler_saturated", "sqlite_bloated"),
        "growing_tables",  # Its commands are offered as those of storage_growing.
    }


@pytest.mark.parametrize(
    "commands",
    [
        ["DELETE FROM execution_entity;"],
        ["SELECT 1;", "TRUNCATE execution_data;"],
        ["SELECT 1; DROP TABLE t;"],
        ["WITH gone AS (DELETE FROM t RETURNING id) SELECT count(*) FROM gone;"],
        ["SELECT pg_terminate_backend(7);"],
        [
            "SELECT pid FROM pg_stat_activity WHERE usename = 'a' AND state = 'idle';",
            "SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE usename = 'b';",
        ],
        [
            "SELECT pid FROM pg_stat_activity WHERE usename = 'a' AND state = 'idle';",
            "SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE usename = 'a';",
        ],
        ["SELECT count(*) FROM execution_data;", "VACUUM FULL execution_data;"],
        ["redis-cli INFO", "redis-cli FLUSHDB"],
        ["ls ~/.n8n && rm ~/.n8n/database.sqlite-wal"],
        ["docker compose ps\n# or: kubectl delete pod n8n"],
        ["EXECUTIONS_DATA_MAX_AGE=24"],
        ["n8n start"],
    ],
)
def test_these_checks_refuse_a_command_with_no_preview_or_the_wrong_one(commands):
    assert without_preview(commands)
