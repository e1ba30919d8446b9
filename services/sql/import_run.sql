-- It has no lease, since nothing more is evaluated for it.
INSERT INTO store.run (name, status, imported, config, action_names, llvm_version, toolchain, programs, ir_count,
                       episodes, created_at, finished_at)
VALUES ($1, 'finished', true, $2, $3, $4, $5, 0, 0, 0, $6::timestamptz, coalesce($7::timestamptz, now()))
ON CONFLICT (name) DO NOTHING
RETURNING key
