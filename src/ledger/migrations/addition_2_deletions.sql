-- For a deletion, what others call its object: its uid, or a Namespace's name.
ALTER TABLE entries ADD COLUMN holder TEXT NOT NULL DEFAULT '';
-- What may have caused the entry. Emptied at settling.
ALTER TABLE entries ADD COLUMN cascade_record TEXT NOT NULL DEFAULT '';
-- The deletion that began the entry's cascade, or zero.
ALTER TABLE entries ADD COLUMN cause BIGINT NOT NULL DEFAULT 0;
ALTER TABLE entries ADD COLUMN cause_user TEXT NOT NULL DEFAULT '';
CREATE INDEX entries_by_holder ON entries (holder, time) WHERE holder <> '';
CREATE INDEX entries_by_cause ON entries (cause, time, operation, outcome) WHERE seq IS NOT NULL AND cause <> 0;

-- Each deletion that the brake holds, or has lately let pass. Objects are written as group/Kind/namespace/name.
CREATE TABLE deletions (
    owner_uid TEXT NOT NULL,
    object TEXT NOT NULL,
    cause TEXT NOT NULL,
    owner TEXT NOT NULL,
    uid TEXT NOT NULL,
    deleter TEXT NOT NULL,
    state TEXT NOT NULL,
    since BIGINT NOT NULL,
    time BIGINT NOT NULL,
    -- An owner's attempts are numbered, since replicas' clocks may differ. These are the object's last two.
    attempt BIGINT NOT NULL DEFAULT 0,
    earlier_attempt BIGINT NOT NULL DEFAULT 0,
    announced BIGINT NOT NULL DEFAULT 0,
    PRIMARY KEY (owner_uid, object, cause)
);
