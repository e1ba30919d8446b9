-- OFFSET 0 keeps the search on the index by id.
SELECT s.*, t.relative, t.samples, t.spread, t.host
FROM unnest($3::uuid[]) AS wanted (id),
     LATERAL (SELECT * FROM store.state WHERE store.hex(id) = store.hex(wanted.id) OFFSET 0) AS s
LEFT JOIN store.timing t USING (run, position, code)
WHERE s.run = $1 AND s.position = $2
