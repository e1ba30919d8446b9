-- A program that could not run on one machine may be imported again on one where it can.
INSERT INTO store.content (id, toolchain, start_state, ir_count, bitcode, args, stdin, file_paths, file_contents,
                           libraries, reference, not_runnable)
VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11, $12)
ON CONFLICT (id) DO UPDATE SET reference = excluded.reference, not_runnable = excluded.not_runnable
WHERE content.reference IS NULL AND (excluded.reference IS NOT NULL OR excluded.not_runnable IS NOT NULL)
