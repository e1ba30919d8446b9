-- Cancelling, deleting and verifying runs, narrowing and parking jobs, and the signal for scaling.

ALTER TABLE store.run
    DROP CONSTRAINT run_status,
    ADD CONSTRAINT run_status CHECK (status IN ('running', 'finished', 'parked', 'cancelled', 'deleting')),
    -- How long its stored jobs kept a core.
    ADD core_seconds double precision NOT NULL DEFAULT 0,
    -- Moving means of that, which favour the latest jobs.
    ADD job_seconds double precision,
    ADD episode_seconds double precision;
CREATE INDEX run_is_running ON store.run (toolchain) WHERE status = 'running';

-- A message names its job by id, and may outlive a restore from backup, which sets sequences back. With the
-- clock in it, an id is never given to other episodes.
CREATE SEQUENCE store.job_count MINVALUE 0 MAXVALUE 1048575 CYCLE;
CREATE FUNCTION store.new_job_id() RETURNS bigint LANGUAGE sql SECURITY DEFINER SET search_path = pg_catalog
RETURN (extract(epoch FROM clock_timestamp())::bigint << 20) | nextval('store.job_count');
ALTER TABLE store.job ALTER id DROP IDENTITY;
ALTER TABLE store.job ALTER id SET DEFAULT store.new_job_id();

-- A job is claimed if it has a worker, else queued if it has `published_at`, and else waits for `due_at`.
ALTER TABLE store.job
    ADD published_at timestamptz,
    -- How often it, or a job that it was cut from, has lost its worker or engine.
    ADD deaths integer NOT NULL DEFAULT 0,
    -- What a worker that has only this job in hand is about to try.
    ADD attempt text,
    -- Why its last try failed.
    ADD error text,
    -- It is not tried again until its run is resumed.
    ADD parked boolean NOT NULL DEFAULT false;
CREATE INDEX job_by_run ON store.job (run);
-- For deleting a program, whose foreign key is checked from this side.
CREATE INDEX program_by_content ON store.program (content);

-- Stored episodes that `verify` could not repeat.
CREATE TABLE store.disagreement (
    run integer CONSTRAINT disagreement_of_run REFERENCES store.run ON DELETE CASCADE,
    position integer,
    episode integer,
    -- Up to the first step that differs.
    actions smallint[] NOT NULL,
    detail text NOT NULL,
    CONSTRAINT disagreement_key PRIMARY KEY (run, position, episode)
);

CREATE OR REPLACE VIEW findings AS
SELECT kind, program, actions, signature, count
FROM (
    SELECT DISTINCT ON (kind, program, signature) *, count(*) OVER (PARTITION BY kind, program, signature) AS count
    FROM (
        SELECT e.kind, p.name AS program, store.names(e.actions, r.action_names) AS actions,
               CASE WHEN p.start_cost IS NULL OR e.actions = '{}' THEN 'start'
                    ELSE r.action_names[e.actions[cardinality(e.actions)] + 1] END || ': ' || e.detail AS signature
        FROM (
            SELECT run, position, failure AS kind, actions, detail FROM store.episode WHERE failure IS NOT NULL
            UNION ALL
            SELECT run, position, 'mismatch', actions, detail FROM store.disagreement
        ) AS e
        JOIN store.run_program p ON (p.run, p.position) = (e.run, e.position)
        JOIN store.run r ON r.key = e.run
        UNION ALL
        SELECT 'nondeterminism', program, actions, 'a rebuild did not give ' || store.hex(expected)
        FROM store.mismatch
    ) AS seen
    ORDER BY kind, program, signature, cardinality(actions), actions
) AS shortest;

CREATE VIEW parked_jobs AS
SELECT r.name AS run, p.name AS program, j.episodes, j.error AS reason
FROM store.job j
JOIN store.run r ON r.key = j.run
JOIN store.run_program p ON (p.run, p.position) = (j.run, j.position)
WHERE j.parked;

-- It is worked out from the runs and not from the queue, so it needs no coordinator and no worker. A run wants
-- the cores that would finish it in a minute, and those that it is using. Until a job has been timed, a step is
-- taken to cost 0.2 microseconds for each instruction.
CREATE VIEW backlog AS
SELECT toolchain, count(*) AS runs, sum(remaining)::bigint AS episodes, sum(seconds) AS core_seconds,
       sum(least(remaining, greatest(1, claimed, ceil(seconds / 60))))::bigint AS cores_wanted
FROM store.run r,
     LATERAL (
         SELECT count(worker) AS claimed,
                r.episodes - r.episodes_done - coalesce(sum(j.episodes) FILTER (WHERE parked), 0) AS remaining
         FROM store.job j
         WHERE j.run = r.key
     ) AS jobs,
     LATERAL (
         SELECT remaining * coalesce(episode_seconds, 2e-7 * (config ->> 'length')::integer * ir_count / programs)
     ) AS estimate (seconds)
WHERE status = 'running' AND remaining > 0
GROUP BY toolchain;
