-- What an agents' job asks for. The settings keep to one plan, which finds rows by their keys however small the
-- tables were when it was made. Planning the query afresh takes six times as long as running it for a lone step.
-- A fork starts from its parent's row, to which steps are only ever added.
CREATE FUNCTION store.asked(ids bigint[])
RETURNS TABLE (id bigint, client integer, episode integer, answered integer, parent_step integer, actions smallint[],
               probabilities double precision[], stored store.episode)
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp SET plan_cache_mode = force_generic_plan
SET enable_seqscan = off SET jit = off AS $$
#variable_conflict use_column
BEGIN
    RETURN QUERY
    SELECT a.id, a.client, a.episode, a.answered, a.parent_step, a.actions, a.probabilities,
           (SELECT e FROM store.episode e
            WHERE (e.run, e.position) = (a.run, a.position) AND e.episode = CASE
                WHEN a.answered >= 0 THEN a.episode
                ELSE (SELECT episode FROM store.agent_episode WHERE id = a.parent) END)
    FROM unnest(ids) AS wanted (id),
         LATERAL (SELECT * FROM store.agent_episode WHERE id = wanted.id OFFSET 0) AS a;
END
$$;
