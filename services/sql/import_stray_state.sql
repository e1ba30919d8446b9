-- A state that is listed twice, or that its episode and step do not lead to, and so could not be rebuilt.
SELECT store.hex(s.id)
FROM store.state s
JOIN store.run_program p USING (run, position)
LEFT JOIN store.episode e USING (run, position, episode)
WHERE s.run = $1
GROUP BY s.position, s.id
HAVING count(*) > 1
    OR bool_or(s.id IS DISTINCT FROM CASE s.step WHEN 0 THEN p.start_state ELSE e.states[s.step] END)
LIMIT 1
