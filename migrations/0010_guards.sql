-- The `guards` observation.
ALTER TABLE store.state ADD guards bigint, ADD guards_failed bigint;

CREATE OR REPLACE VIEW store.observed AS
SELECT s.run, s.position, store.hex(s.id) AS id, s.ir_count::bigint, s.text_size, s.data_size, s.bss_size, s.executed,
       s.est_cycles, store.numbers(s.autophase) AS autophase, store.numbers(s.instcount) AS instcount,
       store.profile(s.profile) AS profile,
       (SELECT jsonb_object_agg(name, store.profile(packed))
        FROM unnest(s.function_names, s.function_profiles) AS f (name, packed)) AS function_profile,
       store.probe(s.probe, r.action_names) AS probe,
       floor(t.relative * p.start_nanoseconds + 0.5)::bigint AS runtime, t.samples AS runtime_samples,
       t.spread AS runtime_spread, t.host AS runtime_host, store.hex(s.code) AS machine_code, s.function_cycles, s.ir,
       s.guards, s.guards_failed
FROM store.state s
-- Outer joins on a key are dropped where nothing is selected from them.
LEFT JOIN store.run r ON r.key = s.run
LEFT JOIN store.run_program p ON (p.run, p.position) = (s.run, s.position)
LEFT JOIN store.timing t ON (t.run, t.position, t.code) = (s.run, s.position, s.code);

CREATE OR REPLACE VIEW states AS
SELECT r.name AS run, p.name AS program, id, s.ir_count, text_size, data_size, bss_size, executed, est_cycles, autophase,
       instcount, profile, function_profile, probe, runtime, runtime_samples, runtime_spread, runtime_host, machine_code,
       function_cycles, ir, guards, guards_failed
FROM store.run r
JOIN store.run_program p ON p.run = r.key
JOIN store.observed s ON (s.run, s.position) = (p.run, p.position);

CREATE OR REPLACE VIEW agent.results AS
SELECT c.name AS client, a.cursor, a.episode AS episode_id, r.name AS run, p.name AS program, a.step::integer,
       r.action_names[a.action + 1] AS action, coalesce(a.failure, 'ok') AS status, a.detail, a.done, a.changed,
       store.hex(a.state) AS state, a.cost, a.fall::double precision / nullif(p.start_cost, 0) AS reward, p.start_cost,
       p.o3_cost, p.oz_cost, s.ir_count, text_size, data_size, bss_size, executed, est_cycles, autophase, instcount, profile,
       function_profile, probe, runtime, runtime_samples, runtime_spread, runtime_host, machine_code,
       function_cycles, ir, guards, guards_failed
FROM store.client c
JOIN store.agent_result a ON a.client = c.id
LEFT JOIN store.run r ON r.key = a.run
LEFT JOIN store.run_program p ON (p.run, p.position) = (a.run, a.position)
LEFT JOIN store.observed s ON (s.id, s.run + 0, s.position) = (store.hex(a.state), a.run, a.position);

-- Its `*` was expanded when it was made.
CREATE OR REPLACE FUNCTION agent.poll(client text, after bigint, most integer DEFAULT 1000) RETURNS SETOF agent.results
LANGUAGE sql STABLE
BEGIN ATOMIC
    SELECT * FROM agent.results r
    WHERE r.client = poll.client AND r.cursor > after AND r.cursor < (SELECT store.next_cursor(poll.client, after) + most)
    ORDER BY r.cursor;
END;
