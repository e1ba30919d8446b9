-- An error of the machine is never a result. The job is tried again, later each time, and in the end parked.
UPDATE store.job
SET worker = NULL, published_at = NULL, errors = errors + 1, error = $3, parked = errors + 1 >= $4,
    due_at = now() + errors * errors * interval '1 second'
WHERE id = $1 AND worker = $2
