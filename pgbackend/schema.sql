-- actorlock's schema for PostgreSQL, stored format 1. It goes in the first schema of the search_path.
--
-- Transaction-level advisory locks order the work: a session's lock first, and then those of lock names, sorted.
-- Every procedure commits before it replies, so a client that is paused holds none of them.

SELECT set_config('search_path', format('%I, pg_temp', current_schema()), false);

CREATE TABLE actorlock_version (version integer PRIMARY KEY, jumps bigint NOT NULL DEFAULT 0);
INSERT INTO actorlock_version VALUES (1);

-- With a cache, each connection would draw from a range of its own, out of order.
CREATE SEQUENCE positions CACHE 1;

-- An epoch is one run of one primary. A crash or a promotion empties an unlogged table, which gives them away.
CREATE UNLOGGED TABLE epoch (id bigint NOT NULL, started timestamptz NOT NULL);

-- Times in bigint columns are milliseconds, measured by clients' monotonic clocks.
-- Session 0 stands for all that a crash or a failover may have lost. While it exists, nobody makes a ticket.
CREATE TABLE sessions (
    id         bigint PRIMARY KEY,
    timeout    bigint NOT NULL,
    beats      bigint NOT NULL DEFAULT 0,
    silence    bigint NOT NULL DEFAULT 0,            -- how long others have seen beats stand still. At timeout it is dead
    beat_at    timestamptz NOT NULL DEFAULT now(),   -- only a hint of whom to time
    epoch      bigint,                               -- in which its client last checked its tickets
    generation bigint NOT NULL DEFAULT 0,            -- of its connection
    pid        integer,
    channel    text NOT NULL DEFAULT gen_random_uuid() -- a secret, since a notification can grant a lock
) WITH (fillfactor = 50, vacuum_truncate = off);

CREATE TABLE timeouts (timeout bigint PRIMARY KEY, used timestamptz NOT NULL);

CREATE TABLE tickets (
    name    bytea NOT NULL,
    number  bigint NOT NULL,
    id      uuid NOT NULL,
    owner   bigint NOT NULL,
    stamp   bigint,            -- drawn for the head at each delete. A queue's position is its greatest number or stamp
    created timestamptz NOT NULL DEFAULT now(),
    mode    smallint NOT NULL, -- 0 is exclusive, 1 is shared, and more is a number of permits
    marked  boolean NOT NULL DEFAULT false,
    payload bytea NOT NULL,
    PRIMARY KEY (name, number)
) WITH (autovacuum_vacuum_scale_factor = 0.01, vacuum_truncate = off);
CREATE INDEX ON tickets (owner);

-- A ticket's owner, and that of a ticket which it blocks from directly ahead, are told of it without a row here.
CREATE UNLOGGED TABLE watches (
    name    bytea NOT NULL,
    number  bigint NOT NULL, -- the ticket's, or a new one for a watch on the whole queue
    watcher bigint NOT NULL,
    whole   boolean NOT NULL,
    PRIMARY KEY (name, number, watcher)
) WITH (vacuum_truncate = off);

-- Listings and notifications ----------------------------------------------------------------------------------------

-- lowest, here and below, is a number that no ticket or watch of the lock is under. It lets a scan skip the dead rows
-- that a long transaction keeps.

CREATE FUNCTION overdue(s sessions) RETURNS boolean LANGUAGE sql STABLE AS $$
    SELECT s.silence >= s.timeout OR s.beat_at < now() - s.timeout * interval '1 ms'
$$;

CREATE FUNCTION late(s sessions) RETURNS boolean LANGUAGE sql STABLE AS $$
    SELECT s.silence > 0 OR s.beat_at < now() - least(s.timeout / 4, 4000) * interval '1 ms'
$$;

