WITH named AS (
    INSERT INTO store.program (name, content, license) VALUES ($1, $2, $3)
    ON CONFLICT (name, content) DO UPDATE SET license = excluded.license
    WHERE excluded.license IS NOT NULL AND program.license IS DISTINCT FROM excluded.license
)
INSERT INTO store.corpus_member (corpus, name, content)
SELECT $4, $1, $2 WHERE $4::text IS NOT NULL
ON CONFLICT (corpus, name) DO UPDATE SET content = excluded.content
