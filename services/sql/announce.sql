WITH swept AS (DELETE FROM store.process WHERE alive_until < now() - interval '1 hour' AND id <> $1)
INSERT INTO store.process (id, role, toolchain, cores, alive_until) VALUES ($1, $2, $3, $4, now() + $5)
ON CONFLICT (id) DO UPDATE SET alive_until = excluded.alive_until
