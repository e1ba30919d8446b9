-- A suspect stays one, so that it harms no other job if it is still deadly.
UPDATE store.job j
SET worker = NULL, published_at = NULL, due_at = now(), errors = 0, deaths = least(deaths, $2), parked = false
FROM store.run r
WHERE r.key = $1 AND j.run = $1 AND (j.parked OR r.status IN ('parked', 'cancelled'))
