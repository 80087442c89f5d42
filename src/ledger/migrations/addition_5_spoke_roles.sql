-- PostgreSQL only: what lets a spoke run with a role of its own, and hold no other cluster up.

-- A cluster follows its own entries, however many the others have.
CREATE INDEX entries_by_cluster_and_seq ON entries (cluster, seq) WHERE seq IS NOT NULL;

CREATE TABLE spoke_roles (role TEXT PRIMARY KEY, cluster TEXT NOT NULL);

-- The functions keep this path. With pg_temp last, no temporary table can stand in for one of ours.
SELECT set_config('search_path', quote_ident(current_schema()) || ', pg_temp', true);

-- The cluster to which the caller's role is confined. Null for any other role.
CREATE FUNCTION driftgate_spoke() RETURNS TEXT LANGUAGE sql STABLE SECURITY DEFINER SET search_path FROM CURRENT
AS $$ SELECT cluster FROM spoke_roles WHERE role = session_user $$;

CREATE FUNCTION driftgate_require_writer() RETURNS void LANGUAGE plpgsql SET search_path FROM CURRENT AS $$
BEGIN
    IF NOT has_table_privilege(session_user, 'entries', 'INSERT') THEN
        RAISE insufficient_privilege USING MESSAGE = 'this role may not write to the ledger';
    END IF;
END $$;

-- Returns the last of the next values of `seq`. It fails if the entry at `lowest_changed` has been frozen meanwhile.
CREATE FUNCTION driftgate_reserve_seq(wanted BIGINT, lowest_changed BIGINT) RETURNS BIGINT
LANGUAGE plpgsql SECURITY DEFINER SET search_path FROM CURRENT AS $$
DECLARE
    reserved BIGINT;
BEGIN
    PERFORM driftgate_require_writer();
    UPDATE cursors SET seq = seq + LEAST(GREATEST(wanted, 0), 1000000) WHERE name = 'seq' RETURNING seq INTO reserved;
    IF lowest_changed <= (SELECT seq FROM cursors WHERE name = 'frozen') THEN
        RAISE serialization_failure USING MESSAGE = 'an entry was sealed while it was being changed';
    END IF;
    RETURN reserved;
END $$;

-- No seal covers these two columns, so they may be emptied in a sealed entry too.
CREATE FUNCTION driftgate_forget_evidence(ids BIGINT[]) RETURNS BIGINT
LANGUAGE sql SECURITY DEFINER SET search_path FROM CURRENT AS $$
    SELECT driftgate_require_writer();
    UPDATE entries SET evidence = '', cascade_record = ''
    WHERE id = ANY (ids) AND cluster = COALESCE((SELECT driftgate_spoke()), cluster);
    SELECT CAST(0 AS BIGINT);
$$;

-- The latest deletion of a holder. A spoke may ask about its own, and by their uids about Argo CD's objects on the hub.
CREATE FUNCTION driftgate_deletion_of(wanted TEXT)
RETURNS TABLE (id BIGINT, "time" BIGINT, username TEXT, cause BIGINT, cause_user TEXT, cascade_record TEXT)
LANGUAGE sql SECURITY DEFINER SET search_path FROM CURRENT AS $$
    SELECT driftgate_require_writer();
    SELECT id, time, username, cause, cause_user, cascade_record FROM entries
    WHERE holder = wanted AND holder <> '' AND outcome NOT IN ('not-stored', 'denied')
    AND (api_group = 'argoproj.io' OR cluster = COALESCE((SELECT driftgate_spoke()), cluster))
    ORDER BY time DESC LIMIT 1;
$$;

-- How far this server had come when the first process met it: its newest entry's id and time, and its `seq`.
-- If the ledger was on another server before, both numbers move ahead by more than any standby lags.
CREATE FUNCTION driftgate_meet_server(highest_id BIGINT, highest_seq BIGINT) RETURNS TEXT
LANGUAGE plpgsql SECURITY DEFINER SET search_path FROM CURRENT AS $$
DECLARE
    started TEXT := extract(epoch FROM pg_postmaster_start_time());
    ids regclass := pg_get_serial_sequence('entries', 'id');
    last_id BIGINT;
    last_seq BIGINT;
    server json;
BEGIN
    PERFORM driftgate_require_writer();
    SELECT seq INTO last_seq FROM cursors WHERE name = 'seq' FOR UPDATE;
    SELECT head INTO server FROM heads WHERE uid = 'database server';
    IF server ->> 'started' = started THEN
        RETURN server;
    ELSIF server IS NOT NULL THEN
        last_id := nextval(ids);
        PERFORM setval(ids, GREATEST(last_id, LEAST(highest_id, last_id + 1000000000)) + 1000000);
        UPDATE cursors SET seq = GREATEST(seq, LEAST(highest_seq, seq + 1000000000)) + 1000000 WHERE name = 'seq';
    END IF;
    SELECT json_build_object('started', started, 'seq', last_seq, 'id', COALESCE(max(id), 0), 'time', COALESCE(max(time), 0))
    INTO server FROM (SELECT id, time FROM entries ORDER BY id DESC LIMIT 1) AS newest;
    -- Retention never reaches this time.
    INSERT INTO heads (uid, time, head) VALUES ('database server', 9223372036854775807, server)
    ON CONFLICT (uid) DO UPDATE SET head = excluded.head;
    RETURN server;
