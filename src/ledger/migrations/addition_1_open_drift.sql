-- A bit for each kind of drift. Where it is zero, `drift` and `operation` still tell `changed` and `deleted`.
ALTER TABLE entries ADD COLUMN drift_kinds BIGINT NOT NULL DEFAULT 0;
-- What the write does to its object's open drift. Empty if nothing.
ALTER TABLE entries ADD COLUMN drift_record TEXT NOT NULL DEFAULT '';
CREATE INDEX entries_by_drift_kinds ON entries (time, app, outcome, drift_kinds) WHERE seq IS NOT NULL AND drift_kinds <> 0;

-- Each object that has open drift, or declared paths that its own records have lost.
-- Once nothing is left, the row stays a while with an empty `summary`, so that every webhook learns of that.
CREATE TABLE drifted_objects (
    id {serial primary key},
    cluster TEXT NOT NULL,
    object TEXT NOT NULL,
    -- Rises with each change to any of the cluster's rows.
    version BIGINT NOT NULL,
    time BIGINT NOT NULL,
    -- The object itself if it is an Application, and otherwise the same as `manager`.
    app TEXT NOT NULL,
    -- The app that manages the object. Empty if none does.
    manager TEXT NOT NULL,
    project TEXT NOT NULL,
    open_count BIGINT NOT NULL,
    -- What a webhook holds.
    summary TEXT NOT NULL,
    body TEXT NOT NULL
);
CREATE UNIQUE INDEX drifted_objects_by_object ON drifted_objects (cluster, object);
CREATE INDEX drifted_objects_by_version ON drifted_objects (cluster, version);
CREATE INDEX drifted_objects_by_app ON drifted_objects (app);
CREATE INDEX drifted_objects_by_manager ON drifted_objects (manager);
CREATE INDEX drifted_objects_emptied ON drifted_objects (time) WHERE summary = '';

CREATE TABLE ended_drifts (
    id {serial primary key},
    cluster TEXT NOT NULL,
    object TEXT NOT NULL,
    -- When it ended.
    time BIGINT NOT NULL,
    app TEXT NOT NULL,
    manager TEXT NOT NULL,
    project TEXT NOT NULL,
    body TEXT NOT NULL
);
CREATE INDEX ended_drifts_by_time ON ended_drifts (time);
CREATE INDEX ended_drifts_by_app ON ended_drifts (app);
CREATE INDEX ended_drifts_by_manager ON ended_drifts (manager);

-- Earlier entries have no records, so each cluster's open drift starts from here.
INSERT INTO cursors (name, seq) SELECT 'drift began', seq FROM cursors WHERE name = 'seq';
