-- A fork starts from its parent's row, to which steps are only ever added.
SELECT a.id, a.client, a.episode, a.answered, a.parent_step, a.actions, a.probabilities,
       (SELECT e FROM store.episode e
        WHERE (e.run, e.position) = (a.run, a.position) AND e.episode = CASE
            WHEN a.answered >= 0 THEN a.episode
            ELSE (SELECT episode FROM store.agent_episode WHERE id = a.parent) END) AS stored
FROM unnest($1::bigint[]) AS wanted (id),
     LATERAL (SELECT * FROM store.agent_episode WHERE id = wanted.id OFFSET 0) AS a
