-- What is known of a program stays, unless something else is stated. In a corpus, a program takes the place and the
-- tags of whichever had its name.
WITH given AS (
    SELECT DISTINCT ON (name) *
    FROM unnest($1::text[], $2::uuid[], $3::text[], $4::text[], $5::text[], $6::text[], $7::text[], $8::uuid[])
         AS given (name, content, license, language, source, target, corpus, stamp)
    ORDER BY name
), named AS (
    INSERT INTO store.program AS p (name, content, license, language, source, target)
    SELECT name, content, license, language, source, target FROM given
    ON CONFLICT (name, content) DO UPDATE
    SET license = coalesce(excluded.license, p.license), language = coalesce(excluded.language, p.language),
        source = coalesce(p.source, excluded.source), target = coalesce(p.target, excluded.target)
    WHERE excluded.license <> coalesce(p.license, '') OR excluded.language <> coalesce(p.language, '')
       OR p.source IS NULL AND excluded.source IS NOT NULL OR p.target IS NULL
), noted AS (
    INSERT INTO store.adding SELECT corpus, name, stamp FROM given WHERE stamp IS NOT NULL
    ON CONFLICT (corpus, name) DO UPDATE SET stamp = excluded.stamp
)
INSERT INTO store.corpus_member AS m (corpus, name, content, tags)
SELECT corpus, name, content, $9 FROM given WHERE corpus IS NOT NULL
ON CONFLICT (corpus, name) DO UPDATE
SET content = excluded.content, tags = ARRAY(SELECT DISTINCT unnest(m.tags || excluded.tags) ORDER BY 1)
WHERE m.content <> excluded.content OR NOT m.tags @> excluded.tags
