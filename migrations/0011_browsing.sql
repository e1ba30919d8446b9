-- What the pages of `phasemill ui` need in order to answer without reading a whole run, and quicker views.

ALTER TABLE store.run
    -- How many states engines have measured for it. Of earlier runs that is unknown.
    ADD states_measured bigint,
    -- Steps and episodes a second as of `paced_at`, in means that forget at the rate of `store.memory`.
    ADD step_pace double precision NOT NULL DEFAULT 0,
    ADD episode_pace double precision NOT NULL DEFAULT 0,
    ADD paced_at timestamptz;
ALTER TABLE store.run ALTER states_measured SET DEFAULT 0;

-- Results arrive a job at a time, so a mean has to span several jobs.
CREATE FUNCTION store.memory(job_seconds double precision) RETURNS double precision LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN greatest(20, 4 * job_seconds);

-- What is left of a mean after some time. Postgres takes an underflow for an error.
CREATE FUNCTION store.faded(since timestamptz, job_seconds double precision) RETURNS double precision LANGUAGE sql
RETURN exp(-least(50, greatest(1e-6, date_part('epoch', clock_timestamp() - since) / store.memory(job_seconds))));

CREATE FUNCTION store.keep_pace() RETURNS trigger LANGUAGE plpgsql SET search_path = pg_catalog AS $$
DECLARE
    kept double precision := store.faded(OLD.paced_at, NEW.job_seconds);
    memory double precision := store.memory(NEW.job_seconds);
BEGIN
    -- Rounding keeps a pace that only fades from underflowing.
    NEW.step_pace := round((OLD.step_pace * kept + (NEW.steps_done - OLD.steps_done) / memory) * 1e12) / 1e12;
    NEW.episode_pace := round((OLD.episode_pace * kept + (NEW.episodes_done - OLD.episodes_done) / memory) * 1e12) / 1e12;
    NEW.paced_at := clock_timestamp();
    RETURN NEW;
END
$$;
CREATE TRIGGER run_keeps_pace BEFORE UPDATE OF steps_done ON store.run FOR EACH ROW EXECUTE FUNCTION store.keep_pace();

CREATE VIEW progress AS
SELECT name AS run,
       CASE WHEN status = 'running' THEN step_pace * weight
            WHEN NOT imported THEN steps_done / nullif(date_part('epoch', finished_at - created_at), 0)
       END AS steps_per_second,
       CASE WHEN status = 'running' AND NOT for_agents AND (cores > 0 OR kept > 0.3)
            THEN (episodes - episodes_done) / nullif(episode_pace * weight, 0) END AS seconds_left,
       workers, cores,
       CASE WHEN policy IN ('random', 'no-repeat', 'list', 'exhaustive') AND NOT imported
            THEN 1 - states_measured::double precision / nullif(steps_done, 0) END AS reused
FROM store.run r,
     LATERAL (
         SELECT count(DISTINCT worker) AS workers, count(worker) AS cores
         FROM store.job WHERE run = r.key AND due_at > now()
     ) AS claimed,
     store.faded(paced_at, job_seconds) AS kept,
     -- A young run has not had the time to fill its mean.
     LATERAL (SELECT kept / (1 - store.faded(created_at, job_seconds))) AS pace (weight);

-- An episode that passes through the best cost.
ALTER TABLE store.run_program ADD best_episode integer;

CREATE FUNCTION store.find_best_episodes(wanted integer) RETURNS void LANGUAGE sql
BEGIN ATOMIC
    UPDATE store.run_program p
    SET best_episode = (
        SELECT episode FROM store.episode e
        WHERE (e.run, e.position) = (p.run, p.position) AND (p.best_cost = ANY (costs) OR p.best_cost = p.start_cost)
        ORDER BY episode LIMIT 1)
    WHERE run = wanted AND best_cost IS NOT NULL;
END;
SELECT store.find_best_episodes(key) FROM store.run;

-- Each fall of a program's best cost. Earlier and imported runs have none.
CREATE TABLE store.improvement (
    run integer NOT NULL,
    position integer NOT NULL,
    cost bigint NOT NULL,
    stored_at timestamptz NOT NULL DEFAULT clock_timestamp()
);
CREATE INDEX improvement_by_program ON store.improvement (run, position);

CREATE FUNCTION store.note_improvement() RETURNS trigger LANGUAGE plpgsql SET search_path = pg_catalog AS $$
BEGIN
    INSERT INTO store.improvement VALUES (NEW.run, NEW.position, NEW.best_cost);
    RETURN NULL;
END
$$;
CREATE TRIGGER program_notes_improvement AFTER UPDATE OF best_cost ON store.run_program FOR EACH ROW
WHEN (NEW.best_cost < coalesce(OLD.best_cost, NEW.start_cost)) EXECUTE FUNCTION store.note_improvement();
CREATE TRIGGER winner_notes_improvement AFTER INSERT ON store.winner FOR EACH ROW
WHEN (NEW.best_cost < NEW.baseline_cost) EXECUTE FUNCTION store.note_improvement();

CREATE VIEW improvements AS
SELECT r.name AS run, p.name AS program, min(i.stored_at) AS stored_at, i.cost
FROM store.run r
JOIN store.run_program p ON p.run = r.key
JOIN store.improvement i ON (i.run, i.position) = (p.run, p.position)
GROUP BY r.name, p.name, i.cost;

-- The findings among up to `most` failed episodes and as many evaluations of each run, with where each example is.
-- Failures are grouped before their actions are named, which is what takes the time.
CREATE FUNCTION store.findings(most bigint)
RETURNS TABLE (kind text, program text, actions text[], signature text, count bigint, run text, episode integer,
               evaluation integer)
