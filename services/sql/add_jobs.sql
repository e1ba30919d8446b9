-- Adds nothing unless the lease still stands where this coordinator last saw it.
WITH moved AS (
    UPDATE store.lease SET next_position = $5, next_episode = $6
    WHERE run = $1 AND coordinator = $2 AND next_position = $3 AND next_episode = $4
    RETURNING run
), added AS (
    INSERT INTO store.job (run, position, first_episode, episodes, published_at, due_at)
    SELECT run, position, first_episode, episodes, now(), now() + $10
    FROM moved, unnest($7::integer[], $8::integer[], $9::integer[]) AS slice (position, first_episode, episodes)
    RETURNING *
)
SELECT j.id, j.run, r.name AS run_name, p.name AS program, j.first_episode, j.episodes
FROM added j
JOIN store.run_program p USING (run, position)
JOIN store.run r ON r.key = j.run
ORDER BY j.position, j.first_episode
