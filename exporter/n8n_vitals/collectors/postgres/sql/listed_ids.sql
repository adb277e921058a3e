unnest({ids}::bigint[])
