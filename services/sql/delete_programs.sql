-- Removes some of a run's programs, and with them each name and content that no other run and no corpus has.
WITH gone AS (
    DELETE FROM store.run_program
    WHERE run = $1 AND position < (SELECT min(position) + $2 FROM store.run_program WHERE run = $1)
    RETURNING position, name, content
), kept AS (
    SELECT name, content FROM store.run_program p
    WHERE content IN (SELECT content FROM gone) AND NOT (run = $1 AND position IN (SELECT position FROM gone))
    UNION
    SELECT name, content FROM store.program JOIN store.corpus_member USING (name, content)
    WHERE content IN (SELECT content FROM gone)
), names AS (
    DELETE FROM store.program p
    WHERE content IN (SELECT content FROM gone) AND (name, content) NOT IN (SELECT name, content FROM kept)
), contents AS (
    DELETE FROM store.content WHERE id IN (SELECT content FROM gone EXCEPT SELECT content FROM kept)
)
SELECT count(*) FROM gone
