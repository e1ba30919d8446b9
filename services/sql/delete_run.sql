WITH jobs AS (DELETE FROM store.job WHERE run = $1),
     mismatches AS (DELETE FROM store.mismatch m WHERE NOT EXISTS (SELECT FROM store.run_program WHERE name = m.program))
DELETE FROM store.run WHERE key = $1
