UPDATE store.run
SET (programs, ir_count) = (
        SELECT count(*), coalesce(sum(c.ir_count), 0)
        FROM store.run_program p JOIN store.content c ON c.id = p.content WHERE p.run = $1),
    (episodes, episodes_done, steps_done, failures) = (
        SELECT count(*), count(*), coalesce(sum(cardinality(actions)), 0), count(failure)
        FROM store.episode WHERE run = $1)
WHERE key = $1
RETURNING store.find_best_episodes(key)
