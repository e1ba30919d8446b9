-- Numbers the results and wakes their client. It returns no row once the run has been stopped.
WITH run AS (
    UPDATE store.run
    SET episodes = episodes + $3, episodes_done = episodes_done + $4, steps_done = steps_done + $5, failures = failures + $6,
        core_seconds = core_seconds + $7, answered_at = now(),
        episode_seconds = coalesce(0.75 * episode_seconds + 0.25 * $8, $8, episode_seconds)
    WHERE key = $1 AND status = 'running'
    RETURNING key
), numbered AS (
    UPDATE store.client SET cursor = cursor + cardinality($9::store.agent_result[])
    FROM run
    WHERE id = $2
    RETURNING cursor - cardinality($9) AS before
), results AS (
    INSERT INTO store.agent_result
    SELECT before + cursor, episode, cost, fall, state, client, run, position, step, action, changed, done, failure, detail
    FROM numbered, unnest($9)
)
SELECT pg_notify('phasemill_client_' || $2, (before + cardinality($9))::text) FROM numbered
