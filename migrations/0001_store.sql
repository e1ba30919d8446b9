-- The tables. They are private to Phasemill: the views in the next migration are the stable interface.
-- Ids are 128-bit hashes, kept as uuid because that type takes 16 bytes and no more.

CREATE SCHEMA store;

CREATE FUNCTION store.hex(id uuid) RETURNS text LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN encode(uuid_send(id), 'hex');

-- Its one row names this database's queues, so that several databases can share a broker.
CREATE TABLE store.installation (id uuid NOT NULL);
INSERT INTO store.installation VALUES (gen_random_uuid());

-- The names of the elements of the feature vectors. `phasemill migrate` fills it.
CREATE TABLE store.feature (
    observation text,
    index integer,
    name text NOT NULL,
    CONSTRAINT feature_key PRIMARY KEY (observation, index)
);

-- A start module with its inputs: all that a worker needs of a program.
CREATE TABLE store.content (
    id uuid CONSTRAINT content_key PRIMARY KEY,
    toolchain text NOT NULL,
    start_state uuid NOT NULL,
    ir_count bigint NOT NULL,
    bitcode bytea NOT NULL,
    args text[] NOT NULL,
    stdin bytea NOT NULL,
    file_paths text[] NOT NULL,
    file_contents bytea[] NOT NULL,
    libraries text[] NOT NULL,
    -- With neither of these, the program has not been run to its end yet.
    reference jsonb,
    not_runnable text,
    CONSTRAINT content_has_one_standing CHECK (reference IS NULL OR not_runnable IS NULL)
);

CREATE TABLE store.program (
    name text,
    content uuid CONSTRAINT program_has_content REFERENCES store.content,
    license text,
    CONSTRAINT program_key PRIMARY KEY (name, content)
);

CREATE TABLE store.corpus_member (
    corpus text,
    name text,
    content uuid NOT NULL,
    CONSTRAINT corpus_member_key PRIMARY KEY (corpus, name),
    CONSTRAINT corpus_member_is_program FOREIGN KEY (name, content) REFERENCES store.program
);
CREATE INDEX corpus_member_by_program ON store.corpus_member (name, content);

-- Coordinators and workers that serve every run. They refresh their rows while they live.
CREATE TABLE store.process (
    id bigint CONSTRAINT process_key PRIMARY KEY,
    role text NOT NULL CONSTRAINT process_role CHECK (role IN ('coordinator', 'worker')),
    toolchain text NOT NULL,
    cores integer NOT NULL,
    alive_until timestamptz NOT NULL
);

CREATE TABLE store.run (
    key integer GENERATED ALWAYS AS IDENTITY CONSTRAINT run_key PRIMARY KEY,
    name text NOT NULL CONSTRAINT run_name_is_unique UNIQUE,
    status text NOT NULL DEFAULT 'running' CONSTRAINT run_status CHECK (status IN ('running', 'finished', 'parked')),
    -- Why it is parked.
    error text,
    config jsonb NOT NULL,
    action_names text[] NOT NULL,
    llvm_version text NOT NULL,
    toolchain text NOT NULL,
    programs integer NOT NULL,
    -- The instructions of all its programs.
    ir_count bigint NOT NULL,
    episodes bigint NOT NULL,
    episodes_done bigint NOT NULL DEFAULT 0,
    steps_done bigint NOT NULL DEFAULT 0,
    failures bigint NOT NULL DEFAULT 0,
    created_at timestamptz NOT NULL DEFAULT now(),
    finished_at timestamptz
);

-- The coordinator's side of a run, apart from the row that every commit updates.
CREATE TABLE store.lease (
    run integer CONSTRAINT lease_key PRIMARY KEY CONSTRAINT lease_of_run REFERENCES store.run,
    coordinator bigint,
    expires_at timestamptz NOT NULL,
    -- The first episode that no job has had yet.
    next_position integer NOT NULL DEFAULT 0,
    next_episode integer NOT NULL DEFAULT 0
);

