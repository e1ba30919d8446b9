-- Agents: episodes that clients open and step through the schema `agent`. docs/agents.md describes it.

ALTER TABLE store.run
    -- Such a run has no lease, and its `episode_seconds` is the time of one step.
    ADD for_agents boolean GENERATED ALWAYS AS (config ->> 'policy' = 'agent') STORED,
    ADD policy text GENERATED ALWAYS AS (config ->> 'policy') STORED,
    ADD choices integer GENERATED ALWAYS AS (cardinality(action_names) - jsonb_array_length(config -> 'without')) STORED,
    ADD answered_at timestamptz;
-- One for each action, where the agent gave any.
ALTER TABLE store.episode ADD probabilities double precision[];
ALTER TABLE store.state ADD function_cycles jsonb, ADD ir text;

-- An engine's address: a worker, and one of its lanes.
ALTER TABLE store.job ADD agent_episodes bigint[], ADD home bigint, ADD lane smallint;

CREATE TABLE store.client (
    id integer GENERATED ALWAYS AS IDENTITY CONSTRAINT client_key PRIMARY KEY,
    name text NOT NULL CONSTRAINT client_name_is_unique UNIQUE,
    -- Of its last result. Results are numbered under this row's lock, so they commit in the order of their numbers.
    cursor bigint NOT NULL DEFAULT 0
) WITH (fillfactor = 20);

-- Calls that were made with a key.
CREATE TABLE store.agent_call (
    client integer,
    key text,
    run integer NOT NULL,
    digest uuid NOT NULL,
    opened bigint[],
    CONSTRAINT agent_call_key PRIMARY KEY (client, key)
);
CREATE INDEX agent_call_by_run ON store.agent_call (run);

-- Apart from store.run_program, so that a client's open transaction does not hold workers up.
CREATE TABLE store.agent_count (
    run integer,
    position integer,
    episodes integer NOT NULL,
    CONSTRAINT agent_count_key PRIMARY KEY (run, position)
);

-- What is still to be done for an episode; store.episode has what has been. Unless it is done, it is in exactly
-- one job whenever `answered` is below `submitted`.
CREATE TABLE store.agent_episode (
    id bigint GENERATED ALWAYS AS IDENTITY CONSTRAINT agent_episode_key PRIMARY KEY,
    client integer NOT NULL,
    run integer NOT NULL,
    position integer NOT NULL,
    episode integer NOT NULL,
    submitted integer NOT NULL,
    -- The step of its last result, and -1 before the first.
    answered integer NOT NULL DEFAULT -1,
    -- The last step that gave a state.
    reached integer NOT NULL DEFAULT -1,
    done boolean NOT NULL DEFAULT false,
    -- The submitted steps that have no result.
    actions smallint[] NOT NULL DEFAULT '{}',
    probabilities double precision[] NOT NULL DEFAULT '{}',
    parent bigint,
    parent_step integer,
    home bigint,
    lane smallint
) WITH (fillfactor = 40);
CREATE INDEX agent_episode_by_run ON store.agent_episode (run);

CREATE TABLE store.agent_result (
    cursor bigint,
    episode bigint NOT NULL,
    cost bigint,
    fall bigint,
    state uuid,
    client integer,
    run integer NOT NULL,
    position integer NOT NULL,
    step smallint NOT NULL,
    action smallint,
    changed boolean,
    done boolean NOT NULL,
    failure text,
    detail text,
    CONSTRAINT agent_result_key PRIMARY KEY (client, cursor)
);
CREATE INDEX agent_result_by_run ON store.agent_result (run);

-- Through this a worker adds steps to agents' episodes, without the right to change any other.
CREATE VIEW store.agent_history AS
SELECT * FROM store.episode e WHERE (SELECT for_agents FROM store.run WHERE key = e.run)
WITH CHECK OPTION;

