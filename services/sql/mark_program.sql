-- The marks of a name count only where an earlier program has them for want of any others.
WITH described AS (
    UPDATE store.content SET expected_output = $6, expected_exit_code = $7 WHERE id = $1 AND expected_exit_code IS NULL
)
INSERT INTO store.mark
SELECT $1, digest, kind, $5
FROM (
    SELECT * FROM unnest($2::uuid[], $3::text[]) AS given (digest, kind)
    UNION ALL
    SELECT start_state, 'state' FROM store.content WHERE id = $1
    UNION ALL
    SELECT * FROM store.name_marks($4) AS named WHERE EXISTS (SELECT FROM store.mark WHERE digest = named.digest)
) AS marks
ORDER BY digest
ON CONFLICT DO NOTHING