CREATE TABLE store.run_program (
    run integer CONSTRAINT run_program_of_run REFERENCES store.run,
    position integer,
    name text NOT NULL,
    content uuid NOT NULL CONSTRAINT run_program_has_content REFERENCES store.content,
    start_state uuid NOT NULL,
    start_cost bigint,
    o3_cost bigint,
    oz_cost bigint,
    -- The first measured runtime of the start state. Every other is a multiple of it, whatever its host.
    start_nanoseconds bigint,
    best_cost bigint,
    -- The actions that changed something on the way to the best cost.
    best_actions smallint[],
    CONSTRAINT run_program_key PRIMARY KEY (run, position),
    CONSTRAINT run_program_name_is_unique UNIQUE (run, name)
);
CREATE INDEX run_program_by_content ON store.run_program (content);

-- Work that has been published and not yet stored. The transaction that stores it deletes the row, which
-- makes a repeated message harmless.
CREATE TABLE store.job (
    id bigint GENERATED ALWAYS AS IDENTITY CONSTRAINT job_key PRIMARY KEY,
    run integer NOT NULL CONSTRAINT job_of_run REFERENCES store.run,
    position integer NOT NULL,
    -- A place in the order in which the coordinator hands episodes out, which is not that of their numbers.
    first_episode integer NOT NULL,
    episodes integer NOT NULL,
    worker bigint,
    errors integer NOT NULL DEFAULT 0,
    -- When it is published again, unless a worker has put that off.
    due_at timestamptz NOT NULL
);

-- The two large tables have no foreign keys, whose checks would cost more than the inserts.
CREATE TABLE store.episode (
    run integer,
    position integer,
    episode integer,
    -- The actions tried. After a failure there is one more of them than there are states and costs.
    actions smallint[] NOT NULL,
    states uuid[] NOT NULL,
    costs bigint[] NOT NULL,
    failure text,
    detail text,
    -- What its nondeterministic actions did. For each patch, in LEB128: the step, one more than the function's
    -- place (0 for the whole module) and the length; then its bytes.
    patches bytea,
    CONSTRAINT episode_key PRIMARY KEY (run, position, episode)
);
CREATE INDEX episode_failures ON store.episode (run) WHERE failure IS NOT NULL;

-- Vectors are LEB128 numbers, a quarter of the size of an array. A profile alternates the gap from the last
-- counter's index with a count.
CREATE TABLE store.state (
    id uuid NOT NULL,
    run integer NOT NULL,
    position integer NOT NULL,
    ir_count integer NOT NULL,
    -- Where the state was first seen, and so how it is rebuilt.
    episode integer NOT NULL,
    step smallint NOT NULL,
    text_size bigint,
    data_size bigint,
    bss_size bigint,
    executed bigint,
    est_cycles bigint,
    autophase bytea,
    instcount bytea,
    profile bytea,
    function_names text[],
    function_profiles bytea[],
    -- Alternates an action with 0 if it fails, or else one more than its zigzag-coded change in size.
    probe bytea,
    code uuid
);
-- Together these take less room than a unique index would. A writer holds its run_program row's lock while
-- it checks for a state and adds it.
CREATE INDEX state_by_id ON store.state USING hash (store.hex(id)) WITH (fillfactor = 90);
CREATE INDEX state_by_program ON store.state (run, position);

-- States with the same machine code share the first measurement of it.
CREATE TABLE store.timing (
    run integer,
    position integer,
    code uuid,
    relative double precision NOT NULL,
    samples bigint[] NOT NULL,
    spread double precision NOT NULL,
    host text NOT NULL,
    CONSTRAINT timing_key PRIMARY KEY (run, position, code)
);

-- States that came out differently when they were rebuilt.
CREATE TABLE store.mismatch (
    expected uuid,
    actual uuid,
    program text NOT NULL,
    actions text[] NOT NULL,
    CONSTRAINT mismatch_key PRIMARY KEY (expected, actual)
);
