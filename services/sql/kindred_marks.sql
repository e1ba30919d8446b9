-- The marks of a run's programs, and of every program that marks lead to from them. Each program and each
-- mark is visited once, however many share it.
WITH RECURSIVE reached (id, is_content) AS (
    SELECT content, true FROM store.run_program WHERE run = $1
    UNION
    SELECT next.*
    FROM reached, LATERAL (
        SELECT digest, false FROM store.mark WHERE is_content AND content = id
        UNION ALL
        SELECT content, true FROM store.mark WHERE NOT is_content AND digest = id
    ) AS next
)
SELECT m.* FROM reached, LATERAL (SELECT * FROM store.mark WHERE content = id OFFSET 0) AS m WHERE is_content
