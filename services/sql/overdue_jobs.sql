-- No more than $3 are out at once. The smallest go first, so that one fault is narrowed to its end before the next.
UPDATE store.job j
SET published_at = now(), due_at = now() + $2
FROM store.run_program p
JOIN store.run r ON r.key = p.run
WHERE j.id = ANY (ARRAY(
    SELECT id FROM store.job
    WHERE run = ANY ($1) AND worker IS NULL AND published_at IS NULL AND NOT parked AND due_at <= now()
    ORDER BY episodes, id
    LIMIT (
        SELECT greatest(0, $3 - count(*)) FROM store.job
        WHERE run = ANY ($1) AND (worker IS NOT NULL OR published_at IS NOT NULL)
    )
    FOR UPDATE SKIP LOCKED
)) AND (p.run, p.position) = (j.run, j.position)
RETURNING j.id, j.run, r.name AS run_name, p.name AS program, j.first_episode, j.episodes
