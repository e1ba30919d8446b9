-- Searches and `tune`. docs/tune.md describes them.

-- Its winner is never tried on another program.
ALTER TABLE store.run_program ADD is_test boolean NOT NULL DEFAULT false;

-- A program's inputs beside those of its content. Only `tune` runs them.
CREATE TABLE store.input (
    content uuid CONSTRAINT input_of_content REFERENCES store.content ON DELETE CASCADE,
    number integer,
    held_out boolean NOT NULL,
    args text[] NOT NULL,
    stdin bytea NOT NULL,
    file_paths text[] NOT NULL,
    file_contents bytea[] NOT NULL,
    reference jsonb NOT NULL,
    CONSTRAINT input_key PRIMARY KEY (content, number)
);

-- A sequence that a search tried. Its actions are all deterministic, and only its last state was measured.
CREATE TABLE store.evaluation (
    run integer,
    position integer,
    -- The episode that was searched for, or the round of `tune`.
    episode integer,
    number integer,
    actions smallint[] NOT NULL,
    observation text NOT NULL,
    state uuid,
    cost bigint,
    failure text,
    detail text,
    -- Many evaluations of a search reach the same state, and only the first is indexed by it.
    is_first boolean NOT NULL,
    CONSTRAINT evaluation_key PRIMARY KEY (run, position, episode, number)
);
CREATE INDEX evaluation_by_state ON store.evaluation USING hash (store.hex(state)) WHERE is_first;
CREATE INDEX evaluation_failures ON store.evaluation (run) WHERE failure IS NOT NULL;

-- Where the tuning of a program stood after a round.
CREATE TABLE store.winner (
    run integer,
    position integer,
    round smallint,
    baseline_cost bigint,
    best_cost bigint,
    state uuid,
    actions smallint[] NOT NULL,
    unchecked text,
    evaluations bigint NOT NULL,
    cpu_seconds double precision NOT NULL,
    -- By rank in store.shared.
    shared_costs bigint[] NOT NULL,
    CONSTRAINT winner_key PRIMARY KEY (run, position, round)
);

-- The winners of the first round that the second tries on every program.
CREATE TABLE store.shared (
    run integer,
    rank integer,
    position integer NOT NULL,
    actions smallint[] NOT NULL,
    CONSTRAINT shared_key PRIMARY KEY (run, rank)
);

CREATE VIEW evaluations AS
SELECT r.name AS run, p.name AS program, e.episode, e.number, store.names(e.actions, r.action_names) AS actions,
       coalesce(e.failure, 'ok') AS status, e.observation, e.cost, store.hex(e.state) AS state, e.detail
FROM store.run r
JOIN store.run_program p ON p.run = r.key
JOIN store.evaluation e ON (e.run, e.position) = (p.run, p.position);

CREATE VIEW best AS
SELECT r.name AS run, p.name AS program, store.names(w.actions, r.action_names) AS passes, w.baseline_cost,
       w.best_cost, w.baseline_cost::double precision / nullif(w.best_cost, 0) AS gain,
       store.hex(p.start_state) AS state_before, store.hex(w.state) AS state_after,
       w.unchecked IS NULL AND w.state IS NOT NULL AS checked, w.unchecked, p.is_test, w.evaluations, w.cpu_seconds
FROM store.run r
JOIN store.run_program p ON p.run = r.key
CROSS JOIN LATERAL (
    SELECT * FROM store.winner WHERE (run, position) = (p.run, p.position) ORDER BY round DESC LIMIT 1
) AS w;

CREATE VIEW shared AS
SELECT r.name AS run, s.rank, store.names(s.actions, r.action_names) AS passes, source.name AS found_on,
       p.name AS program, p.is_test, w.baseline_cost, w.shared_costs[s.rank] AS cost
FROM store.run r
JOIN store.shared s ON s.run = r.key
JOIN store.run_program source ON (source.run, source.position) = (s.run, s.position)
JOIN store.run_program p ON p.run = r.key
JOIN store.winner w ON (w.run, w.position, w.round) = (p.run, p.position, 1);

CREATE OR REPLACE VIEW findings AS
SELECT kind, program, actions, signature, count
FROM (
    SELECT DISTINCT ON (kind, program, signature) *, count(*) OVER (PARTITION BY kind, program, signature) AS count
    FROM (
        SELECT e.kind, p.name AS program, store.names(e.actions, r.action_names) AS actions,
               CASE WHEN is_episode AND p.start_cost IS NULL AND r.policy <> 'tune' OR e.actions = '{}' THEN 'start'
                    ELSE r.action_names[e.actions[cardinality(e.actions)] + 1] END || ': ' || e.detail AS signature
        FROM (
            SELECT run, position, failure AS kind, actions, detail, true AS is_episode
            FROM store.episode WHERE failure IS NOT NULL
            UNION ALL
            SELECT run, position, failure, actions, detail, false FROM store.evaluation WHERE failure IS NOT NULL
            UNION ALL
            SELECT run, position, 'mismatch', actions, detail, true FROM store.disagreement
        ) AS e
        JOIN store.run_program p ON (p.run, p.position) = (e.run, e.position)
        JOIN store.run r ON r.key = e.run
        UNION ALL
        SELECT 'nondeterminism', program, actions, 'a rebuild did not give ' || store.hex(expected)
        FROM store.mismatch
    ) AS seen
    ORDER BY kind, program, signature, cardinality(actions), actions
) AS shortest;
