-- What `phasemill migrate` last granted; services/sql/grants.sql fills it. The next migration takes back
-- exactly this, also in a copy of the database under another name, and `phasemill doctor` checks it.
CREATE TABLE store.privilege (
    role text NOT NULL,
    grantee text NOT NULL,
    privilege text NOT NULL,
    kind text GENERATED ALWAYS AS (
        CASE privilege WHEN 'USAGE' THEN 'SCHEMA' WHEN 'EXECUTE' THEN 'FUNCTION' ELSE 'TABLE' END
    ) STORED,
    object text NOT NULL,
    -- NULL stands for the whole table.
    column_name text
);
