-- A greedy agent in plain SQL. At each step it tries every action on a fork, and goes on from the best.
--
--   phasemill run builtin --name play --policy agent --reward ir-count
--   psql "$PHASEMILL_DATABASE_URL" -f examples/agent.sql
--
-- Work starts at a commit, so the loop commits after each call. It has no way to wait for a notification, and naps.
DO $$
DECLARE
    me text := 'greedy-' || gen_random_uuid();
    actions text[] := (SELECT r.actions FROM agent.runs r WHERE r.name = 'play');
    best agent.results;
    found agent.results;
    seen bigint := 0;
    -- Each try has two results: the state at the fork, and its own step.
    awaited integer := 1;
BEGIN
    PERFORM agent.open(me, 'play', 'n-body');
    LOOP
        COMMIT;
        WHILE (SELECT count(*) FROM agent.poll(me, seen)) < awaited LOOP
            PERFORM pg_sleep(0.01);
        END LOOP;
        SELECT * INTO found FROM agent.poll(me, seen) ORDER BY cost, step, action LIMIT 1;
        SELECT max(cursor) INTO seen FROM agent.poll(me, seen);
        EXIT WHEN found.cost >= best.cost;
        best := found;
        RAISE NOTICE 'step %: % leaves %', best.step, coalesce(best.action, 'the start'), best.cost;
        EXIT WHEN best.done;
        PERFORM agent.submit(me, agent.fork(me, best.episode_id, best.step), best.step + 1, action)
        FROM unnest(actions) AS action;
        awaited := 2 * cardinality(actions);
    END LOOP;
END
$$;
