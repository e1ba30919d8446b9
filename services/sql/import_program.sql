-- A licence that is already known here stays.
WITH named AS (
    INSERT INTO store.program (name, content, license) VALUES ($3, $4, $5)
    ON CONFLICT (name, content) DO UPDATE SET license = excluded.license WHERE program.license IS NULL
), derived AS (
    UPDATE store.content SET source_state = $13 WHERE id = $4 AND source_state IS DISTINCT FROM $13
)
INSERT INTO store.run_program (run, position, name, content, start_state, start_cost, o3_cost, oz_cost,
                               start_nanoseconds, best_cost, best_actions)
VALUES ($1, $2, $3, $4, $6, $7, $8, $9, $10, $11, $12)