-- A listing is the position, whether an owner is overdue, and each ticket's number, id and mode, in any order.
-- It returns a table so that the planner inlines it.
CREATE FUNCTION listing(me bigint, lock_name bytea, lowest bigint) RETURNS TABLE (encoded bytea) LANGUAGE sql STABLE AS $$
    SELECT int8send(coalesce(max(greatest(t.number, t.stamp)), 0))
        || boolsend(coalesce(bool_or(t.owner <> me AND (SELECT overdue(s) FROM sessions s WHERE s.id = t.owner)), false))
        || coalesce(string_agg(int8send(t.number) || uuid_send(t.id) || int2send(t.mode), ''), '')
    FROM tickets t WHERE t.name = lock_name AND t.number >= lowest
$$;

-- A notification is an event's letter, a ticket's number and id, the lock's name, and a listing if that fits.
CREATE FUNCTION tell(whom bigint[], event bytea, lock_name bytea, ticket bigint, ticket_id uuid, queue bytea)
RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    message bytea := event || int8send(ticket) || uuid_send(ticket_id) || int2send(length(lock_name)::smallint) || lock_name;
BEGIN
    IF length(message) + length(queue) <= 5900 THEN -- a payload has under 8000 characters
        message := message || queue;
    END IF;
    PERFORM pg_notify(s.channel, encode(message, 'base64')) FROM sessions s WHERE s.id = ANY (whom);
END $$;

-- Changing queues ---------------------------------------------------------------------------------------------------

-- pass_on follows the delete of a ticket that others may care about.
CREATE FUNCTION pass_on(me bigint, lock_name bytea, lowest bigint, gone bigint, gone_id uuid, gone_owner bigint, gone_mode smallint)
RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    whom bigint[];
BEGIN
    UPDATE tickets SET stamp = nextval('positions')
    WHERE name = lock_name AND number = (SELECT min(number) FROM tickets WHERE name = lock_name AND number >= lowest);

    WITH watching AS (DELETE FROM watches WHERE name = lock_name AND number = gone RETURNING watcher),
         behind AS (SELECT owner, mode FROM tickets WHERE name = lock_name AND number > gone ORDER BY number LIMIT 1)
    SELECT array_remove(ARRAY(TABLE watching) || gone_owner || (SELECT owner FROM behind WHERE mode = 0 OR mode <> gone_mode), me)
    INTO whom;
    IF array_remove(whom, NULL) <> '{}' THEN
        PERFORM tell(whom, 'g', lock_name, gone, gone_id, encoded) FROM listing(0, lock_name, lowest);
    END IF;
END $$;

-- change does the deletes and creates among some calls, and returns the indexes of the deletes that took effect.
-- Its caller may then list any of the names, and sees every change that has drawn a number.
CREATE FUNCTION change(me bigint, kinds text[], names bytea[], lowests bigint[], numbers bigint[], ids uuid[], modes smallint[], payloads bytea[])
RETURNS integer[] LANGUAGE plpgsql AS $$
DECLARE
    removed integer[];
    noticed integer[];
    noticed_owners bigint[];
    noticed_modes smallint[];
    i integer;
