SELECT p.position, p.name, c.ir_count
FROM store.run_program p
JOIN store.content c ON c.id = p.content
WHERE p.run = $1 AND p.position >= $2
ORDER BY p.position
LIMIT $3
