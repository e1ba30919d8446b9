-- Takes some names out of a corpus, and removes each name and content that no run and no corpus has then.
WITH gone AS (
    DELETE FROM store.corpus_member WHERE corpus = $1 AND name = ANY ($2) RETURNING name, content
), forgotten AS (
    DELETE FROM store.adding WHERE corpus = $1 AND name = ANY ($2)
), unused AS (
    SELECT * FROM gone
    WHERE NOT EXISTS (
        SELECT FROM store.corpus_member m WHERE (m.content, m.name) = (gone.content, gone.name) AND corpus <> $1 OFFSET 0
    ) AND NOT EXISTS (SELECT FROM store.run_program r WHERE (r.content, r.name) = (gone.content, gone.name) OFFSET 0)
), names AS (
    DELETE FROM store.program
    WHERE content = ANY (ARRAY(SELECT content FROM unused)) AND (name, content) IN (TABLE unused)
)
DELETE FROM store.content c
WHERE id = ANY (ARRAY(SELECT content FROM unused))
  AND NOT EXISTS (SELECT FROM store.program WHERE content = c.id AND (name, content) NOT IN (TABLE unused) OFFSET 0)
  AND NOT EXISTS (SELECT FROM store.run_program WHERE content = c.id OFFSET 0)