BEGIN
    -- Names share 256 locks, so that no load can fill the server's lock table.
    PERFORM pg_advisory_xact_lock('tickets'::regclass::integer, bucket)
    FROM (SELECT DISTINCT get_byte(sha256(name), 0) AS bucket FROM unnest(names) name ORDER BY 1) buckets;

    IF 'delete' = ANY (kinds) THEN
        -- A row is locked while a transaction that it guards commits. To wait for that would hold up other names.
        WITH found AS MATERIALIZED (
            SELECT c.i, c.lowest, t.ctid AS place
            FROM unnest(kinds, names, lowests, numbers, ids) WITH ORDINALITY c(kind, name, lowest, number, id, i),
                LATERAL (SELECT ctid FROM tickets WHERE name = c.name AND number = c.number AND id = c.id FOR UPDATE SKIP LOCKED) t
            WHERE c.kind = 'delete'
        ), gone AS (
            DELETE FROM tickets t USING found WHERE t.ctid = found.place
            RETURNING found.i, t.owner, t.mode, t.owner <> me
                OR EXISTS (SELECT FROM tickets o WHERE o.name = t.name AND o.number >= found.lowest AND o.number <> t.number OFFSET 0)
                OR EXISTS (SELECT FROM watches w WHERE w.name = t.name AND w.number = t.number OFFSET 0) AS matters
        )
        SELECT array_agg(gone.i), array_agg(gone.i) FILTER (WHERE matters), array_agg(owner) FILTER (WHERE matters), array_agg(mode) FILTER (WHERE matters)
        INTO removed, noticed, noticed_owners, noticed_modes FROM gone;
    END IF;

    IF 'create' = ANY (kinds) THEN
        INSERT INTO tickets (name, number, id, owner, mode, payload)
        SELECT name, nextval('positions'), id, me, mode, coalesce(payload, '')
        FROM unnest(kinds, names, ids, modes, payloads) c(kind, name, id, mode, payload) WHERE kind = 'create';
    END IF;

    FOR n IN 1 .. coalesce(cardinality(noticed), 0) LOOP
        i := noticed[n];
        PERFORM pass_on(me, names[i], lowests[i], numbers[i], ids[i], noticed_owners[n], noticed_modes[n]);
    END LOOP;

    FOR i IN SELECT c.i FROM unnest(kinds, names, lowests) WITH ORDINALITY c(kind, name, lowest, i)
        WHERE (c.kind = 'create' OR c.i = ANY (removed))
            AND EXISTS (SELECT FROM watches w WHERE w.name = c.name AND w.number >= c.lowest AND w.whole OFFSET 0)
    LOOP
        DECLARE
            whom bigint[];
        BEGIN
            WITH watching AS (DELETE FROM watches WHERE name = names[i] AND number >= lowests[i] AND whole RETURNING watcher)
            SELECT array_agg(watcher) INTO whom FROM watching;
            PERFORM tell(whom, 'q', names[i], 0, ids[i], '');
        END;
    END LOOP;
    RETURN removed;
END $$;

-- discard_tickets deletes some of a session's tickets, and returns how many.
CREATE FUNCTION discard_tickets(whose bigint, names bytea[], numbers bigint[], ids uuid[]) RETURNS integer LANGUAGE sql STRICT AS $$
    SELECT cardinality(change(whose, array_fill('delete'::text, ARRAY[cardinality(names)]), names,
        array_fill(0::bigint, ARRAY[cardinality(names)]), numbers, ids, NULL, NULL))
$$;

-- discard_watches passes over those that a hand-off is deleting. That takes them in another order, so waiting could deadlock.
CREATE FUNCTION discard_watches(whose bigint) RETURNS void LANGUAGE sql AS $$
    DELETE FROM watches WHERE ctid = ANY (ARRAY(SELECT ctid FROM watches WHERE watcher = whose FOR UPDATE SKIP LOCKED))
$$;

-- serve answers the rarer calls, one at a time. The answer about a ticket starts with a letter: gone, there,
-- overdue, or too long for a peek.
CREATE FUNCTION serve(me bigint, kind text, lock_name bytea, lowest bigint, ticket bigint, ticket_id uuid, argument bytea)
RETURNS bytea LANGUAGE plpgsql AS $$
DECLARE
    t record;
