#!/bin/sh
# Takes the variables and first-start scripts of PostgreSQL's image. Until those have run, TCP stays closed.
set -eu
user=${POSTGRES_USER:-postgres}
database=${POSTGRES_DB:-$user}
if [ ! -s "$PGDATA/PG_VERSION" ]; then
    printf '%s\n' "$POSTGRES_PASSWORD" > /tmp/password
    initdb --username="$user" --pwfile=/tmp/password --no-locale --encoding=UTF8 --no-sync
    echo 'host all all all scram-sha-256' >> "$PGDATA/pg_hba.conf"
    pg_ctl start --wait --options="-c listen_addresses=''"
    [ "$database" = postgres ] || createdb --username="$user" "$database"
    for script in /docker-entrypoint-initdb.d/*.sql; do
        [ ! -e "$script" ] || psql --username="$user" --set=ON_ERROR_STOP=1 --file="$script" "$database"
    done
    pg_ctl stop --wait
fi
exec "$@" -c listen_addresses='*'
