-- Takes the runs that no live coordinator has, and keeps those that this one has.
UPDATE store.lease l
SET coordinator = $1, expires_at = now() + $2
FROM store.run r
WHERE r.key = l.run AND r.status = 'running' AND r.toolchain = $3 AND r.key = coalesce($4, r.key)
  AND (l.coordinator = $1 OR l.expires_at <= now())
RETURNING l.run, l.next_position, l.next_episode, r.programs, r.ir_count,
          (SELECT count(*) FROM store.job WHERE run = l.run) AS in_flight