END $$;

-- The policies bind only the roles in `spoke_roles`, and nothing until the first of those turns row security on.
CREATE POLICY reading ON entries FOR SELECT
USING ((SELECT driftgate_spoke()) IS NULL OR cluster = (SELECT driftgate_spoke()));
CREATE POLICY adding ON entries FOR INSERT
WITH CHECK ((SELECT driftgate_spoke()) IS NULL OR (cluster = (SELECT driftgate_spoke()) AND seq IS NULL));
CREATE POLICY changing ON entries FOR UPDATE
USING ((SELECT driftgate_spoke()) IS NULL OR (cluster = (SELECT driftgate_spoke())
    AND (seq IS NULL OR seq > (SELECT seq FROM cursors WHERE name = 'frozen'))))
WITH CHECK ((SELECT driftgate_spoke()) IS NULL OR (cluster = (SELECT driftgate_spoke())
    AND (seq IS NULL OR seq > (SELECT seq FROM cursors WHERE name = 'frozen'))
    AND (seq IS NULL OR seq <= (SELECT seq FROM cursors WHERE name = 'seq'))));
CREATE POLICY deleting ON entries FOR DELETE
USING ((SELECT driftgate_spoke()) IS NULL OR (cluster = (SELECT driftgate_spoke())
    AND (seq IS NULL OR seq > (SELECT seq FROM cursors WHERE name = 'frozen'))));

CREATE POLICY own ON replicas USING ((SELECT driftgate_spoke()) IS NULL OR cluster = (SELECT driftgate_spoke()));
CREATE POLICY own ON spokes USING ((SELECT driftgate_spoke()) IS NULL OR cluster = (SELECT driftgate_spoke()));
CREATE POLICY own ON drifted_objects USING ((SELECT driftgate_spoke()) IS NULL OR cluster = (SELECT driftgate_spoke()));
CREATE POLICY own ON ended_drifts USING ((SELECT driftgate_spoke()) IS NULL OR cluster = (SELECT driftgate_spoke()));

-- A spoke's keys in these two begin with its name and a line break.
CREATE POLICY own ON heads USING ((SELECT driftgate_spoke()) IS NULL OR starts_with(uid, (SELECT driftgate_spoke()) || E'\n')
    OR uid = 'settings of ' || (SELECT driftgate_spoke()));
CREATE POLICY own ON counters USING ((SELECT driftgate_spoke()) IS NULL OR starts_with(name, (SELECT driftgate_spoke()) || E'\n'));

CREATE POLICY common ON cursors FOR SELECT USING (name IN ('seq', 'frozen', 'drift began'));
CREATE POLICY own ON cursors USING ((SELECT driftgate_spoke()) IS NULL OR name = 'drift cursor of ' || (SELECT driftgate_spoke())
    OR name = 'drift version of ' || (SELECT driftgate_spoke()));

-- Only the hub approves.
ALTER TABLE deletions ADD COLUMN spoke TEXT;
ALTER TABLE deletions ALTER COLUMN spoke SET DEFAULT driftgate_spoke();
CREATE POLICY own ON deletions USING ((SELECT driftgate_spoke()) IS NULL OR spoke = (SELECT driftgate_spoke()))
WITH CHECK ((SELECT driftgate_spoke()) IS NULL OR (spoke = (SELECT driftgate_spoke()) AND state IN ('waiting', 'held', 'observed')));

-- For the ledger's owner: gives a role all that a spoke needs, on that cluster's rows alone.
CREATE FUNCTION driftgate_confine(role_name TEXT, cluster_name TEXT) RETURNS void
LANGUAGE plpgsql SET search_path FROM CURRENT AS $$
DECLARE
    tables regclass[] := '{entries, replicas, spokes, drifted_objects, ended_drifts, heads, counters, cursors, deletions}';
    one regclass;
BEGIN
    IF pg_has_role(role_name, (SELECT relowner FROM pg_class WHERE oid = CAST('entries' AS regclass)), 'MEMBER') THEN
        RAISE EXCEPTION '% is or can become the owner of the ledger, so it cannot be confined', role_name;
    END IF;
    INSERT INTO spoke_roles VALUES (role_name, cluster_name) ON CONFLICT (role) DO UPDATE SET cluster = excluded.cluster;
    FOREACH one IN ARRAY tables LOOP
        -- Even where it changes nothing, ALTER TABLE stops every writer until the commit.
        IF NOT (SELECT relrowsecurity FROM pg_class WHERE oid = one) THEN
            EXECUTE format('ALTER TABLE %s ENABLE ROW LEVEL SECURITY', one);
        END IF;
        EXECUTE format('GRANT SELECT, INSERT, UPDATE, DELETE ON %s TO %I', one, role_name);
    END LOOP;
    EXECUTE format('GRANT SELECT ON _sqlx_migrations, _sqlx_additions TO %I', role_name);
    IF NOT has_schema_privilege(role_name, current_schema(), 'USAGE') THEN
        EXECUTE format('GRANT USAGE ON SCHEMA %I TO %I', current_schema(), role_name);
    END IF;
END $$;