-- States with their vectors unpacked, as far as they are selected.
CREATE VIEW store.observed AS
SELECT s.run, s.position, store.hex(s.id) AS id, s.ir_count::bigint, s.text_size, s.data_size, s.bss_size, s.executed,
       s.est_cycles, store.numbers(s.autophase) AS autophase, store.numbers(s.instcount) AS instcount,
       store.profile(s.profile) AS profile,
       (SELECT jsonb_object_agg(name, store.profile(packed))
        FROM unnest(s.function_names, s.function_profiles) AS f (name, packed)) AS function_profile,
       store.probe(s.probe, r.action_names) AS probe,
       floor(t.relative * p.start_nanoseconds + 0.5)::bigint AS runtime, t.samples AS runtime_samples,
       t.spread AS runtime_spread, t.host AS runtime_host, store.hex(s.code) AS machine_code, s.function_cycles, s.ir
FROM store.state s
-- Outer joins on a key are dropped where nothing is selected from them.
LEFT JOIN store.run r ON r.key = s.run
LEFT JOIN store.run_program p ON (p.run, p.position) = (s.run, s.position)
LEFT JOIN store.timing t ON (t.run, t.position, t.code) = (s.run, s.position, s.code);

CREATE OR REPLACE VIEW states AS
SELECT r.name AS run, p.name AS program, id, s.ir_count, text_size, data_size, bss_size, executed, est_cycles, autophase,
       instcount, profile, function_profile, probe, runtime, runtime_samples, runtime_spread, runtime_host, machine_code,
       function_cycles, ir
FROM store.run r
JOIN store.run_program p ON p.run = r.key
JOIN store.observed s ON (s.run, s.position) = (p.run, p.position);

CREATE OR REPLACE VIEW runs AS
SELECT name, CASE WHEN for_agents AND status = 'running' THEN 'open' ELSE status END AS status, config, llvm_version,
       programs, episodes, episodes_done, steps_done, failures, created_at, finished_at, error
FROM store.run;

CREATE OR REPLACE VIEW episodes AS
SELECT r.name AS run, p.name AS program, e.episode, store.names(e.actions, r.action_names) AS actions,
       coalesce(e.failure, 'ok') AS status, p.start_cost,
       CASE WHEN e.failure IS NULL THEN coalesce(e.costs[cardinality(e.costs)], p.start_cost) END AS final_cost,
       p.o3_cost, p.oz_cost,
       CASE WHEN e.failure IS NULL THEN store.hex(coalesce(e.states[cardinality(e.states)], p.start_state)) END AS final_state,
       e.detail
FROM store.run r
JOIN store.run_program p ON p.run = r.key
JOIN store.episode e ON (e.run, e.position) = (p.run, p.position);

CREATE OR REPLACE VIEW steps AS
SELECT r.name AS run, p.name AS program, e.episode, s.step::integer AS step, r.action_names[s.action + 1] AS action,
       CASE WHEN s.after IS NULL THEN e.failure ELSE 'ok' END AS status, s.before <> s.after AS changed,
       store.hex(s.before) AS state_before, store.hex(s.after) AS state_after, s.cost_before, s.cost_after,
       (s.cost_before - s.cost_after)::double precision / nullif(p.start_cost, 0) AS reward,
       CASE r.policy WHEN 'random' THEN 1::double precision / r.choices
                     WHEN 'no-repeat' THEN 1::double precision / (r.choices - s.step + 1)
                     ELSE e.probabilities[s.step] END AS probability
FROM store.run r
JOIN store.run_program p ON p.run = r.key
JOIN store.episode e ON (e.run, e.position) = (p.run, p.position)
CROSS JOIN LATERAL unnest(e.actions, p.start_state || e.states, e.states, p.start_cost || e.costs, e.costs)
    WITH ORDINALITY AS s (action, before, after, cost_before, cost_after, step)
WHERE s.action IS NOT NULL;

-- A run for agents has only its jobs to do, but keeps a core for five minutes after its last result.
CREATE OR REPLACE VIEW backlog AS
SELECT toolchain, count(*) AS runs, sum(remaining)::bigint AS episodes, sum(seconds) AS core_seconds,
       sum(greatest(1, least(remaining, greatest(claimed, ceil(seconds / patience)))))::bigint AS cores_wanted
FROM store.run r,
     LATERAL (
         SELECT count(worker) AS claimed, CASE WHEN for_agents THEN 1 ELSE 60 END AS patience,
                CASE WHEN for_agents THEN coalesce(sum(j.episodes), 0) ELSE r.episodes - r.episodes_done END
                    - coalesce(sum(j.episodes) FILTER (WHERE parked), 0) AS remaining
         FROM store.job j
         WHERE j.run = r.key
     ) AS jobs,
     LATERAL (
         SELECT remaining * coalesce(episode_seconds, 2e-7 * (config ->> 'length')::integer * ir_count / programs)
     ) AS estimate (seconds)
