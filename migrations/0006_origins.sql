-- What exports need: where each program came from, what its id was made of, and which runs were imported.

-- Programs that share a mark, directly or through others, have one origin. A mark is a digest of a source's
-- text, of its path, of its folder's path or of the start state, or else an origin that an export brought.
-- Marks outlive their program, so that removing it moves none of its relatives to another side.
CREATE TABLE store.mark (
    content uuid,
    digest uuid,
    kind text NOT NULL CONSTRAINT mark_kind CHECK (kind IN ('origin', 'source', 'state', 'name', 'file', 'folder')),
    -- When the command that first recorded it began, in microseconds.
    import bigint NOT NULL,
    CONSTRAINT mark_key PRIMARY KEY (content, digest)
);
CREATE INDEX mark_by_digest ON store.mark (digest);

-- The sources of earlier programs are unknown, so their names stand in. A name is the file's path inside the
-- folder that was given, and stays the same under other flags.
CREATE FUNCTION store.name_marks(name text) RETURNS TABLE (digest uuid, kind text) LANGUAGE sql IMMUTABLE
BEGIN ATOMIC
    SELECT encode(substr(sha256(convert_to(kind || ':' || text, 'UTF8')), 1, 16), 'hex')::uuid, kind
    FROM (VALUES ('name', name), ('folder', substring(name FROM '^(.*)/'))) AS parts (kind, text)
    WHERE text IS NOT NULL;
END;

INSERT INTO store.mark
SELECT id, start_state, 'state', 0 FROM store.content
UNION
SELECT content, digest, kind, 0 FROM store.program, store.name_marks(name);

-- What the author says that the program does. It is part of the id, which an import checks. Without an exit
-- code, it was not recorded.
ALTER TABLE store.content ADD expected_output bytea, ADD expected_exit_code smallint;
-- Likewise, the start state of the program that a config derived this one from.
ALTER TABLE store.content ADD source_state uuid;

-- An imported run's results were not measured here, so no other run takes them over.
ALTER TABLE store.run ADD imported boolean NOT NULL DEFAULT false;
