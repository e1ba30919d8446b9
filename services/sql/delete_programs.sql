-- Removes some of a run's programs, and with them each name and content that no other run and no corpus has.
-- The arrays keep every search on its index.
WITH gone AS (
    DELETE FROM store.run_program
    WHERE run = $1 AND position = ANY (ARRAY(SELECT position FROM store.run_program WHERE run = $1 ORDER BY 1 LIMIT $2))
    RETURNING position, content
), unused AS (
    SELECT name, content FROM store.program p
    WHERE content = ANY (ARRAY(SELECT content FROM gone))
      AND NOT EXISTS (SELECT FROM store.corpus_member m WHERE (m.name, m.content) = (p.name, p.content) OFFSET 0)
      AND NOT EXISTS (
          SELECT FROM store.run_program other
          WHERE (other.content, other.name) = (p.content, p.name)
            AND NOT (run = $1 AND position = ANY (ARRAY(SELECT position FROM gone)))
          OFFSET 0
      )
), names AS (
    DELETE FROM store.program
    WHERE content = ANY (ARRAY(SELECT content FROM unused)) AND (name, content) IN (TABLE unused)
), contents AS (
    DELETE FROM store.content c
    WHERE id = ANY (ARRAY(SELECT content FROM gone))
      AND NOT EXISTS (SELECT FROM store.program WHERE content = c.id AND (name, content) NOT IN (TABLE unused) OFFSET 0)
      AND NOT EXISTS (
          SELECT FROM store.run_program
          WHERE content = c.id AND NOT (run = $1 AND position = ANY (ARRAY(SELECT position FROM gone)))
          OFFSET 0
      )
)
SELECT count(*) FROM gone
