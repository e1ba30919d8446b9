-- Engines share no memo, so episodes that are about to meet the same code should go to the same one.

-- Of the episodes `ids`, those whose next action is their first that rewrites nearly every function, each with that
-- action's side. One side has the families of reg2mem, early-cse and instcombine, and the other those of newgvn, gvn
-- and mem2reg. Two engines then repeat 14% of the passes, and 31% if episodes are dealt out in turn.
-- A program has none here if nearly all would be on one side, which would leave the other engines idle.
CREATE FUNCTION store.agent_sides(ids bigint[]) RETURNS TABLE (id bigint, side integer) LANGUAGE sql STABLE AS $$
    WITH asked AS MATERIALIZED (
        SELECT * FROM store.agent_episode e WHERE e.id = ANY (ids) AND e.actions <> '{}'
    ), spaces AS MATERIALIZED (
        SELECT r.key, array_agg(side ORDER BY a.place) AS sides,
               array_agg((a.place - 1)::smallint) FILTER (WHERE side IS NOT NULL) AS weighty
        FROM store.run r,
             jsonb_array_elements(r.config #> '{space,actions}') WITH ORDINALITY AS a (action, place),
             LATERAL (SELECT CASE WHEN a.action ->> 'family' IN ('1', '7', '8') THEN 0
                                  WHEN a.action ->> 'family' IN ('9', '10', '11') THEN 1 END) AS s (side)
        WHERE r.key = ANY (ARRAY(SELECT DISTINCT run FROM asked))
        GROUP BY r.key
    ), parting AS (
        SELECT e.id, side, avg(side) OVER (PARTITION BY e.run, e.position) AS share
        FROM asked e
        JOIN spaces s ON s.key = e.run, LATERAL (SELECT s.sides[e.actions[1] + 1] AS side) AS next
        WHERE side IS NOT NULL AND NOT EXISTS (
            SELECT FROM store.episode h
            WHERE (h.run, h.position, h.episode) = (e.run, e.position, e.episode) AND h.actions && s.weighty
            OFFSET 0
        )
    )
    SELECT id, side FROM parting WHERE share BETWEEN 0.2 AND 0.8
$$;

-- Puts episodes into jobs of about a quarter of a second each, and tells the coordinator. Until a run has been
-- timed, a step is taken to cost 0.2 microseconds for each instruction, or a hundred times that with a finish.
-- In a batch, an episode's side becomes the lowest bit of its lane.
CREATE OR REPLACE FUNCTION store.add_agent_jobs(ids bigint[]) RETURNS void LANGUAGE plpgsql
SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET plan_cache_mode = force_generic_plan SET enable_seqscan = off
SET jit = off AS $$
DECLARE
    job record;
    odd bigint[];
    even bigint[];
BEGIN
    IF cardinality(ids) >= 32 THEN
        SELECT array_agg(id) FILTER (WHERE side = 1), array_agg(id) FILTER (WHERE side = 0) INTO odd, even
        FROM store.agent_sides(ids);
    END IF;
    FOR job IN
        INSERT INTO store.job (run, position, first_episode, episodes, agent_episodes, home, lane, published_at, due_at)
        SELECT run, position, 0, count(*), array_agg(id ORDER BY id), home, lane, now(), clock_timestamp() + interval '2 seconds'
        FROM (
            SELECT e.id, e.client, e.run, e.position, e.home, next.lane,
                   sum(greatest(1, cardinality(e.actions))) OVER (
                       PARTITION BY e.run, e.position, e.home, next.lane ORDER BY e.actions[1], e.id) - 1
            FROM store.agent_episode e
            LEFT JOIN (SELECT unnest(odd), 1 UNION ALL SELECT unnest(even), 0) AS s (id, side) USING (id),
            LATERAL (SELECT coalesce(coalesce(e.lane, 0) / 2 * 2 + side, e.lane) AS lane) AS next
            WHERE e.id = ANY (ids)
        ) AS e (id, client, run, position, home, lane, steps)
        GROUP BY client, run, position, home, lane,
                 floor(steps * (
                     SELECT greatest(1 / 4096.0, 4 * coalesce(episode_seconds, ir_count / programs * CASE
                         WHEN config #> '{measure,finish}' = '[]' THEN 2e-7 ELSE 2e-5 END))
                     FROM store.run WHERE key = run
                 ))
        RETURNING id, run, position, home, lane
    LOOP
        PERFORM pg_notify('phasemill_steps', concat_ws(' ', toolchain, job.id, job.run, job.position, job.lane, job.home))
        FROM store.run WHERE key = job.run;
    END LOOP;
END
$$;
