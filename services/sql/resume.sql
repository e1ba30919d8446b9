WITH resumed AS (
    UPDATE store.run SET status = 'running', error = NULL WHERE key = $1 AND status = 'parked' RETURNING key
)
UPDATE store.job SET errors = 0, due_at = now() WHERE run IN (SELECT key FROM resumed) AND worker IS NULL
