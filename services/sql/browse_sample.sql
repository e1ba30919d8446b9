-- Each program's episode numbers are cut into $3 equal ranges, and up to $4 are taken from the start of each.
SELECT place AS position, e.*, last < $3 * $4 AS is_whole
FROM unnest($2::integer[]) AS place,
     LATERAL (
         SELECT episode::bigint AS last FROM store.episode WHERE run = $1 AND position = place ORDER BY episode DESC LIMIT 1
     ) AS known,
     LATERAL (SELECT last / $3 + 1) AS ranges (width),
     generate_series(0, last, width) AS first,
     LATERAL (
         SELECT episode, actions, costs, failure FROM store.episode
         WHERE run = $1 AND position = place AND episode >= first AND episode < first + width
         ORDER BY episode LIMIT $4
     ) AS e