WHERE status = 'running' AND (remaining > 0 OR answered_at > now() - interval '5 minutes')
GROUP BY toolchain;

CREATE FUNCTION store.refuse(code text, message text) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    RAISE USING ERRCODE = code, MESSAGE = message;
END
$$;

-- Puts episodes into jobs of about a quarter of a second each, and tells the coordinator. Until a run has been
-- timed, a step is taken to cost 0.2 microseconds for each instruction, or a hundred times that with a finish.
CREATE FUNCTION store.add_agent_jobs(ids bigint[]) RETURNS void LANGUAGE plpgsql
SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET plan_cache_mode = force_generic_plan SET enable_seqscan = off
SET jit = off AS $$
DECLARE
    job record;
BEGIN
    FOR job IN
        INSERT INTO store.job (run, position, first_episode, episodes, agent_episodes, home, lane, published_at, due_at)
        SELECT run, position, 0, count(*), array_agg(id ORDER BY id), home, lane, now(), clock_timestamp() + interval '2 seconds'
        FROM (
            SELECT e.id, e.client, e.run, e.position, e.home, e.lane,
                   sum(greatest(1, cardinality(e.actions))) OVER (PARTITION BY e.run, e.position, e.home, e.lane ORDER BY e.id) - 1
            FROM store.agent_episode e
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
        PERFORM pg_notify('phasemill_steps', concat_ws(' ', toolchain, job.id, job.run, job.position, job.home, job.lane))
        FROM store.run WHERE key = job.run;
    END LOOP;
END
$$;

CREATE FUNCTION store.client_id(wanted text) RETURNS integer LANGUAGE plpgsql AS $$
DECLARE
    known integer := (SELECT id FROM store.client WHERE name = wanted);
BEGIN
    IF known IS NOT NULL THEN
        RETURN known;
    ELSIF NOT coalesce(length(wanted) BETWEEN 1 AND 200, false) THEN
        PERFORM store.refuse('PM001', 'a client''s name has 1 to 200 characters');
    END IF;
    INSERT INTO store.client (name) VALUES (wanted) ON CONFLICT DO NOTHING;
    RETURN (SELECT id FROM store.client WHERE name = wanted);
END
$$;

CREATE FUNCTION store.check_items(items anyarray) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    IF items IS NULL OR array_ndims(items) > 1 THEN
        PERFORM store.refuse('PM001', 'an array is NULL or has several dimensions');
    ELSIF cardinality(items) > 100000 THEN
        PERFORM store.refuse('PM001', format('a call takes at most 100000 items, and this has %s', cardinality(items)));
    END IF;
END
$$;

CREATE FUNCTION store.require_open(wanted integer) RETURNS void LANGUAGE sql
BEGIN ATOMIC
    SELECT store.refuse('PM005', CASE
        WHEN NOT for_agents THEN format('the run "%s" is not for agents; make one with `phasemill run --policy agent`', name)
        ELSE format('the run "%s" is %s', name, concat_ws(': ', status, error)) END)
    FROM store.run
    WHERE key = wanted AND NOT (for_agents AND status = 'running');
END;

-- Records a call under its key. If it has been made before, this returns the episodes that it opened.
CREATE FUNCTION store.earlier_call(who integer, call_key text, call_run integer, arguments text) RETURNS bigint[]
LANGUAGE plpgsql AS $$
DECLARE
    earlier store.agent_call;
    ours uuid := encode(substr(sha256(convert_to(arguments, 'UTF8')), 1, 16), 'hex');
BEGIN
    IF length(call_key) > 200 THEN
        PERFORM store.refuse('PM001', 'a key has at most 200 characters');
    END IF;
    INSERT INTO store.agent_call VALUES (who, call_key, coalesce(call_run, 0), ours) ON CONFLICT DO NOTHING;
    IF FOUND THEN
        RETURN NULL;
    END IF;
    SELECT * INTO earlier FROM store.agent_call WHERE client = who AND key = call_key;
    IF earlier.digest <> ours THEN
        PERFORM store.refuse('PM004', format('the key "%s" was used for another call', call_key));
    END IF;
    RETURN coalesce(earlier.opened, '{}');
END
$$;

-- Adds an episode for each of `positions`. With a parent, it has that one's first steps.
CREATE FUNCTION store.open_episodes(
    who integer, call_key text, in_run integer, positions integer[], model store.agent_episode, step integer
) RETURNS bigint[] LANGUAGE plpgsql AS $$
DECLARE
    ids bigint[];
BEGIN
    PERFORM store.require_open(in_run);
    WITH counted AS (
        INSERT INTO store.agent_count AS c
        SELECT in_run, wanted, count(*) FROM unnest(positions) AS wanted GROUP BY wanted ORDER BY wanted
        ON CONFLICT (run, position) DO UPDATE SET episodes = c.episodes + excluded.episodes
        RETURNING c.position, c.episodes
    ), added AS (
        INSERT INTO store.agent_episode (client, run, position, episode, submitted, parent, parent_step, home, lane)
        SELECT who, in_run, c.position, c.episodes - row_number() OVER (PARTITION BY c.position ORDER BY place DESC),
               coalesce(step, 0), model.id, step, model.home, model.lane
        FROM unnest(positions) WITH ORDINALITY AS asked (wanted, place)
        JOIN counted c ON c.position = wanted
        ORDER BY place
        RETURNING id
    )
    SELECT coalesce(array_agg(id ORDER BY id), '{}') INTO ids FROM added;
    PERFORM store.add_agent_jobs(ids);
    UPDATE store.agent_call SET opened = ids WHERE client = who AND key = call_key;
    RETURN ids;
END
$$;

-- Raises the reason why steps of an episode, which are given in their order, cannot be taken.
CREATE FUNCTION store.refuse_steps(who integer, wanted bigint, steps integer[], names text[], chances double precision[]) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    e store.agent_episode;
    r store.run;
    bad record;
BEGIN
    SELECT * INTO e FROM store.agent_episode WHERE id = wanted AND client = who;
    IF NOT FOUND THEN
        PERFORM store.refuse('PM001', format('this client has no episode %s', coalesce(wanted::text, 'NULL')));
    END IF;
    PERFORM store.require_open(e.run);
    SELECT * INTO r FROM store.run WHERE key = e.run;
    FOR bad IN SELECT * FROM unnest(steps, names, chances) WITH ORDINALITY AS s (step, name, chance, place) LOOP
        IF e.done OR e.submitted + bad.place > (r.config ->> 'length')::integer THEN
            PERFORM store.refuse('PM002', format('episode %s has ended: %s', wanted, CASE
                WHEN e.reached < e.answered THEN format('its step %s failed', e.answered)
                ELSE format('the run "%s" allows %s steps', r.name, r.config ->> 'length') END));
        ELSIF bad.step IS DISTINCT FROM e.submitted + bad.place THEN
            PERFORM store.refuse('PM003', format(
                'the next step of episode %s is %s, not %s', wanted, e.submitted + bad.place, coalesce(bad.step::text, 'NULL')));
        ELSIF array_position(r.action_names, bad.name) IS NULL OR r.config -> 'without' ? bad.name THEN
            PERFORM store.refuse('PM001', format(
                'the run "%s" has no action "%s"; agent.runs lists its actions', r.name, left(bad.name, 200)));
        ELSIF NOT bad.chance BETWEEN 0 AND 1 THEN
            PERFORM store.refuse('PM001', format('a probability is from 0 to 1, and %s is not', bad.chance));
        END IF;
    END LOOP;
    PERFORM store.refuse('PM003', format('episode %s changed during the call', wanted));
END
$$;

CREATE SCHEMA agent;

CREATE FUNCTION agent.open_many(client text, run text, programs text[], key text DEFAULT NULL) RETURNS bigint[]
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET plan_cache_mode = force_generic_plan AS $$
DECLARE
    who integer := store.client_id(client);
    in_run integer := (SELECT r.key FROM store.run r WHERE r.name = run);
    positions integer[];
    earlier bigint[];
BEGIN
    PERFORM store.check_items(programs);
    IF in_run IS NULL THEN
        PERFORM store.refuse('PM001', format('there is no run "%s"; agent.runs lists them', left(run, 200)));
    END IF;
    positions := ARRAY(
        SELECT (SELECT p.position FROM store.run_program p WHERE p.run = in_run AND p.name = program)
        FROM unnest(programs) AS program
    );
    IF array_position(positions, NULL) IS NOT NULL THEN
        PERFORM store.require_open(in_run);
        PERFORM store.refuse('PM001', format('the run "%s" has no program "%s"; agent.programs lists them',
                                             run, left(programs[array_position(positions, NULL)], 200)));
    END IF;
    IF key IS NOT NULL THEN
        earlier := store.earlier_call(who, key, in_run, ('open', run, programs)::text);
    END IF;
    RETURN coalesce(earlier, store.open_episodes(who, key, in_run, positions, NULL, NULL));
END
$$;

CREATE FUNCTION agent.open(client text, run text, program text, key text DEFAULT NULL) RETURNS bigint LANGUAGE sql
RETURN (agent.open_many(client, run, ARRAY[program], key))[1];

CREATE FUNCTION agent.fork(client text, episode bigint, step integer, key text DEFAULT NULL) RETURNS bigint
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    who integer := store.client_id(client);
    model store.agent_episode;
    earlier bigint[];
BEGIN
    SELECT * INTO model FROM store.agent_episode e WHERE e.id = fork.episode AND e.client = who;
    IF NOT FOUND THEN
        PERFORM store.refuse('PM001', format('this client has no episode %s', coalesce(episode::text, 'NULL')));
    ELSIF NOT coalesce(step BETWEEN 0 AND model.reached, false) THEN
        PERFORM store.refuse('PM003', format('episode %s has no state at step %s', episode, coalesce(step::text, 'NULL')));
    ELSIF key IS NOT NULL THEN
        earlier := store.earlier_call(who, key, model.run, ('fork', episode, step)::text);
    END IF;
    RETURN (coalesce(earlier, store.open_episodes(who, key, model.run, ARRAY[model.position], model, step)))[1];
END
$$;

-- The settings keep to one plan, which finds and locks episodes by id and in its order, as workers do.
CREATE FUNCTION agent.submit_many(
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
    IF (cardinality(steps), cardinality(actions), cardinality(coalesce(probabilities::text[], actions)))
       IS DISTINCT FROM (cardinality(episodes), cardinality(episodes), cardinality(episodes)) THEN
        PERFORM store.refuse('PM001', 'the arrays of episodes, steps, actions and probabilities differ in length');
    ELSIF key IS NOT NULL AND store.earlier_call(
        who, key, (SELECT e.run FROM store.agent_episode e WHERE e.id = episodes[1]),
        ('submit', episodes, steps, actions, probabilities)::text
    ) IS NOT NULL THEN
        RETURN;
    END IF;

    WITH asked AS MATERIALIZED (
        SELECT s.id, array_agg(s.step) AS numbers, array_agg(s.name) AS names, array_agg(s.chance) AS chances,
               count(*)::integer AS added, bool_and(s.chance BETWEEN 0 AND 1) IS NOT false AS likely
        FROM (
            SELECT * FROM unnest(episodes, steps, actions, probabilities) WITH ORDINALITY AS s (id, step, name, chance, place)
            ORDER BY s.id, s.place
        ) AS s
        GROUP BY s.id
        ORDER BY s.id
    ), rules AS MATERIALIZED (
        -- Appending nothing to the names decompresses them once.
        SELECT r.key, r.action_names || '{}' AS action_names, (r.config ->> 'length')::integer AS length, r.config -> 'without' AS without
        FROM store.run r
        WHERE r.status = 'running' AND r.key = ANY (ARRAY(SELECT DISTINCT e.run FROM store.agent_episode e WHERE e.id = ANY (episodes)))
    ), moved AS (
        UPDATE store.agent_episode e
        SET submitted = e.submitted + a.added, probabilities = e.probabilities || a.chances,
            actions = e.actions || ARRAY(
                SELECT (array_position(r.action_names, n) - 1)::smallint FROM rules r, unnest(a.names) AS n WHERE r.key = e.run
            )
        FROM asked a
        WHERE e.id = a.id AND e.client = who AND NOT e.done AND a.likely
          AND a.numbers = ARRAY(SELECT generate_series(e.submitted + 1, e.submitted + a.added))
          AND (SELECT e.submitted + a.added <= r.length AND a.names <@ r.action_names AND NOT r.without ?| a.names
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

CREATE FUNCTION agent.submit(
    client text, episode bigint, step integer, action text, probability double precision DEFAULT NULL, key text DEFAULT NULL
) RETURNS void LANGUAGE sql
RETURN agent.submit_many(client, ARRAY[episode], ARRAY[step], ARRAY[action], ARRAY[probability], key);

CREATE FUNCTION agent.listen(client text) RETURNS void
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    EXECUTE format('LISTEN phasemill_client_%s', store.client_id(client));
END
$$;

-- The sum keeps the search for a state on the index by id.
CREATE VIEW agent.results AS
SELECT c.name AS client, a.cursor, a.episode AS episode_id, r.name AS run, p.name AS program, a.step::integer,
       r.action_names[a.action + 1] AS action, coalesce(a.failure, 'ok') AS status, a.detail, a.done, a.changed,
       store.hex(a.state) AS state, a.cost, a.fall::double precision / nullif(p.start_cost, 0) AS reward, p.start_cost,
       p.o3_cost, p.oz_cost, s.ir_count, text_size, data_size, bss_size, executed, est_cycles, autophase, instcount, profile,
       function_profile, probe, runtime, runtime_samples, runtime_spread, runtime_host, machine_code,
       function_cycles, ir
FROM store.client c
JOIN store.agent_result a ON a.client = c.id
LEFT JOIN store.run r ON r.key = a.run
LEFT JOIN store.run_program p ON (p.run, p.position) = (a.run, a.position)
LEFT JOIN store.observed s ON (s.id, s.run + 0, s.position) = (store.hex(a.state), a.run, a.position);

-- It bounds a poll, which thus costs the same however many results wait.
CREATE FUNCTION store.next_cursor(wanted text, after bigint) RETURNS bigint
LANGUAGE plpgsql STABLE SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN (SELECT min(cursor) FROM store.agent_result
            WHERE client = (SELECT id FROM store.client WHERE name = wanted) AND cursor > after);
END
$$;

CREATE FUNCTION agent.poll(client text, after bigint, most integer DEFAULT 1000) RETURNS SETOF agent.results
LANGUAGE sql STABLE
BEGIN ATOMIC
    SELECT * FROM agent.results r
    WHERE r.client = poll.client AND r.cursor > after AND r.cursor < (SELECT store.next_cursor(poll.client, after) + most)
    ORDER BY r.cursor;
END;

CREATE VIEW agent.runs AS
SELECT name, v.status, v.error, (v.config ->> 'length')::integer AS length, v.config ->> 'reward' AS reward,
       ARRAY(SELECT jsonb_array_elements_text(v.config #> '{measure,observe}')) AS observe, r.action_names AS actions,
       ARRAY(SELECT jsonb_array_elements_text(v.config -> 'without')) AS without, v.config,
       live.coordinators, live.workers
FROM runs v
JOIN store.run r USING (name),
     LATERAL (
         SELECT count(*) FILTER (WHERE role = 'coordinator') AS coordinators, count(*) FILTER (WHERE role = 'worker') AS workers
         FROM store.process p
         WHERE p.alive_until > now() AND p.toolchain = r.toolchain
     ) AS live
WHERE r.for_agents;

CREATE VIEW agent.programs AS
SELECT r.name AS run, p.name AS program, c.ir_count, p.start_cost, p.o3_cost, p.oz_cost
FROM store.run r
JOIN store.run_program p ON p.run = r.key
JOIN store.content c ON c.id = p.content
WHERE r.for_agents;

CREATE VIEW agent.episodes AS
SELECT e.id, c.name AS client, r.name AS run, p.name AS program, e.episode, e.submitted, nullif(e.answered, -1) AS answered,
       e.done, e.parent, e.parent_step
FROM store.agent_episode e
JOIN store.client c ON c.id = e.client
JOIN store.run r ON r.key = e.run
JOIN store.run_program p ON (p.run, p.position) = (e.run, e.position);
