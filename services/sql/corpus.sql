SELECT m.name, c.id, c.ir_count, c.not_runnable, c.toolchain, p.license, p.language, p.target, m.tags
FROM store.corpus_member m
JOIN store.program p USING (name, content)
JOIN store.content c ON c.id = m.content
WHERE m.corpus = $1 AND m.name = coalesce($2, m.name)
ORDER BY m.name
