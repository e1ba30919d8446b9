SELECT key, name, status, config, llvm_version, toolchain, steps_done AS steps,
       to_json(created_at) #>> '{}' AS created_at, to_json(finished_at) #>> '{}' AS finished_at
FROM store.run
WHERE name = $1
