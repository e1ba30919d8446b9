SELECT count(*) FILTER (WHERE role = 'coordinator') AS coordinators, count(*) FILTER (WHERE role = 'worker') AS workers,
       coalesce(sum(cores), 0) AS cores
FROM store.process
WHERE alive_until > now() AND toolchain = $1
