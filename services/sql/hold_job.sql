-- A worker that was taken for dead gets its job back, unless another has claimed it. Whichever ends first stores it.
UPDATE store.job j
SET worker = coalesce(j.worker, $2), due_at = CASE WHEN j.worker <> $2 THEN j.due_at ELSE now() + $3 END
FROM store.run r
WHERE j.id = $1 AND NOT j.parked AND r.key = j.run AND r.status = 'running'
