-- Also takes the lock under which states are added. Ties for the best cost go to the shorter and then to
-- the lower list, so the winner does not depend on the order of jobs.
UPDATE store.run_program
SET start_cost = coalesce(start_cost, $3), o3_cost = coalesce(o3_cost, $4), oz_cost = coalesce(oz_cost, $5),
    (best_cost, best_actions, best_episode) = (
        SELECT * FROM (VALUES (best_cost, best_actions, best_episode), ($6, $7, $8)) AS best (cost, actions, episode)
        ORDER BY cost NULLS LAST, cardinality(actions), actions, episode
        LIMIT 1
    )
WHERE run = $1 AND position = $2
