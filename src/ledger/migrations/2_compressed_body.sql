-- SQLite only: PostgreSQL compresses large text by itself.
-- Where `body` is empty, these hold its length and its text, compressed with Zstandard.
ALTER TABLE entries ADD COLUMN uncompressed_bytes BIGINT NOT NULL DEFAULT 0;
ALTER TABLE entries ADD COLUMN compressed_body BLOB NOT NULL DEFAULT x'';
