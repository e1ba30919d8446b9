-- Less for Postgres to do in a lone step, where setting a query up costs more than running it.

-- Generated columns are worked out again at each update of a table that has a trigger, and each would unpack the config.
ALTER TABLE store.run
    ALTER for_agents DROP EXPRESSION, ALTER policy DROP EXPRESSION, ALTER choices DROP EXPRESSION,
    ADD most_steps integer, ADD left_out text[],
    -- The config then lies apart from the row that every commit writes anew.
    SET (toast_tuple_target = 512), ALTER action_names SET STORAGE MAIN;

CREATE FUNCTION store.read_config() RETURNS trigger LANGUAGE plpgsql SET search_path = pg_catalog AS $$
BEGIN
    NEW.policy := NEW.config ->> 'policy';
    NEW.for_agents := NEW.policy = 'agent';
    NEW.most_steps := NEW.config ->> 'length';
    NEW.left_out := ARRAY(SELECT jsonb_array_elements_text(NEW.config -> 'without'));
    NEW.choices := cardinality(NEW.action_names) - cardinality(NEW.left_out);
    RETURN NEW;
END
$$;
CREATE TRIGGER run_reads_config BEFORE INSERT OR UPDATE OF config ON store.run FOR EACH ROW EXECUTE FUNCTION store.read_config();
UPDATE store.run SET config = config;

-- In SQL it would be planned at each call.
CREATE OR REPLACE FUNCTION store.new_job_id() RETURNS bigint LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog AS $$
BEGIN
    RETURN (extract(epoch FROM clock_timestamp())::bigint << 20) | nextval('store.job_count');
END
$$;

-- Adds one job, and tells the coordinator.
CREATE FUNCTION store.add_agent_job(in_run integer, at_position integer, ids bigint[], at_home bigint, in_lane integer)
RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    job bigint;
BEGIN
    INSERT INTO store.job (run, position, first_episode, episodes, agent_episodes, home, lane, published_at, due_at)
    VALUES (in_run, at_position, 0, cardinality(ids), ids, at_home, in_lane, now(), clock_timestamp() + interval '2 seconds')
    RETURNING id INTO job;
    PERFORM pg_notify('phasemill_steps', concat_ws(' ', toolchain, job, in_run, at_position, in_lane, at_home))
    FROM store.run WHERE key = in_run;
END
$$;

-- Puts episodes into jobs of about a quarter of a second each. Until a run has been timed, a step is taken to cost
-- 0.2 microseconds for each instruction, or a hundred times that with a finish.
-- In a batch, an episode's side becomes the lowest bit of its lane.
CREATE OR REPLACE FUNCTION store.add_agent_jobs(ids bigint[]) RETURNS void LANGUAGE plpgsql STRICT
SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET plan_cache_mode = force_generic_plan SET enable_seqscan = off
SET jit = off AS $$
DECLARE
    odd bigint[];
    even bigint[];
BEGIN
    IF cardinality(ids) = 1 THEN
        PERFORM store.add_agent_job(run, position, ids, home, lane) FROM store.agent_episode WHERE id = ids[1];
        RETURN;
    ELSIF cardinality(ids) >= 32 THEN
        SELECT array_agg(id) FILTER (WHERE side = 1), array_agg(id) FILTER (WHERE side = 0) INTO odd, even
        FROM store.agent_sides(ids);
    END IF;
    PERFORM store.add_agent_job(run, position, array_agg(id ORDER BY id), home, lane)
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
             ));
END
$$;

-- Whether a run with these columns lets an episode take these actions, the last of them as that step.
CREATE FUNCTION store.allows(
    most_steps integer, action_names text[], left_out text[], last_step integer, names text[], chances double precision[]
) RETURNS boolean LANGUAGE sql IMMUTABLE
RETURN last_step <= most_steps AND names <@ action_names AND NOT names && left_out
       AND (0 <= ALL (chances) AND 1 >= ALL (chances)) IS NOT false;

-- The settings keep to one plan, which finds and locks episodes by id and in its order, as workers do.
CREATE OR REPLACE FUNCTION agent.submit_many(
    client text, episodes bigint[], steps integer[], actions text[], probabilities double precision[] DEFAULT NULL, key text DEFAULT NULL
) RETURNS void
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET plan_cache_mode = force_generic_plan
SET enable_seqscan = off SET enable_hashjoin = off SET enable_mergejoin = off SET jit = off AS $$
#variable_conflict use_variable
DECLARE
    who integer := store.client_id(client);
    taken bigint[];
    idle bigint[];
    count bigint;
