-- What the global limits still allow. o_room is NULL with no limit. o_limit names a limit that is used up, and
-- o_wait_ms is how long the rate limit will stay so.
CREATE OR REPLACE FUNCTION @schema@.allowance(OUT o_room integer, OUT o_limit text, OUT o_wait_ms bigint)
LANGUAGE plpgsql @pinned@ AS $$
DECLARE
    s @schema@.settings;
    v_window_start timestamptz;
    v_oldest @schema@.claims;
    v_rate_room integer;
BEGIN
    SELECT * INTO s FROM @schema@.settings WHERE only_row;
    IF s.concurrency IS NOT NULL THEN
        -- Leases that ran out count until they are taken back, since their holder may yet renew them.
        SELECT s.concurrency - count(*) INTO o_room
        FROM (SELECT FROM @schema@.messages WHERE state = 'in_flight' LIMIT s.concurrency) running;
        o_limit := CASE WHEN o_room = 0 THEN 'concurrency' END;
    END IF;
    IF s.rate_count IS NOT NULL THEN
        v_window_start := clock_timestamp() - @schema@.span(s.rate_per);
        SELECT * INTO v_oldest FROM @schema@.claims WHERE claimed_at >= v_window_start ORDER BY claimed_at, total LIMIT 1;
        v_rate_room := greatest(0, s.rate_count - coalesce(
            (SELECT total FROM @schema@.claims ORDER BY claimed_at DESC, total DESC LIMIT 1)
            - v_oldest.total + v_oldest.count, 0));
        o_room := least(o_room, v_rate_room);
        IF v_rate_room = 0 THEN
            o_limit := 'rate';
            o_wait_ms := ceil(date_part('epoch', v_oldest.claimed_at - v_window_start) * 1000);
        END IF;
    END IF;
END $$;

-- How long a limited claim that came up short should wait, or NULL where an enqueue or an ack will wake it.
-- 0 says that there is room and a pending row: either the room has just come free, or the row is locked.
CREATE OR REPLACE FUNCTION @schema@.limit_wait() RETURNS bigint LANGUAGE plpgsql @pinned@ AS $$
BEGIN
    RETURN (
        SELECT CASE WHEN o_limit IS NULL THEN 0 ELSE o_wait_ms + 1 END FROM @schema@.allowance()
        WHERE EXISTS (SELECT FROM @schema@.messages WHERE state = 'pending'));
END $$;

-- The caller holds the 'limits' gate.
CREATE OR REPLACE FUNCTION @schema@.record_claim(p_count integer, p_window_ms bigint)
RETURNS void LANGUAGE plpgsql @pinned@ AS $$
DECLARE
    v_now timestamptz := clock_timestamp();
    v_last @schema@.claims;
BEGIN
    SELECT * INTO v_last FROM @schema@.claims ORDER BY claimed_at DESC, total DESC LIMIT 1;
    INSERT INTO @schema@.claims VALUES (greatest(v_now, v_last.claimed_at), coalesce(v_last.total, 0) + p_count, p_count);
    DELETE FROM @schema@.claims WHERE claimed_at < v_now - @schema@.span(p_window_ms);
END $$;

-- Leases up to p_max pending messages, and stops once their bodies reach p_max_bytes. The rows come back in no order.
--
-- Candidates are either p_ids, in the order given, or the pending index. There, entries of the priority p_priority are
-- read only past (p_due_ms, p_id); a priority below the lowest reads the whole index from its head.
CREATE OR REPLACE FUNCTION @schema@.claim(
    p_max integer, p_max_bytes integer, p_lease bigint, p_visibility_ms bigint, p_holder text, p_identity text,
    p_ids bigint[], p_priority smallint, p_due_ms bigint, p_id bigint
) RETURNS TABLE (
    id bigint, lease bigint, priority smallint, due_ms bigint, ready_ms bigint, attempt integer, suspect boolean,
    content_type text, body bytea, key text, group_name text, attributes text, traceparent text, tracestate text,
    last_error text, expires_ms bigint, search_seconds real
) LANGUAGE plpgsql @pinned@ AS $$
#variable_conflict use_column
DECLARE
    s @schema@.settings;
    v_now timestamptz;
    v_rows tid[];
    v_sizes integer[];
    v_bytes bigint;
    v_search_seconds real;
