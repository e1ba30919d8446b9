-- Replaces each job that keeps losing its worker by up to $3 pieces. A piece is split again at its first death, and
-- one of a single episode is a suspect from the start.
WITH whole AS (
    DELETE FROM store.job
    WHERE id IN (
        SELECT id FROM store.job
        WHERE run = ANY ($1) AND worker IS NULL AND NOT parked AND episodes > 1 AND deaths >= $2
        FOR UPDATE SKIP LOCKED
    )
    RETURNING *, (episodes + $3 - 1) / $3 AS most
)
INSERT INTO store.job (run, position, first_episode, episodes, deaths, due_at, agent_episodes)
SELECT run, position, first_episode + skipped, size, $2 - (size > 1)::integer, now(),
       agent_episodes[skipped + 1:skipped + size]
FROM whole, generate_series(0, episodes - 1, most) AS skipped, least(most, episodes - skipped) AS size