LANGUAGE sql STABLE SECURITY DEFINER SET search_path = pg_catalog SET enable_sort = off SET jit = off
BEGIN ATOMIC
    SELECT DISTINCT ON (kind, program, signature)
           kind, program, actions, signature, (sum(count) OVER (PARTITION BY kind, program, signature))::bigint, run,
           episode, evaluation
    FROM (
        SELECT e.kind, p.name AS program, store.names(e.example[4:]::smallint[], r.action_names) AS actions,
               CASE WHEN is_episode AND p.start_cost IS NULL AND r.policy <> 'tune' OR e.last IS NULL THEN 'start'
                    ELSE r.action_names[e.last + 1] END || ': ' || e.detail AS signature,
               e.count, r.name AS run, e.example[2] AS episode, e.example[3] AS evaluation
        FROM store.run r
        CROSS JOIN LATERAL (
            SELECT position, kind, detail, number IS NULL AS is_episode, actions[cardinality(actions)] AS last, count(*),
                   min(ARRAY[cardinality(actions), episode, number] || actions::integer[]) AS example
            FROM (
                (SELECT position, episode, NULL::integer AS number, failure AS kind, actions, detail
                 FROM store.episode WHERE run = r.key AND failure IS NOT NULL LIMIT most)
                UNION ALL
                (SELECT position, episode, number, failure, actions, detail
                 FROM store.evaluation WHERE run = r.key AND failure IS NOT NULL LIMIT most)
                UNION ALL
                SELECT position, episode, NULL, 'mismatch', actions, detail FROM store.disagreement WHERE run = r.key
            ) AS failed
            GROUP BY 1, 2, 3, 4, 5
        ) AS e
        -- The order keeps the search on the primary key, even for a run that the planner has not yet seen.
        CROSS JOIN LATERAL (
            SELECT name, start_cost FROM store.run_program
            WHERE run = r.key AND position >= e.position ORDER BY position LIMIT 1
        ) AS p
        UNION ALL
        SELECT 'nondeterminism', program, actions, 'a rebuild did not give ' || store.hex(expected), 1, NULL, NULL, NULL
        FROM store.mismatch
    ) AS seen
    ORDER BY kind, program, signature, cardinality(actions), actions, run;
END;

CREATE OR REPLACE VIEW findings AS SELECT kind, program, actions, signature, count FROM store.findings(NULL);

-- Most numbers take one byte, and plpgsql's time goes by the number of statements.
CREATE OR REPLACE FUNCTION store.numbers(packed bytea) RETURNS bigint[] LANGUAGE plpgsql IMMUTABLE STRICT PARALLEL SAFE AS $$
DECLARE
    numbers bigint[] := '{}';
    number bigint := 0;
    shift integer := 0;
BEGIN
    FOR place IN 0 .. length(packed) - 1 LOOP
        IF get_byte(packed, place) >= 128 THEN
            number := number | ((get_byte(packed, place) - 128)::bigint << shift);
            shift := shift + 7;
        ELSIF shift = 0 THEN
            numbers := numbers || get_byte(packed, place)::bigint;
        ELSE
            numbers := numbers || (number | (get_byte(packed, place)::bigint << shift));
            number := 0;
            shift := 0;
        END IF;
    END LOOP;
    RETURN numbers;
END
$$;

-- services/sql/name_counters.sql makes store.counter_keys. Looking each name up in store.feature takes three times as long.
CREATE OR REPLACE FUNCTION store.profile(packed bytea) RETURNS jsonb LANGUAGE plpgsql STABLE STRICT PARALLEL SAFE
SECURITY DEFINER SET search_path = pg_catalog AS $$
DECLARE
    numbers bigint[] := store.numbers(packed);
    members text[] := '{}';
    counter integer := 0;
BEGIN
    FOR place IN 1 .. cardinality(numbers) BY 2 LOOP
        counter := counter + numbers[place];
        members := members || ((store.counter_keys() ->> counter) || numbers[place + 1]::text);
    END LOOP;
    RETURN '{' || array_to_string(members, ',') || '}';
END
$$;

-- In a select list, `unnest` does not first copy each array to a table, which saves a quarter of the time. The steps
-- are numbered by another `unnest`, since the planner would take `generate_series` for a thousand rows.
CREATE OR REPLACE VIEW steps AS
SELECT r.name AS run, p.name AS program, e.episode, s.step, r.action_names[s.action + 1] AS action,
       CASE WHEN s.after IS NULL THEN e.failure ELSE 'ok' END AS status, s.before <> s.after AS changed,
       store.hex(s.before) AS state_before, store.hex(s.after) AS state_after, s.cost_before, s.cost_after,
       (s.cost_before - s.cost_after)::double precision / nullif(p.start_cost, 0) AS reward,
       CASE r.policy WHEN 'random' THEN 1::double precision / r.choices
                     WHEN 'no-repeat' THEN 1::double precision / (r.choices - s.step + 1)
                     ELSE e.probabilities[s.step] END AS probability
FROM store.run r
JOIN store.run_program p ON p.run = r.key
JOIN store.episode e ON (e.run, e.position) = (p.run, p.position)
CROSS JOIN LATERAL (
    SELECT unnest(e.actions), unnest(p.start_state || e.states), unnest(e.states), unnest(p.start_cost || e.costs),
           unnest(e.costs), unnest(array_positions(array_fill(true, ARRAY[cardinality(e.actions)]), true))
) AS s (action, before, after, cost_before, cost_after, step)
WHERE s.action IS NOT NULL;
