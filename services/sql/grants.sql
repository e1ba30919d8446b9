-- Who may do what. `phasemill migrate` applies this file each time, after the migrations.
--
-- Roles belong to a whole server, so they are named after the database: `phasemill_worker` in `phasemill`.
-- An owner who may not create roles grants to those that an administrator has made.

-- Grants that were made by hand, to other roles, stay.
DO $$
DECLARE
    former record;
BEGIN
    FOR former IN
        SELECT DISTINCT grantee, kind, object FROM store.privilege JOIN pg_roles ON rolname = grantee
        WHERE CASE kind WHEN 'SCHEMA' THEN to_regnamespace(object)::oid WHEN 'FUNCTION' THEN to_regproc(object)::oid
                        ELSE to_regclass(object)::oid END IS NOT NULL
    LOOP
        EXECUTE format('REVOKE ALL ON %s %s FROM %I', former.kind, former.object, former.grantee);
    END LOOP;
END
$$;
DELETE FROM store.privilege;

-- Each list is split at white space. A function goes by its name alone.
INSERT INTO store.privilege (role, grantee, privilege, object, column_name)
SELECT DISTINCT role, current_database() || '_' || role, privilege, object, column_name
FROM (VALUES
    -- Every command checks the schema's version.
    ('agent reader client coordinator worker', 'SELECT', '_sqlx_migrations', NULL),

    -- An agent has the interface in docs/agents.md, and nothing under it.
    ('agent reader client', 'USAGE', 'agent', NULL),
    ('agent reader client', 'SELECT', 'agent.results agent.runs agent.programs agent.episodes features', NULL),
    ('agent client', 'EXECUTE', 'agent.open agent.open_many agent.submit agent.submit_many agent.fork agent.poll
                                 agent.listen store.next_cursor', NULL),

    -- `status` and `doctor`.
    ('reader client coordinator worker', 'USAGE', 'store', NULL),
    ('reader client coordinator worker', 'SELECT', 'runs parked_jobs store.run store.process', NULL),
    ('reader client coordinator worker', 'SELECT', 'store.installation store.privilege', NULL),

    -- The views, and what `show` rebuilds a state from.
    ('reader client', 'SELECT', 'programs run_programs episodes steps states findings backlog', NULL),
    ('reader client', 'SELECT', 'store.content store.run_program store.episode store.state', NULL),
    -- What `export` reads beside those.
    ('reader client', 'SELECT', 'store.timing store.program store.corpus_member store.mark', NULL),

    -- A client imports programs, and starts, cancels, resumes, verifies and deletes runs. It adds no result.
    ('client', 'SELECT INSERT', 'store.content store.program store.corpus_member store.mismatch store.disagreement
                                 store.run store.lease store.run_program store.mark', NULL),
    ('client', 'UPDATE', 'store.content', 'reference not_runnable expected_output expected_exit_code'),
    ('client', 'UPDATE', 'store.program', 'license language source target'),
    ('client', 'UPDATE', 'store.corpus_member', 'content tags'),
    ('client', 'SELECT INSERT UPDATE DELETE', 'store.adding', NULL),
    ('client', 'DELETE', 'store.corpus_member', NULL),
    ('client', 'UPDATE', 'store.job', 'worker published_at due_at errors deaths parked'),
    ('client coordinator', 'UPDATE', 'store.run', 'status error'),
    ('client', 'SELECT DELETE', 'store.run store.lease store.job store.run_program store.episode store.state
                                 store.timing store.program store.content store.mismatch store.agent_episode
                                 store.agent_result store.agent_call store.agent_count', NULL),

    -- The default config only gains versions, each under its editor's own name.
    ('reader client', 'SELECT', 'configs store.config', NULL),
    ('client', 'INSERT', 'store.config', 'version settings edits'),

    -- Searches. The worker that ends the first round of a tuning begins the second.
    ('reader client', 'SELECT', 'evaluations best shared store.evaluation store.winner store.shared', NULL),
    ('client', 'DELETE', 'store.evaluation store.winner store.shared', NULL),
    ('client', 'SELECT INSERT DELETE', 'store.input', NULL),
    ('worker', 'SELECT', 'store.input', NULL),
    ('worker', 'SELECT INSERT', 'store.evaluation store.winner store.shared', NULL),
    ('worker', 'UPDATE', 'store.lease', 'next_position next_episode'),
    ('worker', 'UPDATE', 'store.run_program', 'own_steps'),

    -- `ui`, and what it is told by triggers.
    ('reader client', 'SELECT', 'progress improvements store.improvement', NULL),
    ('reader client', 'EXECUTE', 'store.findings', NULL),
    ('client', 'DELETE', 'store.improvement', NULL),
    ('worker', 'INSERT', 'store.improvement', NULL),
    ('worker', 'UPDATE', 'store.run', 'states_measured'),
    ('worker', 'UPDATE', 'store.run_program', 'best_episode'),

    ('coordinator worker', 'SELECT', 'store.run_program store.job store.lease', NULL),
    ('coordinator worker', 'INSERT DELETE', 'store.process', NULL),
    ('coordinator worker', 'UPDATE', 'store.process', 'alive_until'),
    ('coordinator worker', 'DELETE', 'store.job', NULL),
    ('coordinator worker', 'UPDATE', 'store.job', 'worker published_at due_at error parked'),
    ('coordinator worker', 'UPDATE', 'store.lease', 'coordinator expires_at'),

    -- A coordinator cuts runs into jobs. It reads no code, episode or state.
    ('coordinator', 'SELECT', 'store.content', 'id ir_count reference'),
    ('coordinator', 'INSERT', 'store.job', NULL),
    ('coordinator', 'EXECUTE', 'store.new_job_id', NULL),
    ('coordinator', 'UPDATE', 'store.job', 'deaths'),
    ('coordinator', 'UPDATE', 'store.lease', 'next_position next_episode'),

    -- A worker adds results. It removes none, and changes only agents' episodes, which grow.
    ('worker', 'SELECT', 'store.content', NULL),
    ('worker', 'SELECT INSERT', 'store.episode store.state store.timing', NULL),
    ('worker', 'UPDATE', 'store.job', 'errors attempt'),
    ('worker', 'UPDATE', 'store.run', 'status error episodes_done steps_done failures finished_at core_seconds
                                       job_seconds episode_seconds episodes answered_at'),
    ('worker', 'UPDATE', 'store.run_program', 'start_cost o3_cost oz_cost start_nanoseconds best_cost best_actions'),
    ('worker', 'SELECT', 'store.agent_episode store.client', NULL),
    ('worker', 'UPDATE', 'store.agent_episode', 'answered reached done actions probabilities home lane'),
    ('worker', 'UPDATE', 'store.client', 'cursor'),
    ('worker', 'SELECT INSERT', 'store.agent_history', NULL),
    ('worker', 'UPDATE', 'store.agent_history', 'actions states costs failure detail patches probabilities'),
    ('worker', 'INSERT', 'store.agent_result', NULL),
    ('worker', 'EXECUTE', 'store.add_agent_jobs store.asked store.answer store.record_states', NULL)
) AS line (roles, privileges, objects, columns)
CROSS JOIN regexp_split_to_table(roles, '\s+') AS role
CROSS JOIN regexp_split_to_table(privileges, '\s+') AS privilege
CROSS JOIN regexp_split_to_table(objects, '\s+') AS object
LEFT JOIN regexp_split_to_table(columns, '\s+') AS column_name ON true;

DO $$
DECLARE
    wanted record;
BEGIN
    -- Everybody may call a function until that is revoked.
    FOR wanted IN SELECT DISTINCT object FROM store.privilege WHERE kind = 'FUNCTION' LOOP
        EXECUTE format('REVOKE ALL ON FUNCTION %s FROM PUBLIC', wanted.object);
    END LOOP;

    -- Postgres would cut a longer name short, and two roles or two databases could then share it.
    FOR wanted IN SELECT DISTINCT grantee FROM store.privilege WHERE octet_length(grantee) <= 63 LOOP
        BEGIN
            EXECUTE format('CREATE ROLE %I', wanted.grantee);
        EXCEPTION WHEN duplicate_object OR insufficient_privilege THEN
        END;
    END LOOP;

    FOR wanted IN SELECT DISTINCT grantee FROM store.privilege JOIN pg_roles ON rolname = grantee LOOP
        EXECUTE format('GRANT CONNECT ON DATABASE %I TO %I', current_database(), wanted.grantee);
    END LOOP;

    FOR wanted IN SELECT p.* FROM store.privilege p JOIN pg_roles ON rolname = grantee LOOP
        EXECUTE format('GRANT %s %s ON %s %s TO %I', wanted.privilege, '(' || quote_ident(wanted.column_name) || ')',
                       wanted.kind, wanted.object, wanted.grantee);
    END LOOP;
END
$$;
