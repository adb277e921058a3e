-- An active slot normally trails by a few transactions; only one that is far behind or unused does harm.
SELECT pg_database_size(current_database()) AS database_bytes,
       pg_has_role('pg_monitor', 'USAGE') AS is_monitor,
       current_setting('autovacuum')::bool AS autovacuum,
       (SELECT source = 'command line' FROM pg_settings WHERE name = 'autovacuum') AS autovacuum_on_command_line,
       (SELECT description
        FROM (
            SELECT 'the replication slot ' || slot_name AS description, age(xmin) AS behind
            FROM pg_replication_slots
            WHERE xmin IS NOT NULL AND (NOT active OR age(xmin) > 100000)
            UNION ALL
            SELECT 'a transaction prepared by ' || coalesce(owner::text, 'a dropped role') || ' (see pg_prepared_xacts)',
                   age(transaction)
            FROM pg_prepared_xacts
            WHERE database = current_database() AND prepared < now() - interval '60 seconds'
        ) holders
        ORDER BY behind DESC
        LIMIT 1) AS held_by
