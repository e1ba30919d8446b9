-- Each role: whether it exists, whether this login is in it, and what this login lacks of its privileges.
SELECT role, grantee, r.oid IS NOT NULL AS exists, coalesce(pg_has_role(r.oid, 'USAGE'), false) AS is_member,
       coalesce(array_agg(DISTINCT privilege || ' on ' || object) FILTER (WHERE NOT CASE
           WHEN kind = 'SCHEMA' THEN has_schema_privilege(object, privilege)
           -- Without this, even looking the name up is an error.
           WHEN NOT has_schema_privilege(substring(object FROM '^(.*)\.'), 'USAGE') THEN false
           WHEN kind = 'FUNCTION' THEN has_function_privilege(to_regproc(object), privilege)
           WHEN column_name IS NULL THEN has_table_privilege(object, privilege)
           ELSE has_column_privilege(object, column_name, privilege)
       END), '{}') AS lacking
FROM store.privilege
LEFT JOIN pg_roles r ON rolname = grantee
GROUP BY role, grantee, r.oid
ORDER BY role
