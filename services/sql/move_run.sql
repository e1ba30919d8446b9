UPDATE store.run SET status = $2, error = $3 WHERE key = $1 AND status = ANY ($4) RETURNING pg_notify($5, '')
