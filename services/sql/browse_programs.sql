-- Up to $3 programs: with a name in $2, from that one on; without, evenly spread over the run.
WITH chosen AS (
    (SELECT * FROM store.run_program WHERE run = $1 AND name >= $2 ORDER BY name LIMIT $3)
    UNION ALL
    SELECT p.*
    FROM (SELECT max(position) AS last FROM store.run_program WHERE run = $1) AS known,
         -- Programs are begun in the order of their positions, so those beyond the last with a result have none.
         LATERAL (
             SELECT CASE WHEN last < $3 THEN last ELSE greatest(
                 (SELECT max(position) FROM store.episode WHERE run = $1),
                 (SELECT max(position) FROM store.winner WHERE run = $1)) END
         ) AS begun (through),
         generate_series(0, through, through / $3::integer + 1) AS place,
         LATERAL (SELECT * FROM store.run_program WHERE run = $1 AND position = place OFFSET 0) AS p
    WHERE $2 IS NULL
)
SELECT position, name, content, start_state, start_cost, o3_cost, oz_cost, w.baseline_cost, best_episode,
       coalesce(w.best_cost, p.best_cost) AS best_cost, coalesce(w.actions, best_actions) AS best_actions,
       w.state AS best_state
FROM chosen p
LEFT JOIN LATERAL (
    SELECT * FROM store.winner WHERE (run, position) = (p.run, p.position) ORDER BY round DESC LIMIT 1
) AS w USING (position)
ORDER BY name
