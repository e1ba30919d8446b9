-- Begins the second round of `tune` if the first has just ended. The caller holds the lock on the run's row, so
-- every other winner is there. The most useful sequences are those whose gains multiply to the most.
WITH reopened AS (
    UPDATE store.lease l SET next_position = 0, next_episode = 0
    FROM store.run r
    WHERE l.run = $1 AND r.key = $1 AND r.episodes_done = r.programs AND r.episodes > r.programs
    RETURNING l.run
)
INSERT INTO store.shared
SELECT $1, row_number() OVER (ORDER BY worth DESC, actions), position, actions
FROM (
    SELECT w.actions, min(position) AS position, sum(round(ln(w.baseline_cost::numeric / w.best_cost), 9)) AS worth
    FROM store.winner w
    JOIN store.run_program p USING (run, position)
    WHERE run = $1 AND EXISTS (TABLE reopened) AND NOT p.is_test AND w.best_cost BETWEEN 1 AND w.baseline_cost - 1
    GROUP BY w.actions
    ORDER BY worth DESC, w.actions
    LIMIT $2
) AS useful
