-- What corpora are selected by, and how far an unfinished `corpus add` has come.

-- Earlier programs were all for x86-64. Of a later one that came in an export, these are unknown.
ALTER TABLE store.program ADD language text, ADD source text, ADD target text DEFAULT 'x86-64';
ALTER TABLE store.program ALTER target DROP DEFAULT;

ALTER TABLE store.corpus_member ADD tags text[] NOT NULL DEFAULT '{}';
CREATE INDEX corpus_member_by_content ON store.corpus_member (content);
DROP INDEX store.corpus_member_by_program;

-- The members that an import has added so far. Its last transaction removes its rows. A stamp is a digest of the
-- source and the options, by which a repeat of the command knows what it can pass over.
CREATE TABLE store.adding (
    corpus text,
    name text,
    stamp uuid NOT NULL,
    CONSTRAINT adding_key PRIMARY KEY (corpus, name)
);
CREATE INDEX adding_by_stamp ON store.adding (stamp);

CREATE OR REPLACE VIEW programs AS
SELECT p.name, store.hex(c.id) AS id,
       CASE WHEN c.reference IS NOT NULL THEN true WHEN c.not_runnable IS NOT NULL THEN false END AS runnable,
       c.ir_count, p.license,
       c.not_runnable AS reason, (c.reference -> 'noisy')::boolean AS noisy,
       ARRAY(SELECT corpus FROM store.corpus_member m WHERE (m.name, m.content) = (p.name, p.content) ORDER BY 1) AS corpora,
       ARRAY(SELECT DISTINCT unnest(tags) FROM store.corpus_member m WHERE (m.name, m.content) = (p.name, p.content) ORDER BY 1) AS tags,
       p.language, p.source, p.target
FROM store.program p
JOIN store.content c ON c.id = p.content;
