SELECT key, name, status, error, toolchain, episodes, episodes_done, steps_done, failures, config
FROM store.run
WHERE name = $1
