INSERT INTO store.feature (observation, index, name)
SELECT $1, place - 1, name FROM unnest($2::text[]) WITH ORDINALITY AS names (name, place)
ON CONFLICT DO NOTHING
