-- The shortest known way to a state, preferring runs that this binary can replay.
SELECT p.name AS program, p.content, r.config, r.toolchain, s.actions, s.patches, p.own_steps
FROM (
    SELECT run, position, e.actions[:step] AS actions, e.patches
    FROM store.state JOIN store.episode e USING (run, position, episode)
    WHERE store.hex(id) = $1
    UNION ALL
    SELECT run, position, actions, NULL FROM store.evaluation WHERE store.hex(state) = $1 AND is_first
) AS s
JOIN store.run_program p USING (run, position)
JOIN store.run r ON r.key = s.run
ORDER BY r.toolchain = $2 DESC, cardinality(s.actions)
LIMIT 1
