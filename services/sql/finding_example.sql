-- An episode or an evaluation that failed so, preferring runs that this binary can replay, and then small programs.
SELECT p.content, r.config, r.toolchain, e.actions, e.detail, e.observation, p.own_steps
FROM (
    SELECT run, position, actions, failure, detail, NULL AS observation FROM store.episode
    UNION ALL
    SELECT run, position, actions, failure, detail, observation FROM store.evaluation
) AS e
JOIN store.run_program p USING (run, position)
JOIN store.run r ON r.key = e.run
JOIN store.content c ON c.id = p.content
WHERE e.failure = $1 AND p.name = $2 AND store.names(e.actions, r.action_names || p.own_steps) = $3
  AND right($4, length(e.detail) + 2) = ': ' || e.detail
ORDER BY r.toolchain = $5 DESC, c.ir_count, r.key DESC
LIMIT 1
