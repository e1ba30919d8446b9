-- `tune` makes steps that give each function of one program an order of its own.

-- Their pipelines. In this program's sequences they are numbered on from the run's actions.
ALTER TABLE store.run_program ADD own_steps text[] NOT NULL DEFAULT '{}';

CREATE OR REPLACE VIEW evaluations AS
SELECT r.name AS run, p.name AS program, e.episode, e.number, store.names(e.actions, r.action_names || p.own_steps) AS actions,
       coalesce(e.failure, 'ok') AS status, e.observation, e.cost, store.hex(e.state) AS state, e.detail
FROM store.run r
JOIN store.run_program p ON p.run = r.key
JOIN store.evaluation e ON (e.run, e.position) = (p.run, p.position);

CREATE OR REPLACE VIEW best AS
SELECT r.name AS run, p.name AS program, store.names(w.actions, r.action_names || p.own_steps) AS passes, w.baseline_cost,
       w.best_cost, w.baseline_cost::double precision / nullif(w.best_cost, 0) AS gain,
       store.hex(p.start_state) AS state_before, store.hex(w.state) AS state_after,
       w.unchecked IS NULL AND w.state IS NOT NULL AS checked, w.unchecked, p.is_test, w.evaluations, w.cpu_seconds
FROM store.run r
JOIN store.run_program p ON p.run = r.key
CROSS JOIN LATERAL (
    SELECT * FROM store.winner WHERE (run, position) = (p.run, p.position) ORDER BY round DESC LIMIT 1
) AS w;

-- Failures are grouped before their actions are named, which is what takes the time.
CREATE OR REPLACE FUNCTION store.findings(most bigint)
RETURNS TABLE (kind text, program text, actions text[], signature text, count bigint, run text, episode integer,
               evaluation integer)
LANGUAGE sql STABLE SECURITY DEFINER SET search_path = pg_catalog SET enable_sort = off SET jit = off
BEGIN ATOMIC
    SELECT DISTINCT ON (kind, program, signature)
           kind, program, actions, signature, (sum(count) OVER (PARTITION BY kind, program, signature))::bigint, run,
           episode, evaluation
    FROM (
        SELECT e.kind, p.name AS program, store.names(e.example[4:]::smallint[], r.action_names || p.own_steps) AS actions,
               CASE WHEN is_episode AND p.start_cost IS NULL AND r.policy <> 'tune' OR e.last IS NULL THEN 'start'
                    ELSE coalesce(r.action_names[e.last + 1], 'only') END || ': ' || e.detail AS signature,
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
            SELECT name, start_cost, own_steps FROM store.run_program
            WHERE run = r.key AND position >= e.position ORDER BY position LIMIT 1
        ) AS p
        UNION ALL
        SELECT 'nondeterminism', program, actions, 'a rebuild did not give ' || store.hex(expected), 1, NULL, NULL, NULL
        FROM store.mismatch
    ) AS seen
    ORDER BY kind, program, signature, cardinality(actions), actions, run;
END;
