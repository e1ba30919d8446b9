-- Ends an import. With $2, a program that it added goes again if the corpus has it under another name. The name that
-- stays is one that was there before, or else the first in order, so it does not depend on which came first.
-- Joining the corpus's name to nothing keeps the search on the index by content, however few rows the planner knows of.
WITH added AS (
    DELETE FROM store.adding WHERE corpus = $1 RETURNING name
), judged AS (
    SELECT m.name, m.content, $2 AND EXISTS (
        SELECT FROM store.corpus_member other
        WHERE other.content = m.content AND other.corpus || '' = $1
          AND (other.name COLLATE "C" < m.name
               OR other.name <> m.name AND NOT EXISTS (SELECT FROM store.adding WHERE (corpus, name) = ($1, other.name) OFFSET 0))
        OFFSET 0
    ) AS is_copy
    FROM added, LATERAL (SELECT * FROM store.corpus_member WHERE (corpus, name) = ($1, added.name) OFFSET 0) AS m
)
SELECT count(*) FILTER (WHERE NOT is_copy) AS added,
       count(*) FILTER (WHERE NOT is_copy AND (SELECT reference IS NOT NULL FROM store.content WHERE id = content)) AS runnable,
       coalesce(array_agg(name) FILTER (WHERE is_copy), '{}') AS copies
FROM judged
