-- Does nothing unless the job is still there. Steps that were submitted meanwhile get a job of their own.
WITH job AS (
    DELETE FROM store.job WHERE id = $1 RETURNING id
), advanced AS (
    UPDATE store.agent_episode e
    SET answered = new.answered, reached = new.answered - new.failed::integer, done = new.done,
        actions = CASE WHEN new.done THEN '{}' ELSE e.actions[new.taken + 1:] END,
        probabilities = CASE WHEN new.done THEN '{}' ELSE e.probabilities[new.taken + 1:] END,
        -- Any engine can start an episode, so until then it goes to one that is free.
        home = CASE WHEN new.answered > 0 THEN $7::bigint END, lane = CASE WHEN new.answered > 0 THEN $8::smallint END
    FROM job, unnest($2::bigint[], $3::integer[], $4::integer[], $5::boolean[], $6::boolean[])
        AS new (id, answered, taken, failed, done)
    WHERE e.id = new.id
    RETURNING e.id, e.actions <> '{}' AS has_more
), stored AS (
    INSERT INTO store.agent_history
    SELECT new.* FROM unnest($9::store.episode[]) AS new
    WHERE (SELECT count(*) > 0 FROM advanced)
    ON CONFLICT (run, position, episode) DO UPDATE
    SET actions = excluded.actions, states = excluded.states, costs = excluded.costs, failure = excluded.failure,
        detail = excluded.detail, patches = excluded.patches, probabilities = excluded.probabilities
)
SELECT count(*) > 0, CASE WHEN bool_or(has_more) THEN store.add_agent_jobs(array_agg(id) FILTER (WHERE has_more)) END
FROM advanced
