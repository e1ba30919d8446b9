-- Takes the runs that no live coordinator has, and keeps those that this one has. While another serves all runs,
-- this one stands by, so that one place decides how the workers are shared.
WITH renewed AS (
    UPDATE store.lease l
    SET coordinator = $1, expires_at = now() + $2
    FROM store.run r
    WHERE r.key = l.run AND r.status = 'running' AND r.toolchain = $3 AND r.key = coalesce($4, r.key)
      AND CASE WHEN l.coordinator = $1 THEN l.expires_at < now() + $2 * 0.9
               ELSE l.expires_at <= now() AND ($4 IS NOT NULL OR NOT EXISTS (
                   SELECT FROM store.lease other
                   JOIN store.process p ON p.id = other.coordinator
                   WHERE p.id <> $1 AND p.toolchain = $3 AND least(p.alive_until, other.expires_at) > now()
               )) END
    RETURNING l.run
)
SELECT l.run, l.next_position, l.next_episode, r.programs, r.ir_count, r.core_seconds,
       r.job_seconds, (SELECT count(*) FROM store.job WHERE run = l.run AND NOT parked) AS in_flight
FROM store.lease l
JOIN store.run r ON r.key = l.run
WHERE r.status = 'running' AND r.toolchain = $3 AND (l.coordinator = $1 OR l.run IN (SELECT run FROM renewed))
ORDER BY l.run