BEGIN
    PERFORM store.check_items(episodes);
    IF (cardinality(steps), cardinality(actions), coalesce(cardinality(probabilities), cardinality(actions)))
       IS DISTINCT FROM (cardinality(episodes), cardinality(episodes), cardinality(episodes)) THEN
        PERFORM store.refuse('PM001', 'the arrays of episodes, steps, actions and probabilities differ in length');
    ELSIF key IS NOT NULL AND store.earlier_call(
        who, key, (SELECT e.run FROM store.agent_episode e WHERE e.id = episodes[1]),
        ('submit', episodes, steps, actions, probabilities)::text
    ) IS NOT NULL THEN
        RETURN;
    END IF;

    -- This short cut takes a third of the time. Whatever it leaves goes the long way.
    IF cardinality(episodes) = 1 THEN
        UPDATE store.agent_episode e
        SET submitted = e.submitted + 1, probabilities = ARRAY[probabilities[1]],
            actions = ARRAY[array_position(r.action_names, actions[1]) - 1]
        FROM store.run r
        WHERE e.id = episodes[1] AND e.client = who AND NOT e.done AND e.answered = e.submitted AND steps = ARRAY[e.submitted + 1]
          AND r.key = e.run AND r.status = 'running' AND actions = ARRAY[actions[1]]
          AND (probabilities IS NULL OR probabilities = ARRAY[probabilities[1]])
          AND store.allows(r.most_steps, r.action_names, r.left_out, e.submitted + 1, actions, probabilities);
        IF FOUND THEN
            PERFORM store.add_agent_jobs(episodes);
            RETURN;
        END IF;
    END IF;

    WITH asked AS MATERIALIZED (
        SELECT s.id, array_agg(s.step) AS numbers, array_agg(s.name) AS names, array_agg(s.chance) AS chances,
               count(*)::integer AS added
        FROM (
            SELECT * FROM unnest(episodes, steps, actions, probabilities) WITH ORDINALITY AS s (id, step, name, chance, place)
            ORDER BY s.id, s.place
        ) AS s
        GROUP BY s.id
        ORDER BY s.id
    ), rules AS MATERIALIZED (
        -- Appending nothing to the names decompresses them once.
        SELECT r.key, r.action_names || '{}' AS action_names, r.most_steps, r.left_out
        FROM store.run r
        WHERE r.status = 'running' AND r.key = ANY (ARRAY(SELECT DISTINCT e.run FROM store.agent_episode e WHERE e.id = ANY (episodes)))
    ), moved AS (
        UPDATE store.agent_episode e
        SET submitted = e.submitted + a.added, probabilities = e.probabilities || a.chances,
            actions = e.actions || ARRAY(
                SELECT (array_position(r.action_names, n) - 1)::smallint FROM rules r, unnest(a.names) AS n WHERE r.key = e.run
            )
        FROM asked a
        WHERE e.id = a.id AND e.client = who AND NOT e.done
          AND a.numbers = ARRAY(SELECT generate_series(e.submitted + 1, e.submitted + a.added))
          AND (SELECT store.allows(r.most_steps, r.action_names, r.left_out, e.submitted + a.added, a.names, a.chances)
               FROM rules r WHERE r.key = e.run)
        RETURNING e.id, a.added, e.answered = e.submitted - a.added AS was_idle
    )
    SELECT array_agg(m.id), array_agg(m.id) FILTER (WHERE m.was_idle), coalesce(sum(m.added), 0) INTO taken, idle, count FROM moved m;

    IF count < cardinality(episodes) THEN
        PERFORM store.refuse_steps(who, s.id, array_agg(s.step ORDER BY s.place), array_agg(s.name ORDER BY s.place),
                                   array_agg(s.chance ORDER BY s.place))
        FROM unnest(episodes, steps, actions, probabilities) WITH ORDINALITY AS s (id, step, name, chance, place)
        WHERE s.id IS NOT DISTINCT FROM (SELECT unnest(episodes) EXCEPT SELECT unnest(taken) ORDER BY 1 LIMIT 1)
        GROUP BY s.id;
    END IF;
    PERFORM store.add_agent_jobs(idle);
END
$$;
