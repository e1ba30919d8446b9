SELECT s.*, t.relative, t.samples, t.spread, t.host
FROM store.state s
LEFT JOIN store.timing t USING (run, position, code)
WHERE s.run = $1
ORDER BY s.position
