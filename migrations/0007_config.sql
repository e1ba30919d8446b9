-- The default config. Each edit adds a version, and no row is ever changed.

CREATE TABLE store.config (
    version integer CONSTRAINT config_key PRIMARY KEY,
    settings jsonb NOT NULL,
    edits text[] NOT NULL,
    edited_by text NOT NULL DEFAULT session_user,
    edited_at timestamptz NOT NULL DEFAULT now()
);

INSERT INTO store.config (version, settings, edits)
VALUES (0, '{"setup": {"level": 2, "cpu": "x86-64", "features": [], "before": []}, "finish": []}', '{}');

-- A run takes over the episodes of one with an equal config, so earlier runs state the settings that they had.
UPDATE store.run SET config = jsonb_set(config, '{measure,setup}', (SELECT settings -> 'setup' FROM store.config));

CREATE VIEW configs AS
SELECT version, edits, (settings #> '{setup,level}')::integer AS level, settings #>> '{setup,cpu}' AS cpu,
       ARRAY(SELECT jsonb_array_elements_text(settings #> '{setup,features}')) AS features,
       ARRAY(SELECT jsonb_array_elements(settings #> '{setup,before}') ->> 'name') AS before,
       ARRAY(SELECT jsonb_array_elements(settings -> 'finish') ->> 'name') AS finish,
       edited_by, edited_at
FROM store.config;

-- The program that a config derived this one from.
ALTER TABLE store.content ADD source uuid;

-- A run holds only the derived program, so deleting it would leave the source behind.
CREATE FUNCTION store.release_source() RETURNS trigger LANGUAGE plpgsql SET search_path = pg_catalog AS $$
BEGIN
    IF NOT EXISTS (SELECT FROM store.run_program WHERE content = OLD.source)
       AND NOT EXISTS (SELECT FROM store.program JOIN store.corpus_member USING (name, content) WHERE content = OLD.source)
    THEN
        DELETE FROM store.program WHERE content = OLD.source;
        DELETE FROM store.content WHERE id = OLD.source;
    END IF;
    RETURN NULL;
END
$$;
CREATE TRIGGER content_releases_source AFTER DELETE ON store.content
FOR EACH ROW WHEN (OLD.source IS NOT NULL) EXECUTE FUNCTION store.release_source();
