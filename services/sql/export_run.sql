SELECT key, name, runs.status, r.config, r.llvm_version, toolchain, r.steps_done AS steps,
       to_json(r.created_at) #>> '{}' AS created_at, to_json(r.finished_at) #>> '{}' AS finished_at
FROM store.run r
JOIN runs USING (name)
WHERE name = $1
