-- What this coordinator has published may go with it, so its successor publishes that again at once.
WITH released AS (
    UPDATE store.lease SET coordinator = NULL, expires_at = now() WHERE coordinator = $1 RETURNING run
)
UPDATE store.job SET due_at = now() WHERE run IN (SELECT run FROM released) AND worker IS NULL
