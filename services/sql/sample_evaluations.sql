-- Up to $2 of a run's evaluations, by seed $3, from up to as many of its programs. Each program gives its winner
-- first.
WITH program AS (
    SELECT * FROM store.run_program p
    WHERE run = $1 AND EXISTS (SELECT FROM store.evaluation WHERE (run, position) = (p.run, p.position))
    ORDER BY hashint8extended(position, $3)
    LIMIT $2
), drawn AS (
    SELECT p.name AS program, p.content, p.start_state, p.own_steps, e.*
    FROM program p, LATERAL (
        SELECT e.*, row_number() OVER (
            ORDER BY EXISTS (SELECT FROM store.winner w WHERE (w.run, w.position, w.actions) = (p.run, p.position, e.actions)) DESC,
                     hashint8extended((e.episode::bigint << 32) + e.number, $3)
        ) AS turn
        FROM store.evaluation e WHERE (e.run, e.position) = (p.run, p.position)
    ) AS e
    ORDER BY turn, position
    LIMIT $2
)
SELECT * FROM drawn ORDER BY position, episode, number
