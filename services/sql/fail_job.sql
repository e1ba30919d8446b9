-- An error of the machine is never a result. The job is tried again, later each time, and in the end its
-- run is parked with the reason.
WITH failed AS (
    UPDATE store.job SET worker = NULL, errors = errors + 1, due_at = now() + errors * errors * interval '1 second'
    WHERE id = $1 AND worker = $2
    RETURNING run, errors
)
UPDATE store.run SET status = 'parked', error = $3
FROM failed
WHERE key = failed.run AND status = 'running' AND failed.errors >= $4
