ALTER TABLE entries ADD COLUMN project TEXT NOT NULL DEFAULT '';
-- 1 for a person's or a pipeline's write. Null in the entries of earlier releases.
ALTER TABLE entries ADD COLUMN person BIGINT;
-- A controller's like writes have the same, and all but the first `routine_kept` are folded.
ALTER TABLE entries ADD COLUMN routine BIGINT NOT NULL DEFAULT 0;
ALTER TABLE entries ADD COLUMN routine_kept BIGINT NOT NULL DEFAULT 0;
-- The sealed entry whose outcome this one corrects.
ALTER TABLE entries ADD COLUMN corrects BIGINT NOT NULL DEFAULT 0;
CREATE INDEX entries_by_project ON entries (project, time) WHERE seq IS NOT NULL AND app <> '';
CREATE INDEX entries_by_person ON entries (time) WHERE seq IS NOT NULL AND COALESCE(person, 1) = 1;
CREATE INDEX entries_by_routine ON entries (routine, seq) WHERE seq IS NOT NULL AND routine <> 0;
-- Writes that are only presumed lost.
CREATE INDEX entries_by_evidence ON entries (id) WHERE seq IS NOT NULL AND evidence <> '';

-- `members` lists the seal's entries, each with its digest.
CREATE TABLE seals (number BIGINT PRIMARY KEY, through BIGINT NOT NULL, body TEXT NOT NULL, members TEXT NOT NULL);
-- No entry up to this `seq` changes any more.
INSERT INTO cursors (name, seq) VALUES ('frozen', 0);
