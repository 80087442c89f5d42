-- For an entry about an Application that deploys to another cluster: what its destination calls that cluster.
ALTER TABLE entries ADD COLUMN destination TEXT NOT NULL DEFAULT '';
CREATE INDEX entries_by_destination ON entries (destination, time) WHERE seq IS NOT NULL AND destination <> '';

-- What each spoke has said of itself at its last start. `aliases` is a JSON array.
CREATE TABLE spokes (cluster TEXT PRIMARY KEY, aliases TEXT NOT NULL, version TEXT NOT NULL);
