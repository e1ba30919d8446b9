-- It changes no row once the run has been stopped, and the job is then rolled back.
UPDATE store.run
SET episodes_done = episodes_done + $2, steps_done = steps_done + $3, failures = failures + $4,
    states_measured = states_measured + $7,
    core_seconds = core_seconds + $6, job_seconds = coalesce(0.75 * job_seconds + 0.25 * $6, $6),
    episode_seconds = coalesce(0.75 * episode_seconds + 0.25 * $6 / $2, $6 / $2),
    status = CASE WHEN episodes_done + $2 = episodes THEN 'finished' ELSE status END,
    finished_at = CASE WHEN episodes_done + $2 = episodes THEN clock_timestamp() END
WHERE key = $1 AND status = 'running'
RETURNING pg_notify($5, '')
