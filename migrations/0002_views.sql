-- The stable interface. docs/sql.md describes it.

CREATE FUNCTION store.numbers(packed bytea) RETURNS bigint[] LANGUAGE plpgsql IMMUTABLE STRICT PARALLEL SAFE AS $$
DECLARE
    numbers bigint[] := '{}';
    number bigint := 0;
    shift integer := 0;
    byte bigint;
BEGIN
    FOR place IN 0 .. length(packed) - 1 LOOP
        byte := get_byte(packed, place);
        IF byte < 128 THEN
            numbers := numbers || (number | (byte << shift));
            number := 0;
            shift := 0;
        ELSE
            number := number | ((byte - 128) << shift);
            shift := shift + 7;
        END IF;
    END LOOP;
    RETURN numbers;
END
$$;

CREATE FUNCTION store.profile(packed bytea) RETURNS jsonb LANGUAGE sql STABLE STRICT PARALLEL SAFE
SECURITY DEFINER SET search_path = pg_catalog
RETURN (
    SELECT coalesce(jsonb_object_agg(
        (SELECT name FROM store.feature WHERE observation = 'profile' AND index = counter.index), count), '{}')
    FROM (
        SELECT (sum(numbers[place]) OVER (ORDER BY place))::integer AS index, numbers[place + 1] AS count
        FROM store.numbers(packed) AS numbers, generate_series(1, cardinality(numbers), 2) AS place
    ) AS counter
);

CREATE FUNCTION store.probe(packed bytea, names text[]) RETURNS jsonb LANGUAGE sql IMMUTABLE STRICT PARALLEL SAFE
RETURN (
    SELECT coalesce(jsonb_object_agg(names[numbers[place] + 1], (zigzag >> 1) # -(zigzag & 1)), '{}')
    FROM store.numbers(packed) AS numbers, generate_series(1, cardinality(numbers), 2) AS place,
         LATERAL (SELECT nullif(numbers[place + 1], 0) - 1) AS change (zigzag)
);

CREATE FUNCTION store.names(actions smallint[], names text[]) RETURNS text[] LANGUAGE sql IMMUTABLE STRICT PARALLEL SAFE
RETURN ARRAY(SELECT names[action + 1] FROM unnest(actions) AS action);

CREATE VIEW runs AS
SELECT name, status, config, llvm_version, programs, episodes, episodes_done, steps_done, failures, created_at,
       finished_at, error
FROM store.run;

CREATE VIEW programs AS
SELECT p.name, store.hex(c.id) AS id,
       CASE WHEN c.reference IS NOT NULL THEN true WHEN c.not_runnable IS NOT NULL THEN false END AS runnable,
       c.ir_count, p.license,
       c.not_runnable AS reason, (c.reference -> 'noisy')::boolean AS noisy,
       ARRAY(SELECT corpus FROM store.corpus_member m WHERE (m.name, m.content) = (p.name, p.content) ORDER BY 1) AS corpora
FROM store.program p
JOIN store.content c ON c.id = p.content;

CREATE VIEW run_programs AS
SELECT r.name AS run, p.name AS program, store.hex(p.content) AS program_id, store.hex(p.start_state) AS start_state,
       p.start_cost, p.o3_cost, p.oz_cost, p.best_cost, store.names(p.best_actions, r.action_names) AS best_actions
FROM store.run r
JOIN store.run_program p ON p.run = r.key;

CREATE VIEW episodes AS
SELECT r.name AS run, p.name AS program, e.episode, store.names(e.actions, r.action_names) AS actions,
       coalesce(e.failure, 'ok') AS status, p.start_cost,
       CASE WHEN e.failure IS NULL THEN e.costs[cardinality(e.costs)] END AS final_cost, p.o3_cost, p.oz_cost,
       CASE WHEN e.failure IS NULL THEN store.hex(e.states[cardinality(e.states)]) END AS final_state, e.detail
FROM store.run r
JOIN store.run_program p ON p.run = r.key
JOIN store.episode e ON (e.run, e.position) = (p.run, p.position);

CREATE VIEW steps AS
SELECT r.name AS run, p.name AS program, e.episode, s.step::integer AS step, r.action_names[s.action + 1] AS action,
       CASE WHEN s.after IS NULL THEN e.failure ELSE 'ok' END AS status, s.before <> s.after AS changed,
       store.hex(s.before) AS state_before, store.hex(s.after) AS state_after, s.cost_before, s.cost_after,
       (s.cost_before - s.cost_after)::double precision / nullif(p.start_cost, 0) AS reward
FROM store.run r
JOIN store.run_program p ON p.run = r.key
JOIN store.episode e ON (e.run, e.position) = (p.run, p.position)
CROSS JOIN LATERAL unnest(e.actions, p.start_state || e.states, e.states, p.start_cost || e.costs, e.costs)
    WITH ORDINALITY AS s (action, before, after, cost_before, cost_after, step)
WHERE s.action IS NOT NULL;

CREATE VIEW states AS
SELECT r.name AS run, p.name AS program, store.hex(s.id) AS id, s.ir_count::bigint, s.text_size, s.data_size, s.bss_size,
       s.executed, s.est_cycles, store.numbers(s.autophase) AS autophase, store.numbers(s.instcount) AS instcount,
       store.profile(s.profile) AS profile,
       (SELECT jsonb_object_agg(name, store.profile(packed))
        FROM unnest(s.function_names, s.function_profiles) AS f (name, packed)) AS function_profile,
       store.probe(s.probe, r.action_names) AS probe,
       floor(t.relative * p.start_nanoseconds + 0.5)::bigint AS runtime, t.samples AS runtime_samples,
       t.spread AS runtime_spread, t.host AS runtime_host, store.hex(s.code) AS machine_code
FROM store.run r
JOIN store.run_program p ON p.run = r.key
JOIN store.state s ON (s.run, s.position) = (p.run, p.position)
LEFT JOIN store.timing t ON (t.run, t.position, t.code) = (s.run, s.position, s.code);

CREATE VIEW findings AS
SELECT kind, program, actions, signature, count
FROM (
    SELECT DISTINCT ON (kind, program, signature) *, count(*) OVER (PARTITION BY kind, program, signature) AS count
    FROM (
        SELECT e.failure AS kind, p.name AS program, store.names(e.actions, r.action_names) AS actions,
               CASE WHEN p.start_cost IS NULL THEN 'start' ELSE r.action_names[e.actions[cardinality(e.actions)] + 1] END
                   || ': ' || e.detail AS signature
        FROM store.episode e
        JOIN store.run_program p ON (p.run, p.position) = (e.run, e.position)
        JOIN store.run r ON r.key = e.run
        WHERE e.failure IS NOT NULL
        UNION ALL
        SELECT 'nondeterminism', program, actions, 'a rebuild did not give ' || store.hex(expected)
        FROM store.mismatch
    ) AS seen
    ORDER BY kind, program, signature, cardinality(actions), actions
) AS shortest;

CREATE VIEW features AS
SELECT observation, index, name FROM store.feature;
