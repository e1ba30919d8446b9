-- The way along one episode, and the states that it reached.
SELECT p.name AS program, p.content, r.config, r.toolchain, e.actions, e.patches, p.start_state || e.states AS states
FROM store.run r
JOIN store.run_program p ON p.run = r.key
JOIN store.episode e ON (e.run, e.position) = (p.run, p.position)
WHERE r.name = $1 AND p.name = $2 AND e.episode = $3
