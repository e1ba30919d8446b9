-- The profile's names as a constant, each as the start of a member of a JSON object. An element of a JSON array is
-- found without passing over those before it, which one of a text array is not.
DO $$
BEGIN
    EXECUTE format(
        'CREATE OR REPLACE FUNCTION store.counter_keys() RETURNS jsonb LANGUAGE sql IMMUTABLE PARALLEL SAFE RETURN %L::jsonb',
        (SELECT jsonb_agg(to_json(name)::text || ':' ORDER BY index) FROM store.feature WHERE observation = 'profile'));
END
$$
