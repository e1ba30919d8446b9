-- A run is parked when it has nothing left but parked jobs, or has $2 of them. Agents would wait for ever, so
-- for their runs one is enough.
UPDATE store.run r
SET status = 'parked', error = jobs.reason
FROM (
    SELECT run, count(*) FILTER (WHERE parked) AS parked, bool_and(parked) AS all_parked,
           min(p.name || ': ' || j.error) FILTER (WHERE parked) AS reason
    FROM store.job j
    JOIN store.run_program p USING (run, position)
    WHERE run = ANY ($1)
    GROUP BY run
) AS jobs
LEFT JOIN store.lease l USING (run)
WHERE r.key = jobs.run AND r.status = 'running'
  AND (jobs.parked >= CASE WHEN r.for_agents THEN 1 ELSE $2 END OR jobs.all_parked AND l.next_position >= r.programs)
RETURNING pg_notify($3, '')