BEGIN
    IF kind = 'locks' THEN -- a page of the names that start with lock_name, from argument on
        RETURN (
            SELECT coalesce(string_agg(int2send(length(name)::smallint) || name, '' ORDER BY name), '')
            FROM (SELECT name, sum(length(name) + 2) OVER (ORDER BY name) AS bytes FROM (
                SELECT DISTINCT name FROM tickets
                WHERE name >= argument AND name <= lock_name || decode(repeat('ff', 1024), 'hex') ORDER BY name LIMIT 32768) names) page
            WHERE bytes <= 65536);
    ELSIF kind IN ('watch queue', 'unwatch queue') THEN
        DELETE FROM watches WHERE name = lock_name AND number >= lowest AND watcher = me AND whole;
        INSERT INTO watches SELECT lock_name, nextval('positions'), me, true WHERE kind = 'watch queue';
        RETURN (SELECT substr(encoded, 1, 9) FROM listing(me, lock_name, lowest));
    END IF;

    SELECT owner, created, payload INTO t FROM tickets WHERE name = lock_name AND number = ticket AND id = ticket_id;
    IF NOT FOUND THEN
        RETURN 'g';
    ELSIF kind = 'watch' THEN
        INSERT INTO watches VALUES (lock_name, ticket, me, false) ON CONFLICT DO NOTHING;
    ELSIF kind = 'unwatch' THEN
        DELETE FROM watches WHERE name = lock_name AND number = ticket AND watcher = me;
    ELSIF kind = 'mark' THEN
        UPDATE tickets SET marked = true WHERE name = lock_name AND number = ticket;
        PERFORM tell(ARRAY[t.owner], 'm', lock_name, ticket, ticket_id, '');
    ELSIF kind = 'peek' AND length(t.payload) > 256 THEN
        RETURN 'l';
    ELSIF kind IN ('peek', 'read') THEN
        RETURN 't'::bytea || int8send((extract(epoch FROM t.created) * 1e6)::bigint) || t.payload;
    ELSIF kind = 'verify' AND (SELECT overdue(s) FROM sessions s WHERE s.id = t.owner) THEN
        RETURN 'o';
    END IF;
    RETURN 't';
END $$;

-- Sessions ----------------------------------------------------------------------------------------------------------

CREATE FUNCTION session_lock(id bigint) RETURNS integer LANGUAGE sql IMMUTABLE AS $$ SELECT (id % 2147483647)::integer $$;

-- enter fails unless the call comes by a live session's newest connection. So a call that was delayed does nothing.
CREATE FUNCTION enter(me bigint, my_generation bigint) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    PERFORM pg_advisory_xact_lock('sessions'::regclass::integer, session_lock(me));
    PERFORM FROM sessions WHERE id = me AND generation = my_generation AND pid = pg_backend_pid() AND silence < timeout;
    IF NOT FOUND THEN
        RAISE 'the session has expired, or has another connection';
    END IF;
END $$;

-- flush makes this transaction's commit, and so all before it, durable. A row lock writes to the log and leaves no dead row.
CREATE FUNCTION flush(me bigint) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    SET LOCAL synchronous_commit = on;
    PERFORM FROM sessions WHERE id = me FOR KEY SHARE;
    IF NOT FOUND THEN
        RAISE 'the session has expired';
    END IF;
END $$;

-- apply does a batch of calls. Every change that its answers do not reflect has a position above as_of.
-- The first commit does not wait for the disk: it holds the names, and a notifying commit holds a lock of the whole server.
CREATE PROCEDURE apply(me bigint, my_generation bigint, durable boolean, kinds text[], names bytea[], lowests bigint[],
    numbers bigint[], ids uuid[], modes smallint[], payloads bytea[], OUT as_of bigint, OUT answers bytea[])
LANGUAGE plpgsql AS $$
DECLARE
    removed integer[];
    i integer;
BEGIN
    SET LOCAL synchronous_commit = off;
    PERFORM enter(me, my_generation);
    removed := change(me, kinds, names, lowests, numbers, ids, modes, payloads);
    SELECT nextval('positions'), ARRAY(
        SELECT CASE WHEN c.kind IN ('create', 'list') THEN (SELECT encoded FROM listing(me, c.name, c.lowest))
                    WHEN c.i = ANY (removed) THEN 'r' END
        FROM unnest(kinds, names, lowests) WITH ORDINALITY c(kind, name, lowest, i) ORDER BY c.i)
    INTO as_of, answers;
    FOREACH i IN ARRAY array_positions(answers, NULL) LOOP
        answers[i] := serve(me, kinds[i], names[i], lowests[i], numbers[i], ids[i], payloads[i]);
    END LOOP;
    COMMIT;
    IF durable THEN
        PERFORM flush(me);
        COMMIT;
    END IF;
END $$;

