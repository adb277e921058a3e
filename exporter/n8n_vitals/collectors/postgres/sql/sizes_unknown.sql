SELECT NULL::bigint AS payload_bytes, NULL::bigint AS stored_bytes
