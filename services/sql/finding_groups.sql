-- Findings of one kind and signature, whatever their programs, with the shortest way to each.
SELECT *
FROM (
    SELECT DISTINCT ON (kind, signature)
           left(encode(sha256(convert_to(kind || ' ' || signature, 'UTF8')), 'hex'), 10) AS id, kind, signature,
           (sum(count) OVER alike)::bigint AS count, count(*) OVER alike AS programs, program, actions, run, episode,
           evaluation
    FROM store.findings($1)
    WINDOW alike AS (PARTITION BY kind, signature)
    ORDER BY kind, signature, cardinality(actions), program
) AS groups
ORDER BY count DESC, id
