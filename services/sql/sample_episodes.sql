-- Up to $2 of a run's episodes, by seed $3, at a cost that does not grow with the run. Each draw picks a program
-- and then one of its episodes. The run's first episodes make up for draws that coincide.
WITH last AS (
    SELECT max(position) AS position FROM store.episode WHERE run = $1
), drawn AS (
    SELECT found.*, draw
    FROM last, generate_series(1, 3 * $2) AS draw,
         LATERAL (SELECT ((hashint8extended(draw, $3) & 9223372036854775807) % (last.position + 1))::integer) AS p (position),
         LATERAL (
             SELECT ((hashint8extended(-draw - 1, $3 # 1) & 9223372036854775807) % (max(episode)::bigint + 1))::integer
             FROM store.episode WHERE run = $1 AND position = p.position
         ) AS e (episode),
         LATERAL (
             SELECT position, episode FROM store.episode
             WHERE run = $1 AND position = p.position AND episode >= e.episode
             ORDER BY episode LIMIT 1
         ) AS found
    UNION ALL
    (SELECT position, episode, NULL FROM store.episode WHERE run = $1 ORDER BY position, episode LIMIT $2)
), chosen AS (
    SELECT position, episode FROM drawn GROUP BY 1, 2 ORDER BY min(draw), 1, 2 LIMIT $2
)
SELECT p.run, p.position, p.name AS program, p.content, p.start_state, c.episode
FROM chosen c
JOIN store.run_program p ON (p.run, p.position) = ($1, c.position)
ORDER BY p.position, c.episode
