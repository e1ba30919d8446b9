SELECT position, cost, date_part('epoch', stored_at - (SELECT created_at FROM store.run WHERE key = $1)) AS seconds
FROM unnest($2::integer[]) AS place,
     LATERAL (SELECT * FROM store.improvement WHERE run = $1 AND position = place OFFSET 0) AS i
ORDER BY stored_at