-- recovered says whether this run of the server began as a standby, or after a crash.
CREATE FUNCTION recovered() RETURNS boolean LANGUAGE plpgsql AS $$
BEGIN
    RETURN pg_last_wal_replay_lsn() IS NOT NULL;
EXCEPTION WHEN OTHERS THEN -- some hosted variants will not say
    RETURN true;
END $$;

-- Unless the server began cleanly, this may be a standby that never heard of an earlier schema.
INSERT INTO epoch SELECT nextval('positions'), pg_postmaster_start_time() WHERE NOT recovered();

-- current_epoch begins a new epoch if the server has restarted, or is another one.
CREATE FUNCTION current_epoch(my_timeout bigint) RETURNS bigint LANGUAGE plpgsql AS $$
DECLARE
    result bigint;
BEGIN
    PERFORM pg_advisory_xact_lock('epoch'::regclass::integer, 0);
    SELECT id INTO result FROM epoch WHERE started = pg_postmaster_start_time();
    IF FOUND THEN
        RETURN result;
    END IF;

    -- The jump passes every number that was drawn and lost. The clock can only lengthen it: it runs faster than numbers
    -- are drawn, so this jump also passes the one before, if that was lost too.
    UPDATE actorlock_version SET jumps = jumps + 1
    RETURNING (jumps << 32) + least(extract(epoch FROM now() - '2026-01-01Z') * 1e6, 1::bigint << 52) INTO result;
    result := setval('positions', greatest(nextval('positions') + (1::bigint << 32), result));
    UPDATE sessions SET silence = 0 WHERE silence < timeout; -- they may have beaten since
    DELETE FROM epoch;
    IF NOT FOUND OR recovered() THEN
        DELETE FROM sessions WHERE id = 0;
        INSERT INTO sessions (id, beat_at, timeout) VALUES (0, '-infinity', greatest(my_timeout,
            (SELECT max(timeout) FROM sessions WHERE silence < timeout),
            (SELECT max(timeout) FROM timeouts WHERE used > now() - interval '25 hours')));
    END IF;
    INSERT INTO epoch VALUES (result, pg_postmaster_start_time());
    RETURN result;
END $$;

-- attach gives a session a new connection, and opens it first if it is new. A dead session gets a null epoch.
-- known are the numbers of its tickets, and doubted the ids of its unanswered creates. Any other ticket has come back
-- after a crash, and is deleted. So are the doomed, whose deletes were not answered. made has a number, or 0, for each of doubted.
CREATE PROCEDURE attach(me bigint, my_generation bigint, my_timeout bigint, is_new boolean,
    known bigint[], doomed bigint[], doubted uuid[], OUT epoch_id bigint, OUT as_of bigint, OUT missing bigint[], OUT marks bigint[], OUT made bigint[])
LANGUAGE plpgsql AS $$
DECLARE
    my_channel text;
BEGIN
    SET LOCAL synchronous_commit = off;
    epoch_id := current_epoch(my_timeout);
    IF is_new THEN
        INSERT INTO sessions (id, timeout) VALUES (me, my_timeout);
        INSERT INTO timeouts VALUES (my_timeout, now())
        ON CONFLICT (timeout) DO UPDATE SET used = now() WHERE timeouts.used < now() - interval '1 hour';
    END IF;
    SELECT channel INTO my_channel FROM sessions WHERE id = me;
    IF FOUND THEN
        EXECUTE format('LISTEN %I', my_channel);
    END IF;
    COMMIT; -- from here on, no notification is missed

    SET LOCAL synchronous_commit = off;
    PERFORM pg_advisory_xact_lock('sessions'::regclass::integer, session_lock(me));
    UPDATE sessions SET generation = my_generation, pid = pg_backend_pid(), epoch = epoch_id
    WHERE id = me AND generation < my_generation AND silence < timeout;
    IF NOT FOUND THEN
        epoch_id := NULL;
    ELSIF NOT is_new THEN
        PERFORM discard_tickets(me, array_agg(name), array_agg(number), array_agg(id))
        FROM tickets WHERE owner = me
            AND (number NOT IN (SELECT unnest(known)) AND id NOT IN (SELECT unnest(doubted)) OR number IN (SELECT unnest(doomed)));
        PERFORM discard_watches(me);
        missing := ARRAY(SELECT unnest(known) EXCEPT SELECT number FROM tickets WHERE owner = me);
        marks := ARRAY(SELECT number FROM tickets WHERE owner = me AND marked);
        WITH adopted AS MATERIALIZED (SELECT id, number FROM tickets WHERE owner = me AND number NOT IN (SELECT unnest(known)))
        SELECT array_agg(coalesce(number, 0) ORDER BY i) INTO made FROM unnest(doubted) WITH ORDINALITY d(id, i) LEFT JOIN adopted USING (id);
    END IF;
    as_of := nextval('positions');
    COMMIT;