BEGIN
    SELECT * INTO s FROM @schema@.settings WHERE only_row;
    -- Ids start again in a queue that was made again, so its messages must not go out under the old one's identity.
    IF s.paused OR p_identity <> (SELECT identity::text FROM @schema@.meta WHERE only_row) THEN
        RETURN;
    END IF;
    IF s.concurrency IS NOT NULL OR s.rate_count IS NOT NULL THEN
        -- Count in a later statement than the lock: this statement's snapshot is older than the lock.
        PERFORM FROM @schema@.gates WHERE name = 'limits' FOR UPDATE;
        p_max := least(p_max, (SELECT o_room FROM @schema@.allowance()));
    END IF;

    v_now := @schema@.clock();
    WITH named AS (
        SELECT m.* FROM unnest(p_ids) wanted, LATERAL (
            SELECT ctid, octet_length(body) FROM @schema@.messages
            WHERE id = wanted AND @schema@.is_state(state, 'pending') AND coalesce(expires_at > v_now, true)
            FOR UPDATE SKIP LOCKED
        ) m
    ), higher AS (
        SELECT ctid, octet_length(body) FROM @schema@.messages
        WHERE state = 'pending' AND priority > p_priority AND coalesce(expires_at > v_now, true)
        ORDER BY priority DESC, due_at, id FOR UPDATE SKIP LOCKED
    ), resumed AS (
        SELECT ctid, octet_length(body) FROM @schema@.messages
        WHERE state = 'pending' AND priority = p_priority AND (due_at, id) > (@schema@.instant(p_due_ms), p_id)
            AND coalesce(expires_at > v_now, true)
        ORDER BY due_at, id FOR UPDATE SKIP LOCKED
    ), lower AS (
        SELECT ctid, octet_length(body) FROM @schema@.messages
        WHERE state = 'pending' AND priority < p_priority AND coalesce(expires_at > v_now, true)
        ORDER BY priority DESC, due_at, id FOR UPDATE SKIP LOCKED
    ), candidates (address, size) AS (
        (TABLE named) UNION ALL (TABLE higher) UNION ALL (TABLE resumed) UNION ALL (TABLE lower) LIMIT p_max
    )
    SELECT array_agg(address), array_agg(size), sum(size) INTO v_rows, v_sizes, v_bytes FROM candidates;
    IF v_rows IS NULL THEN
        RETURN;
    ELSIF v_bytes > p_max_bytes THEN
        SELECT v_rows[:count(*)] INTO v_rows
        FROM (SELECT sum(size) OVER (ROWS UNBOUNDED PRECEDING) - size AS before FROM unnest(v_sizes) size) sized
        WHERE before < p_max_bytes;
    END IF;
    v_search_seconds := date_part('epoch', clock_timestamp() - v_now);

    RETURN QUERY
    UPDATE @schema@.messages m
    SET state = 'in_flight', attempt = m.attempt + 1, lease = p_lease, leased_by = p_holder,
        visible_at = @schema@.later(v_now, coalesce(p_visibility_ms, s.visibility_timeout))
    WHERE m.ctid = ANY (v_rows)
    RETURNING m.id, m.lease, m.priority, @schema@.ms(m.due_at), @schema@.ms(m.scheduled_at), m.attempt,
        m.unanswered AND m.attempt >= s.max_attempts, m.content_type, m.body, m.key COLLATE "default",
        m.group_name COLLATE "default", m.attributes::text, m.traceparent, m.tracestate, m.last_error,
        @schema@.ms(m.expires_at), v_search_seconds;

    IF s.rate_count IS NOT NULL THEN
        PERFORM @schema@.record_claim(cardinality(v_rows), s.rate_per);
    END IF;
END $$;

-- The messages of claims whose answer was lost, so that they can be given back with no attempt used.
CREATE OR REPLACE FUNCTION @schema@.leased_under(p_leases bigint[])
RETURNS TABLE (id bigint, lease bigint) LANGUAGE plpgsql @pinned@ AS $$
BEGIN
    RETURN QUERY SELECT m.id, m.lease FROM @schema@.messages m WHERE m.state = 'in_flight' AND m.lease = ANY (p_leases);
END $$;
