-- A derived program has the inputs, licence and origin of its source, and has to behave as that does.
WITH content AS (
    INSERT INTO store.content (id, start_state, ir_count, bitcode, toolchain, args, stdin, file_paths, file_contents,
                               libraries, reference, not_runnable, expected_output, expected_exit_code, source_state, source)
    SELECT $3, $4, $5, $6, toolchain, args, stdin, file_paths, file_contents, libraries, reference, not_runnable,
           expected_output, expected_exit_code, start_state, id
    FROM store.content
    WHERE id = $2
    ON CONFLICT (id) DO UPDATE SET reference = excluded.reference, not_runnable = excluded.not_runnable
    WHERE content.reference IS NULL AND (excluded.reference IS NOT NULL OR excluded.not_runnable IS NOT NULL)
), marked AS (
    INSERT INTO store.mark
    SELECT $3, digest, kind, import FROM store.mark WHERE content = $2
    UNION ALL
    SELECT $3, $4, 'state', (extract(epoch FROM clock_timestamp()) * 1e6)::bigint
    ORDER BY 2, 4
    ON CONFLICT DO NOTHING
)
INSERT INTO store.program (name, content, license, language, source, target)
SELECT name, $3, license, language, source, target FROM store.program WHERE (name, content) = ($1, $2)
ON CONFLICT DO NOTHING