END $$;

-- witness records how long sessions have stood at these beats. A null count of beats stands for any.
-- The sum outlives the witness, so that processes which each live for a moment reap a dead one between them.
CREATE FUNCTION witness(ids bigint[], counts bigint[], silences bigint[], parting boolean) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    FOR i IN 1 .. coalesce(cardinality(ids), 0) LOOP
        UPDATE sessions SET silence = least(silences[i], timeout) WHERE id = (
            SELECT id FROM sessions s
            WHERE id = ids[i] AND beats = coalesce(counts[i], beats) AND silence < least(silences[i], timeout)
                AND (silences[i] >= timeout OR late(s) AND (parting OR silences[i] >= silence + timeout / 8))
            FOR NO KEY UPDATE SKIP LOCKED);
    END LOOP;
END $$;

-- sweep removes dead sessions and their tickets, for about 50 ms. more says that it stopped for lack of time.
CREATE PROCEDURE sweep(me bigint, ids bigint[], INOUT more boolean) LANGUAGE plpgsql AS $$
DECLARE
    dead bigint;
    removed integer;
    began timestamptz := clock_timestamp();
BEGIN
    more := false;
    FOREACH dead IN ARRAY ARRAY(SELECT id FROM sessions WHERE id = ANY (ids) AND silence >= timeout) LOOP
        LOOP
            SET LOCAL synchronous_commit = off;
            PERFORM pg_advisory_xact_lock('sessions'::regclass::integer, session_lock(dead)) WHERE dead = me;
            EXIT WHEN NOT pg_try_advisory_xact_lock('sessions'::regclass::integer, session_lock(dead)); -- another is at it
            SELECT discard_tickets(dead, array_agg(name), array_agg(number), array_agg(id)) INTO removed
            FROM (SELECT name, number, id FROM tickets WHERE owner = dead LIMIT 512) chunk;
            IF NOT EXISTS (SELECT FROM tickets WHERE owner = dead) THEN
                PERFORM discard_watches(dead);
                DELETE FROM sessions WHERE id = dead AND silence >= timeout;
                removed := NULL;
            END IF;
            EXIT WHEN removed IS NULL;
            COMMIT;
            more := clock_timestamp() NOT BETWEEN began AND began + interval '50 ms';
            IF more THEN
                RETURN;
            END IF;
        END LOOP;
        COMMIT;
    END LOOP;
END $$;

-- beat renews a session, takes what it has seen of others, and returns those that it is to time next: session 0, the
-- three that follow it by id, any that it has seen stand still and, if one of those is late, all that are.
CREATE PROCEDURE beat(me bigint, my_generation bigint, INOUT ids bigint[], INOUT counts bigint[], INOUT silences bigint[],
    OUT limits bigint[], OUT more boolean)
LANGUAGE plpgsql AS $$
DECLARE
    timed bigint[];
