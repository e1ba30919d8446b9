-- The shortest known way to a state, preferring runs that this binary can replay.
SELECT p.name AS program, p.content, r.config, r.toolchain, e.actions[:s.step] AS actions, e.patches
FROM store.state s
JOIN store.episode e USING (run, position, episode)
JOIN store.run_program p USING (run, position)
JOIN store.run r ON r.key = s.run
WHERE store.hex(s.id) = $1
ORDER BY r.toolchain = $2 DESC, s.step
LIMIT 1
