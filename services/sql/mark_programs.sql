-- The marks of a name count only where an earlier program has them for want of any others.
INSERT INTO store.mark
SELECT content, digest, kind, $6
FROM (
    SELECT * FROM unnest($1::uuid[], $2::uuid[], $3::text[]) AS given (content, digest, kind)
    UNION ALL
    SELECT content, named.*
    FROM unnest($4::uuid[], $5::text[]) AS given (content, name), store.name_marks(name) AS named
    WHERE EXISTS (SELECT FROM store.mark WHERE digest = named.digest OFFSET 0)
) AS marks
ORDER BY content, digest
ON CONFLICT DO NOTHING