BEGIN
    SET LOCAL synchronous_commit = on;
    UPDATE sessions SET beats = beats + 1, silence = 0, beat_at = now()
    WHERE id = me AND generation = my_generation AND pid = pg_backend_pid() AND silence < timeout;
    IF NOT FOUND THEN
        RAISE 'the session has expired, or has another connection';
    END IF;
    PERFORM witness(ids, counts, silences, false);
    COMMIT;

    timed := ARRAY((SELECT id FROM sessions WHERE id > me ORDER BY id LIMIT 3)
            UNION ALL (SELECT id FROM sessions WHERE id > 0 AND id < me ORDER BY id LIMIT 3) LIMIT 3)
        || ARRAY(SELECT seen.id FROM unnest(ids, counts) seen(id, beats)
            WHERE (SELECT s.beats = coalesce(seen.beats, s.beats) FROM sessions s WHERE s.id = seen.id));
    IF EXISTS (SELECT FROM sessions s WHERE id = ANY (timed) AND late(s)) THEN
        timed := timed || ARRAY(SELECT id FROM sessions s WHERE late(s) AND id <> me);
    END IF;
    timed := timed || 0::bigint;
    CALL sweep(me, timed, more);
    SELECT array_agg(id), array_agg(beats), array_agg(silence), array_agg(timeout) INTO ids, counts, silences, limits
    FROM sessions WHERE id = ANY (timed);
    COMMIT;
END $$;

-- leave ends a session. The client calls it again while there is more to do. pinned says that tickets are left all the same.
CREATE PROCEDURE leave(me bigint, ids bigint[], counts bigint[], silences bigint[], OUT more boolean, OUT pinned boolean)
LANGUAGE plpgsql AS $$
BEGIN
    SET LOCAL synchronous_commit = on;
    UPDATE sessions SET silence = timeout WHERE id = me AND silence < timeout;
    PERFORM witness(ids, counts, silences, true);
    COMMIT;
    CALL sweep(me, me || ids, more);
    pinned := EXISTS (SELECT FROM tickets WHERE owner = me);
    COMMIT;
END $$;

-- Guarding a user's transaction -------------------------------------------------------------------------------------

-- No row stays here. Adding one queues the check for the commit, so that a paused transaction holds nothing.
CREATE UNLOGGED TABLE guards (name bytea NOT NULL, number bigint NOT NULL, id uuid NOT NULL) WITH (vacuum_truncate = off);

CREATE FUNCTION guard(keys json) RETURNS void LANGUAGE plpgsql SET search_path FROM CURRENT SET enable_seqscan = off AS $$
DECLARE
    k record;
    place tid;
BEGIN
    FOR k IN SELECT * FROM json_to_recordset(keys) AS x(name text, number bigint, id uuid) LOOP
        INSERT INTO guards VALUES (decode(k.name, 'base64'), k.number, k.id) RETURNING ctid INTO place;
        DELETE FROM guards WHERE ctid = place; -- a scan would make serializable transactions conflict
    END LOOP;
END $$;

-- The row lock keeps the ticket until the commit is visible. After a crash, a ticket counts only once its owner has
-- confirmed it, because its delete may have been lost.
CREATE FUNCTION check_guard() RETURNS trigger LANGUAGE plpgsql SET search_path FROM CURRENT SET enable_seqscan = off SET jit = off AS $$
BEGIN
    PERFORM FROM tickets t
    WHERE t.name = NEW.name AND t.number = NEW.number AND t.id = NEW.id
        AND (SELECT s.epoch FROM sessions s WHERE s.id = t.owner) = (SELECT e.id FROM epoch e WHERE e.started = pg_postmaster_start_time())
    FOR KEY SHARE;
    IF NOT FOUND THEN
        RAISE serialization_failure USING
            MESSAGE = format('actorlock: lock %L is not held by the lease that guards this transaction', encode(NEW.name, 'escape')),
            HINT = 'The lease has ended, or the transaction began before it, or the server has just restarted.';
    END IF;
    RETURN NULL;
END $$;

CREATE CONSTRAINT TRIGGER at_commit AFTER INSERT ON guards DEFERRABLE INITIALLY DEFERRED FOR EACH ROW EXECUTE FUNCTION check_guard();
ALTER TABLE guards ENABLE ALWAYS TRIGGER at_commit; -- whatever session_replication_role is
