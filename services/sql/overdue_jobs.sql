-- A job that is being committed is locked, and is left alone.
UPDATE store.job j
SET worker = NULL, due_at = now() + $2
FROM store.run_program p
WHERE j.id IN (SELECT id FROM store.job WHERE run = $1 AND due_at <= now() FOR UPDATE SKIP LOCKED)
  AND (p.run, p.position) = (j.run, j.position)
RETURNING j.id, p.name AS program, j.first_episode, j.episodes
