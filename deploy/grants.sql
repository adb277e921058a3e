-- A read-only role for n8n-vitals. Run it as an administrator, in n8n's database, after n8n's first start:
--
--   psql -d n8n -v password='choose one' -f grants.sql
--
-- Optional: -v role=n8n_vitals -v schema=public -v prefix= (DB_TABLE_PREFIX) -v payloads=true
-- Run it again after an upgrade from n8n 1.x to 2.x, which adds a table. Without a password it keeps the old one.

\set ON_ERROR_STOP on
\if :{?role} \else \set role n8n_vitals \endif
\if :{?schema} \else \set schema public \endif
\if :{?prefix} \else \set prefix '' \endif
\if :{?payloads} \else \set payloads true \endif

BEGIN;

-- Fails here, with nothing changed, if the database, schema or prefix is wrong.
SELECT format('SELECT FROM %I.%I LIMIT 0', :'schema', :'prefix' || 'execution_entity') \gexec

-- What follows would make n8n's own role read-only, and limit it to 6 connections.
SELECT $$DO 'BEGIN RAISE ''This role can write to the tables of n8n. Choose another with -v role=''; END'$$
FROM pg_roles
WHERE rolname = :'role'
  AND has_table_privilege(oid, format('%I.%I', :'schema', :'prefix' || 'execution_entity'), 'INSERT') \gexec

SELECT format('CREATE ROLE %I LOGIN', :'role') WHERE NOT EXISTS (SELECT FROM pg_roles WHERE rolname = :'role') \gexec
\if :{?password}
ALTER ROLE :"role" PASSWORD :'password';
\endif
ALTER ROLE :"role" SET default_transaction_read_only = on;

-- Each n8n-vitals process holds two. The keepalive frees those that a network outage leaves behind.
ALTER ROLE :"role" CONNECTION LIMIT 6;
ALTER ROLE :"role" SET tcp_keepalives_idle = 60;

GRANT CONNECT ON DATABASE :"DBNAME" TO :"role";
GRANT USAGE ON SCHEMA :"schema" TO :"role";

-- Tables and columns that this release of n8n lacks are passed over. No columns means the whole table.
SELECT format('GRANT SELECT %s ON %s TO %I', (
           SELECT '(' || string_agg(quote_ident(attname), ', ') || ')'
           FROM pg_attribute
           WHERE attrelid = relation AND attname = ANY (columns)
       ), relation, :'role')
FROM (VALUES
    ('execution_entity', NULL),
    ('execution_data', NULL),
    ('execution_annotations', ARRAY['executionId']),
    ('workflow_entity', ARRAY['id', 'name', 'active', 'activeVersionId', 'versionId', 'settings', 'nodes', 'isArchived']),
    ('workflow_history', ARRAY['versionId', 'nodes']),
    ('workflow_publish_history', ARRAY['workflowId', 'createdAt', 'event', 'userId']),
    ('workflow_publication_trigger_status', NULL),
    ('workflow_publication_outbox', ARRAY['id', 'workflowId', 'publishedVersionId', 'status', 'createdAt', 'updatedAt']),
    ('webhook_entity', ARRAY['workflowId', 'node', 'method']),
    ('poller_state', ARRAY['workflowId', 'nodeId', 'consecutiveErrors', 'backoffUntil']),
    ('workflow_statistics', NULL),
    ('workflow_statistics_delta', NULL),
    ('workflows_tags', ARRAY['workflowId', 'tagId']),
    ('tag_entity', ARRAY['id', 'name']),
    ('shared_workflow', ARRAY['workflowId', 'projectId', 'role']),
    ('project', ARRAY['id', 'name', 'type'])
) wanted (name, columns),
to_regclass(format('%I.%I', :'schema', :'prefix' || name)) relation
WHERE relation IS NOT NULL AND (name <> 'execution_data' OR :'payloads'::bool) \gexec

SELECT format('REVOKE SELECT ON %I.%I FROM %I', :'schema', :'prefix' || 'execution_data', :'role')
WHERE NOT :'payloads'::bool \gexec

-- Counts executions whose rows are gone before they can be seen. SELECT cannot advance it.
SELECT format('GRANT SELECT ON SEQUENCE %s TO %I', sequence, :'role')
FROM pg_get_serial_sequence(format('%I.%I', :'schema', :'prefix' || 'execution_entity'), 'id') sequence
WHERE sequence IS NOT NULL \gexec

COMMIT;

-- The state and address of other roles' sessions. Where a managed service refuses this, the rest stays in place.
GRANT pg_monitor TO :"role";
