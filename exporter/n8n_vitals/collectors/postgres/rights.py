"""Every grant that our PostgreSQL role lacks, as SQL that can be pasted in one go."""

from collections.abc import Iterable, Mapping

from psycopg import sql

from n8n_vitals.collectors.tables.base import Relation, identifier
from n8n_vitals.settings import PostgresTarget

# As in deploy/grants.sql. No columns means the whole table.
NEEDED: dict[str, tuple[str, ...]] = {
    "execution_entity": (),
    "execution_data": (),
    "execution_annotations": ("executionId",),
    "workflow_entity": ("id", "name", "active", "activeVersionId", "versionId", "settings", "nodes"),
    "workflow_history": ("versionId", "nodes"),
    "workflow_publish_history": ("workflowId", "createdAt"),
    "workflow_statistics": (),
    "workflow_statistics_delta": (),
    "insights_raw": ("id", "metaId", "type", "value", "timestamp"),
    "insights_metadata": ("metaId", "workflowId"),
    "workflows_tags": ("workflowId", "tagId"),
    "tag_entity": ("id", "name"),
    "shared_workflow": ("workflowId", "projectId", "role"),
    "project": ("id", "name", "type"),
}


def missing_grants(
    target: PostgresTarget,
    role: str,
    relations: Mapping[str, Relation],
    *,
    schema_usable: bool,
    denied_sequence: str | None,
    sees_sessions: bool,
) -> str:
    rights = [] if schema_usable else [f"USAGE ON SCHEMA {identifier(target.schema)}"]
    for table, columns in _needed(target).items():
        if relation := relations.get(table):
            present = [column for column in columns if column in relation.columns]
            if not relation.readable.issuperset(present or relation.columns):
                rights.append(_select(target, table, present))
    if denied_sequence:
        rights.append(f"SELECT ON SEQUENCE {identifier(target.schema, denied_sequence)}")
    return _statements([*rights, *["pg_monitor"] * (not sees_sessions)], role)


def all_grants(target: PostgresTarget) -> str:
    """For a role that cannot connect. Which tables this n8n has is then unknown, so the SQL finds out."""
    role = target.parameters["user"]
    sequence = identifier(target.schema, f"{target.table_prefix}execution_entity_id_seq")
    rights = [_select(target, table, columns) for table, columns in _needed(target).items()]
    listed = ", ".join(_text(right) for right in (*rights, f"SELECT ON SEQUENCE {sequence}"))
    block = (
        f"DECLARE r text; BEGIN FOREACH r IN ARRAY ARRAY[{listed}] LOOP BEGIN "
        f"EXECUTE 'GRANT ' || r || {_text(f' TO {identifier(role)}')}; "
        "EXCEPTION WHEN undefined_table OR undefined_column THEN NULL; END; END LOOP; END"
    )
    first = [
        f"CONNECT ON DATABASE {identifier(target.parameters['dbname'])}",
        f"USAGE ON SCHEMA {identifier(target.schema)}",
    ]
    quoted = _text(block) if "$$" in block else f"$${block}$$"
    return f"{_statements(first, role)} DO {quoted}; {_statements(['pg_monitor'], role)}"


def _needed(target: PostgresTarget) -> dict[str, tuple[str, ...]]:
    return {t: columns for t, columns in NEEDED.items() if target.reads_payloads or t != "execution_data"}


def _select(target: PostgresTarget, table: str, columns: Iterable[str]) -> str:
    listed = ", ".join(map(identifier, columns))
    return f"SELECT {listed and f'({listed}) '}ON {identifier(target.schema, target.table_prefix + table)}"


def _statements(rights: Iterable[str], role: str) -> str:
    return " ".join(f"GRANT {right} TO {identifier(role)};" for right in rights)


def _text(text: str) -> str:
    return sql.Literal(text).as_string()
