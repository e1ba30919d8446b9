-- A program that could not run on one machine may be imported again on one where it can.
-- Arrays cannot be ragged, so each list comes end to end with those of the other programs, beside its bounds.
INSERT INTO store.content (id, toolchain, start_state, ir_count, bitcode, args, stdin, file_paths, file_contents,
                           libraries, reference, not_runnable, expected_output, expected_exit_code)
SELECT DISTINCT ON (id) id, $1, start_state, ir_count, bitcode, ($11::text[])[($15::integer[])[n] + 1:$15[n + 1]], stdin,
       ($12::text[])[($16::integer[])[n] + 1:$16[n + 1]], ($13::bytea[])[$16[n] + 1:$16[n + 1]],
       ($14::text[])[($17::integer[])[n] + 1:$17[n + 1]], reference, not_runnable, expected_output, expected_exit_code
FROM unnest($2::uuid[], $3::uuid[], $4::bigint[], $5::bytea[], $6::bytea[], $7::jsonb[], $8::text[], $9::bytea[], $10::smallint[])
     WITH ORDINALITY AS given (id, start_state, ir_count, bitcode, stdin, reference, not_runnable, expected_output,
                               expected_exit_code, n)
ORDER BY id
ON CONFLICT (id) DO UPDATE
SET reference = coalesce(content.reference, excluded.reference),
    not_runnable = CASE WHEN coalesce(content.reference, excluded.reference) IS NULL
                        THEN coalesce(excluded.not_runnable, content.not_runnable) END,
    expected_output = excluded.expected_output, expected_exit_code = excluded.expected_exit_code
WHERE content.expected_exit_code IS NULL
   OR content.reference IS NULL AND (excluded.reference IS NOT NULL OR excluded.not_runnable <> coalesce(content.not_runnable, ''))
