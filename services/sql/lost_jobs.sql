-- The queue keeps its order. So a message is lost if the queue is empty ($2), or if one that was published well
-- after it has been claimed. One that merely waits, however long, is never published twice.
UPDATE store.job
SET published_at = NULL
WHERE id IN (
    SELECT id FROM store.job
    WHERE run = ANY ($1) AND worker IS NULL AND published_at IS NOT NULL AND due_at <= now()
      AND ($2 OR published_at + $3 < (
          SELECT max(published_at) FROM store.job WHERE run = ANY ($1) AND worker IS NOT NULL
      ))
    FOR UPDATE SKIP LOCKED
)
