SELECT m.name, c.id, c.ir_count, c.not_runnable, c.toolchain
FROM store.corpus_member m
JOIN store.content c ON c.id = m.content
WHERE m.corpus = $1 AND m.name = coalesce($2, m.name)
ORDER BY m.name
