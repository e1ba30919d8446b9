-- Creates Phasemill's database and a login for each role. An administrator runs it once, with psql 15 or later
-- and the six passwords in the environment:
--
--   psql "$ADMIN_URL" -f deploy/database.sql [-v database=NAME]
--
-- The owner then runs `phasemill migrate`, which grants the others their privileges. Logins that exist, as when the
-- database is made again for a restore, keep their passwords.
\set ON_ERROR_STOP on
\if :{?database}
\else
    \set database phasemill
\endif
\set owner :database _owner
\getenv owner_password OWNER_PASSWORD
\getenv coordinator_password COORDINATOR_PASSWORD
\getenv worker_password WORKER_PASSWORD
\getenv client_password CLIENT_PASSWORD
\getenv reader_password READER_PASSWORD
\getenv agent_password AGENT_PASSWORD

SELECT format('CREATE ROLE %I LOGIN PASSWORD %L', :'database' || '_' || role, password)
FROM (VALUES ('owner', :'owner_password'), ('coordinator', :'coordinator_password'), ('worker', :'worker_password'),
             ('client', :'client_password'), ('reader', :'reader_password'), ('agent', :'agent_password'))
    AS login (role, password)
WHERE NOT EXISTS (SELECT FROM pg_roles WHERE rolname = :'database' || '_' || role)
\gexec

-- A managed server's administrator is no superuser, and can give a database only to a role that it is in.
GRANT :"owner" TO CURRENT_USER;
CREATE DATABASE :"database" OWNER :"owner" ENCODING 'UTF8' TEMPLATE template0;
REVOKE ALL ON DATABASE :"database" FROM PUBLIC;
