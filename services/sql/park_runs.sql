-- A run is parked when it has nothing left but parked jobs, or has $2 of them.
UPDATE store.run r
SET status = 'parked', error = jobs.reason
FROM store.lease l, (
    SELECT run, count(*) FILTER (WHERE parked) AS parked, bool_and(parked) AS all_parked,
           min(p.name || ': ' || j.error) FILTER (WHERE parked) AS reason
    FROM store.job j
    JOIN store.run_program p USING (run, position)
    WHERE run = ANY ($1)
    GROUP BY run
) AS jobs
WHERE r.key = jobs.run AND l.run = jobs.run AND r.status = 'running'
  AND (jobs.parked >= $2 OR jobs.all_parked AND l.next_position >= r.programs)
RETURNING pg_notify($3, '')
