-- Those that are running come first, and then the newest. With a name, only that run.
SELECT key, name, v.status, r.error, r.policy, r.config ->> 'reward' AS reward, r.programs, r.episodes, r.episodes_done,
       r.steps_done, r.failures, to_char(r.created_at AT TIME ZONE 'UTC', 'YYYY-MM-DD HH24:MI') AS created_at,
       date_part('epoch', coalesce(r.finished_at, CASE r.status WHEN 'running' THEN now() ELSE paced_at END) - r.created_at)
           AS seconds,
       toolchain, steps_per_second, seconds_left, workers, cores, reused
FROM (
    SELECT * FROM store.run WHERE name = $1 OR $1 IS NULL
    ORDER BY status = 'running' AND NOT for_agents DESC, key DESC LIMIT $2 OFFSET $3
) AS r
JOIN runs v USING (name)
JOIN progress ON run = name
ORDER BY v.status = 'running' DESC, key DESC
