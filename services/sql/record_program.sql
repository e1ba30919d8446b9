-- Also takes the lock under which states are added. Ties for the best cost go to the shorter and then to
-- the lower list, so the winner does not depend on the order of jobs.
UPDATE store.run_program
SET start_cost = coalesce(start_cost, $3), o3_cost = coalesce(o3_cost, $4), oz_cost = coalesce(oz_cost, $5),
    (best_cost, best_actions) = (
        SELECT cost, actions FROM (VALUES (best_cost, best_actions), ($6, $7)) AS best (cost, actions)
        ORDER BY cost NULLS LAST, cardinality(actions), actions
        LIMIT 1
    )
WHERE run = $1 AND position = $2
