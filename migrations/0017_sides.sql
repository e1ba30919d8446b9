-- Of the episodes `ids`, those whose next action is their first that has a family, each with that family's side. One
-- side has those of reg2mem, dse, gvn-hoist, early-cse and instcombine, and the other those of reassociate, sccp,
-- jump-threading, newgvn, gvn and mem2reg. Two engines then repeat 5 to 8% of the work, and 16 to 22% if episodes are
-- dealt out in turn.
-- A program has none here if nearly all would be on one side, which would leave the other engines idle.
CREATE OR REPLACE FUNCTION store.agent_sides(ids bigint[]) RETURNS TABLE (id bigint, side integer) LANGUAGE sql STABLE AS $$
    WITH asked AS MATERIALIZED (
        SELECT * FROM store.agent_episode e WHERE e.id = ANY (ids) AND e.actions <> '{}'
    ), spaces AS MATERIALIZED (
        SELECT r.key, array_agg(side ORDER BY a.place) AS sides,
               array_agg((a.place - 1)::smallint) FILTER (WHERE side IS NOT NULL) AS weighty
        FROM store.run r,
             jsonb_array_elements(r.config #> '{space,actions}') WITH ORDINALITY AS a (action, place),
             LATERAL (SELECT CASE WHEN a.action ->> 'family' IN ('1', '2', '3', '7', '8') THEN 0
                                  WHEN a.action ->> 'family' IN ('4', '5', '6', '9', '10', '11') THEN 1 END) AS s (side)
        WHERE r.key = ANY (ARRAY(SELECT DISTINCT run FROM asked))
        GROUP BY r.key
    ), parting AS (
        SELECT e.id, side, avg(side) OVER (PARTITION BY e.run, e.position) AS share
        FROM asked e
        JOIN spaces s ON s.key = e.run, LATERAL (SELECT s.sides[e.actions[1] + 1] AS side) AS next
        WHERE side IS NOT NULL AND NOT EXISTS (
            SELECT FROM store.episode h
            WHERE (h.run, h.position, h.episode) = (e.run, e.position, e.episode) AND h.actions && s.weighty
            OFFSET 0
        )
    )
    SELECT id, side FROM parting WHERE share BETWEEN 0.2 AND 0.8
$$;
