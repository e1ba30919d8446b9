-- A worker takes an agents' job in one statement and answers it in another, since round trips are most of a lone step.
-- The functions' settings keep to one plan, which finds rows by their keys however small the tables were when it was made.

CREATE TYPE store.request AS (
    id bigint, client integer, episode integer, answered integer, parent_step integer, actions smallint[],
    probabilities double precision[], stored store.episode
);

-- What an agents' job asks for. A fork starts from its parent's row, to which steps are only ever added.
DROP FUNCTION store.asked;
CREATE FUNCTION store.asked(ids bigint[]) RETURNS store.request[]
LANGUAGE plpgsql STABLE STRICT SET search_path = pg_catalog, pg_temp SET plan_cache_mode = force_generic_plan
SET enable_seqscan = off SET jit = off AS $$
BEGIN
    RETURN ARRAY(
        SELECT (a.id, a.client, a.episode, a.answered, a.parent_step, a.actions, a.probabilities, (
            SELECT e FROM store.episode e
            WHERE (e.run, e.position) = (a.run, a.position) AND e.episode = CASE
                WHEN a.answered >= 0 THEN a.episode
                ELSE (SELECT episode FROM store.agent_episode WHERE id = a.parent) END
        ))::store.request
        FROM store.agent_episode a
        WHERE a.id = ANY (ids)
        ORDER BY a.id
    );
END
$$;

-- The states that a job has reached, and what they show of their program.
CREATE TYPE store.harvest AS (
    run integer, position integer, start_cost bigint, o3_cost bigint, oz_cost bigint, best_cost bigint,
    best_actions smallint[], best_episode integer, states store.state[]
);

-- Other jobs write these rows too. They come late in a transaction, and always before the run's own, so locks are
-- held briefly and cannot form a cycle.
CREATE FUNCTION store.record_states(new store.harvest) RETURNS void
LANGUAGE plpgsql STRICT SET search_path = pg_catalog, pg_temp SET plan_cache_mode = force_generic_plan
SET enable_seqscan = off SET jit = off AS $$
BEGIN
    -- This also takes the lock under which states are added. Ties for the best cost go to the shorter and then to
    -- the lower list, so the winner does not depend on the order of jobs.
    UPDATE store.run_program p
    SET start_cost = coalesce(p.start_cost, new.start_cost), o3_cost = coalesce(p.o3_cost, new.o3_cost),
        oz_cost = coalesce(p.oz_cost, new.oz_cost),
        (best_cost, best_actions, best_episode) = (
            SELECT * FROM (VALUES (p.best_cost, p.best_actions, p.best_episode),
                                  (new.best_cost, new.best_actions, new.best_episode)) AS best (cost, actions, episode)
            ORDER BY cost NULLS LAST, cardinality(actions), actions, episode
            LIMIT 1
        )
    WHERE p.run = new.run AND p.position = new.position;

    -- OFFSET 0 keeps the check on the index by id, however few rows the planner believes the program to have.
    INSERT INTO store.state
    SELECT * FROM unnest(new.states) AS s
    WHERE NOT EXISTS (
        SELECT FROM (SELECT run, position FROM store.state WHERE store.hex(id) = store.hex(s.id) OFFSET 0) AS old
        WHERE (old.run, old.position) = (s.run, s.position)
    );
END
$$;

-- Where an episode stands after a job.
CREATE TYPE store.advance AS (id bigint, answered integer, taken integer, failed boolean, done boolean);

-- What a job adds to its run's totals. `step_seconds` is NULL if it took no step.
CREATE TYPE store.tally AS (
    run integer, opened bigint, done bigint, steps bigint, failures bigint, core_seconds double precision,
    step_seconds double precision
);

-- Stores a job's steps, numbers its results and wakes their client. It says whether the job was still there, and
-- raises PM005 if the run has been stopped.
CREATE FUNCTION store.answer(
    job bigint, by_worker bigint, by_lane smallint, advances store.advance[], histories store.episode[],
    harvest store.harvest, tally store.tally, results store.agent_result[]
) RETURNS boolean
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET plan_cache_mode = force_generic_plan SET enable_seqscan = off
SET enable_hashjoin = off SET enable_mergejoin = off SET jit = off AS $$
DECLARE
    who integer := results[1].client;
    waiting bigint[];
    newest bigint;
BEGIN
    DELETE FROM store.job j WHERE j.id = job;
    IF NOT FOUND THEN
        RETURN false;
    END IF;

    WITH advanced AS (
        UPDATE store.agent_episode e
        SET answered = a.answered, reached = a.answered - a.failed::integer, done = a.done,
            actions = CASE WHEN a.done THEN '{}' ELSE e.actions[a.taken + 1:] END,
            probabilities = CASE WHEN a.done THEN '{}' ELSE e.probabilities[a.taken + 1:] END,
            -- Any engine can start an episode, so until then it goes to one that is free.
            home = CASE WHEN a.answered > 0 THEN by_worker END, lane = CASE WHEN a.answered > 0 THEN by_lane END
        FROM unnest(advances) AS a
        WHERE e.id = a.id
        RETURNING e.id, e.actions
    )
    SELECT ARRAY(SELECT id FROM advanced WHERE actions <> '{}') INTO waiting;

    INSERT INTO store.agent_history SELECT * FROM unnest(histories)
    ON CONFLICT (run, position, episode) DO UPDATE
    SET actions = excluded.actions, states = excluded.states, costs = excluded.costs, failure = excluded.failure,
        detail = excluded.detail, patches = excluded.patches, probabilities = excluded.probabilities;

    -- Steps that were submitted meanwhile get a job of their own.
    IF waiting <> '{}' THEN
        PERFORM store.add_agent_jobs(waiting);
    END IF;
    IF harvest.run IS NOT NULL THEN
        PERFORM store.record_states(harvest);
    END IF;

    UPDATE store.run r
    SET episodes = r.episodes + tally.opened, episodes_done = r.episodes_done + tally.done,
        steps_done = r.steps_done + tally.steps, failures = r.failures + tally.failures,
        core_seconds = r.core_seconds + tally.core_seconds, answered_at = now(),
        episode_seconds = coalesce(0.75 * r.episode_seconds + 0.25 * tally.step_seconds, tally.step_seconds, r.episode_seconds)
    WHERE r.key = tally.run AND r.status = 'running';
    IF NOT FOUND THEN
        PERFORM store.refuse('PM005', 'the run has been stopped');
    END IF;

    UPDATE store.client SET cursor = cursor + cardinality(results) WHERE id = who RETURNING cursor INTO newest;
    INSERT INTO store.agent_result
    SELECT newest - cardinality(results) + cursor, episode, cost, fall, state, client, run, position, step, action, changed,
           done, failure, detail
    FROM unnest(results);
    PERFORM pg_notify('phasemill_client_' || who, newest::text);
    RETURN true;
END
$$;
