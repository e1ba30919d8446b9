-- What `phasemill migrate` last granted; services/sql/grants.sql fills it. The next migration takes back
-- exactly this, also in a copy of the database under another name, and `phasemill doctor` checks it.
CREATE TABLE store.privilege (
    role text NOT NULL,
    grantee text NOT NULL,
    privilege text NOT NULL,
    -- A table or view, or for EXECUTE a function with the types of its arguments.
    object text NOT NULL,
    -- NULL stands for the whole table.
    column_name text
);
