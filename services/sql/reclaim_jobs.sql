-- Takes jobs back from workers whose hold has run out. A suspect's death counts only if it had its worker to
-- itself, which its `attempt` shows. A job that is being committed is locked, and is left alone.
UPDATE store.job j
SET worker = NULL, published_at = NULL, deaths = dead.deaths, parked = j.episodes = 1 AND dead.deaths >= $3,
    error = concat_ws(': ', j.attempt, coalesce(j.error, 'every worker that tried it died'))
FROM (
    SELECT id, deaths + (episodes > 1 OR deaths < $2 OR attempt IS NOT NULL)::integer AS deaths
    FROM store.job
    WHERE run = ANY ($1) AND worker IS NOT NULL AND due_at <= now()
    FOR UPDATE SKIP LOCKED
) AS dead
WHERE j.id = dead.id
RETURNING j.id, (SELECT name FROM store.run WHERE key = j.run), j.error, j.parked
