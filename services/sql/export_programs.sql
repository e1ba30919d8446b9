SELECT p.*, named.license, c.ir_count, c.reference IS NOT NULL AS runnable, c.not_runnable, c.source_state
FROM store.run_program p
JOIN store.content c ON c.id = p.content
LEFT JOIN store.program named ON (named.name, named.content) = (p.name, p.content)
WHERE p.run = $1
ORDER BY p.position
