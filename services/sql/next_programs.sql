SELECT p.position, c.ir_count, coalesce((c.reference -> 'cpu_seconds')::double precision, 0) AS run_seconds
FROM store.run_program p
JOIN store.content c ON c.id = p.content
WHERE p.run = $1 AND p.position >= $2
ORDER BY p.position
LIMIT $3
