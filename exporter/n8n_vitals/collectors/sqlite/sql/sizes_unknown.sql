SELECT NULL AS payload_bytes, NULL AS stored_bytes
