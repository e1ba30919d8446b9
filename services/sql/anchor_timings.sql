-- The first measurement of the start state, and of each machine code, stands for every worker.
-- The lock on the job keeps rows from being added behind the back of a delete.
WITH added AS (
    INSERT INTO store.timing
    SELECT * FROM unnest($4::store.timing[]) WHERE EXISTS (SELECT FROM store.job WHERE id = $5 FOR KEY SHARE)
    ORDER BY code ON CONFLICT DO NOTHING
    RETURNING code
)
UPDATE store.run_program SET start_nanoseconds = coalesce(start_nanoseconds, $3)
WHERE run = $1 AND position = $2 AND (SELECT count(*) >= 0 FROM added)
RETURNING start_nanoseconds
