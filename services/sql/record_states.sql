-- OFFSET 0 keeps the check on the index by id, however few rows the planner believes the program to have.
-- The subquery hides the length of the array, or Postgres would plan this again for each short one.
INSERT INTO store.state
SELECT * FROM unnest((SELECT $1::store.state[])) AS new
WHERE NOT EXISTS (
    SELECT FROM (SELECT run, position FROM store.state WHERE store.hex(id) = store.hex(new.id) OFFSET 0) AS old
    WHERE (old.run, old.position) = (new.run, new.position)
)
