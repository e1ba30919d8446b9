-- Another run that has evaluated this program under the same name and config, but for the number of episodes.
SELECT p.run, p.position, p.start_nanoseconds, p.o3_cost, p.oz_cost, r.status = 'finished' AS finished
FROM store.run_program p
JOIN store.run r ON r.key = p.run
JOIN store.run ours ON ours.key = $1
WHERE p.content = $2 AND p.name = $3 AND p.run <> $1 AND r.episodes_done > 0 AND r.toolchain = ours.toolchain
  AND r.status <> 'deleting' AND NOT r.imported AND r.config - 'episodes' = ours.config - 'episodes'
ORDER BY r.episodes_done / r.programs DESC
LIMIT 1
