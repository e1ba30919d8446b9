-- Of the live coordinators, the one with the lowest id serves agents. This gives it the runs that have jobs,
-- and any other NULL.
SELECT CASE WHEN NOT EXISTS (
    SELECT FROM store.process WHERE role = 'coordinator' AND toolchain = $2 AND alive_until > now() AND id < $1
) THEN ARRAY(
    SELECT key FROM store.run r
    WHERE for_agents AND status = 'running' AND toolchain = $2 AND EXISTS (SELECT FROM store.job WHERE run = r.key)
) END
