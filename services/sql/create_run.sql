-- Large programs go first, so that no worker is left alone with one at the end.
WITH member AS (
    SELECT m.name, m.content AS id, c.start_state, c.ir_count, m.is_test IS TRUE AS is_test
    FROM unnest($6::text[], $7::uuid[], $11::boolean[]) AS m (name, content, is_test)
    -- A program that has gone fails the statement, and is not left out in silence.
    LEFT JOIN store.content c ON c.id = m.content
), run AS (
    INSERT INTO store.run (name, config, action_names, llvm_version, toolchain, programs, ir_count, episodes)
    SELECT coalesce($1, 'run-' || to_char(clock_timestamp() AT TIME ZONE 'UTC', 'YYYYMMDD-HH24MISS-MS')), $2, $3, $4, $5,
           count(*), sum(ir_count),
           -- A tuning that shares its winners searches each program twice.
           count(*) * CASE WHEN ($2 #>> '{search,tune,share}')::integer > 0 THEN 2 ELSE ($2 ->> 'episodes')::bigint END
    FROM member
    ON CONFLICT (name) DO NOTHING
    RETURNING key, name, for_agents
), leased AS (
    INSERT INTO store.lease (run, coordinator, expires_at)
    SELECT key, $8, now() + CASE WHEN $8::bigint IS NULL THEN '0' ELSE $9::interval END FROM run
    WHERE NOT for_agents
), placed AS (
    INSERT INTO store.run_program (run, position, name, content, start_state, is_test)
    SELECT key, row_number() OVER (ORDER BY ir_count DESC, member.name) - 1, member.name, id, start_state, is_test
    FROM run, member
)
SELECT key, name, pg_notify($10, '') FROM run
