UPDATE store.run
SET episodes_done = episodes_done + $2, steps_done = steps_done + $3, failures = failures + $4,
    status = CASE WHEN episodes_done + $2 = episodes THEN 'finished' ELSE status END,
    finished_at = CASE WHEN episodes_done + $2 = episodes THEN clock_timestamp() END
WHERE key = $1
RETURNING pg_notify($5, '')
