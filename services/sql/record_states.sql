-- OFFSET 0 keeps the check on the index by id, however few rows the planner believes the program to have.
INSERT INTO store.state
SELECT * FROM unnest($1::store.state[]) AS new
WHERE NOT EXISTS (
    SELECT FROM (SELECT run, position FROM store.state WHERE store.hex(id) = store.hex(new.id) OFFSET 0) AS old
    WHERE (old.run, old.position) = (new.run, new.position)
)
