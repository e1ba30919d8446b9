-- A claim that a crash of Postgres loses is made again by its hold, so it does not wait for the disk.
-- The config is left out for the run $6, unless that was made at another time than $7, as after a restore from backup.
UPDATE store.job j
SET worker = $2, due_at = now() + $3, attempt = NULL, error = NULL
FROM store.run r, store.run_program p
WHERE j.id = $1 AND j.worker IS NULL AND NOT j.parked
  AND r.key = j.run AND r.status = 'running' AND r.toolchain = $4 AND (p.run, p.position) = (j.run, j.position)
RETURNING j.id, j.run, r.name AS run_name, j.position, p.name AS program, p.content, p.start_state, j.first_episode,
          j.episodes, date_part('epoch', r.created_at) AS created,
          CASE WHEN (r.key, date_part('epoch', r.created_at)) IS DISTINCT FROM ($6, $7) THEN r.config END AS config,
          j.episodes = 1 AND j.deaths >= $5 AS suspect, p.start_cost, store.asked(j.agent_episodes) AS requests,
          set_config('synchronous_commit', 'off', true)
