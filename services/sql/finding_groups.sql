-- Findings of one kind and signature, whatever their programs, with the shortest way to each.
SELECT id, kind, signature, count, programs, program, actions
FROM (
    SELECT DISTINCT ON (kind, signature)
           left(encode(sha256(convert_to(kind || ' ' || signature, 'UTF8')), 'hex'), 10) AS id, kind, signature,
           (sum(count) OVER alike)::bigint AS count, count(*) OVER alike AS programs, program, actions
    FROM findings
    WINDOW alike AS (PARTITION BY kind, signature)
    ORDER BY kind, signature, cardinality(actions), program
) AS groups
ORDER BY count DESC, id
