-- Up to $3 programs: with a name in $2, from that one on; without, evenly spread over the run.
-- Each search asks for an order, so that only one index can serve it. To a planner that has not yet seen the run,
-- any index that begins with the run is as good as another.
WITH chosen AS (
    (SELECT * FROM store.run_program WHERE run = $1 AND name >= $2 ORDER BY name LIMIT $3)
    UNION ALL
    SELECT p.*
    FROM (SELECT position FROM store.run_program WHERE run = $1 ORDER BY position DESC LIMIT 1) AS known (last),
         -- Programs are begun in the order of their positions, so those beyond the last with a result have none.
         LATERAL (
             SELECT CASE WHEN last < $3 THEN last ELSE greatest(
                 (SELECT position FROM store.episode WHERE run = $1 ORDER BY position DESC LIMIT 1),
                 (SELECT position FROM store.winner WHERE run = $1 ORDER BY position DESC LIMIT 1)) END
         ) AS begun (through),
         generate_series(0, through, through / $3::integer + 1) AS place,
         LATERAL (SELECT * FROM store.run_program WHERE run = $1 AND position >= place ORDER BY position LIMIT 1) AS p
    WHERE $2 IS NULL AND p.position = place
)
SELECT p.position, name, content, start_state, start_cost, o3_cost, oz_cost, w.baseline_cost, best_episode,
       coalesce(w.best_cost, p.best_cost) AS best_cost, coalesce(w.actions, best_actions) AS best_actions,
       w.state AS best_state, own_steps
FROM chosen p
LEFT JOIN LATERAL (
    SELECT * FROM store.winner WHERE (run, position) = (p.run, p.position) ORDER BY round DESC LIMIT 1
) AS w ON true
ORDER BY name
