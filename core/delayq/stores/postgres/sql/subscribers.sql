-- Who subscribes to this queue, and to what it subscribes.

-- The JSON of Links.
CREATE OR REPLACE FUNCTION @schema@.links() RETURNS text LANGUAGE plpgsql @pinned@ AS $$
DECLARE
    v_topics text[] := ARRAY(SELECT topic FROM @schema@.subscriptions WHERE active ORDER BY topic);
    v_subscribers jsonb[] := ARRAY(
        SELECT jsonb_build_object('name', name, 'filters', filters, 'url', url, 'token', token,
            'seen_by', seen_by, 'missing_ms', missing_ms)
        FROM @schema@.subscribers WHERE NOT removed ORDER BY name);
BEGIN
    RETURN jsonb_build_object('subscribers', v_subscribers, 'topics', v_topics)::text;
END $$;

-- Stores the subscribers, and says how many copies it has dropped because theirs are not among them.
CREATE OR REPLACE FUNCTION @schema@.set_subscribers(p_subscribers jsonb) RETURNS bigint LANGUAGE plpgsql @pinned@ AS $$
DECLARE
    v_names text[] := ARRAY(SELECT jsonb_array_elements(p_subscribers) ->> 'name');
    v_last bigint;
    v_dropped bigint;
BEGIN
    @stay_on_node@
    PERFORM FROM @schema@.gates WHERE name = 'topic' FOR UPDATE;
    SELECT last_position INTO v_last FROM @schema@.topic_counts WHERE only_row;
    SELECT coalesce(sum(waiting), 0) INTO v_dropped FROM (
        SELECT waiting FROM @schema@.subscribers WHERE name <> ALL (v_names) FOR UPDATE) leaving;
    UPDATE @schema@.subscribers SET removed = true, has_dropped = true, position = v_last, dropped_to = v_last,
        token = NULL, aside_groups = '{}', waiting = 0, waiting_bytes = 0, forwarded = 0, trouble = NULL,
        trouble_ms = NULL
    WHERE name <> ALL (v_names) AND NOT removed;
    UPDATE @schema@.topic_counts SET dropped = dropped + v_dropped WHERE only_row;
    INSERT INTO @schema@.subscribers (name, filters, url, token, seen_by, missing_ms)
    SELECT * FROM jsonb_to_recordset(p_subscribers) given (
        name text, filters jsonb, url text, token text, seen_by text, missing_ms bigint)
    ON CONFLICT (name) DO UPDATE
    SET filters = excluded.filters, url = excluded.url, token = excluded.token, seen_by = excluded.seen_by,
        missing_ms = excluded.missing_ms, removed = false;
    PERFORM pg_notify('@schema@', 'ready');
    RETURN v_dropped;
END $$;

CREATE OR REPLACE FUNCTION @schema@.set_subscriptions(p_topics text[]) RETURNS void LANGUAGE plpgsql @pinned@ AS $$
DECLARE
    v_now_ms bigint := @schema@.now_ms();
BEGIN
    UPDATE @schema@.subscriptions SET active = NOT active, heard_ms = v_now_ms WHERE active <> (topic = ANY (p_topics));
    INSERT INTO @schema@.subscriptions (topic, active, heard_ms)
    SELECT topic, true, v_now_ms FROM unnest(p_topics) topic ON CONFLICT DO NOTHING;
END $$;

-- What a scheduler needs to forward copies. `waiting` is 1 if only purged ones are left in the main line.
CREATE OR REPLACE FUNCTION @schema@.subscriber_lines()
RETURNS TABLE (name text, url text, token text, waiting bigint, trouble text, aside_groups text[])
LANGUAGE plpgsql @pinned@ AS $$
#variable_conflict use_column
BEGIN
    RETURN QUERY SELECT name COLLATE "default", url, token, greatest(waiting, (
            SELECT 1 FROM @schema@.copies c WHERE c.subscriber = s.name AND c.position > s.position
            ORDER BY c.position LIMIT 1)), trouble, aside_groups
    FROM @schema@.subscribers s WHERE NOT removed;
END $$;

-- Notes why a subscriber takes no copies, or with NULL that it takes them again.
CREATE OR REPLACE FUNCTION @schema@.note_trouble(p_subscriber text, p_trouble text)
RETURNS void LANGUAGE plpgsql @pinned@ AS $$
DECLARE
    v_now_ms bigint := @schema@.now_ms();
BEGIN
    UPDATE @schema@.subscribers
    SET trouble = p_trouble, trouble_ms = CASE WHEN p_trouble IS NOT NULL THEN coalesce(trouble_ms, v_now_ms) END
    WHERE name = p_subscriber AND NOT removed;
END $$;

-- The JSON of TopicFacts. The search for a line's first copy passes over 10,000 purged ones at most.
CREATE OR REPLACE FUNCTION @schema@.topic_facts() RETURNS jsonb LANGUAGE plpgsql @pinned@ AS $$
DECLARE
    v_counts jsonb := (SELECT to_jsonb(counts) FROM @schema@.topic_counts counts WHERE only_row);
    v_subscriptions jsonb[] := ARRAY(
        SELECT jsonb_build_object('topic', topic, 'received', received, 'heard_at', heard_ms)
        FROM @schema@.subscriptions WHERE active ORDER BY topic);
    v_subscribers jsonb[] := ARRAY(
        SELECT jsonb_build_object('name', name, 'filters', filters, 'waiting', waiting, 'forwarded', forwarded,
            'trouble', coalesce(trouble, CASE WHEN aside_groups <> '{}' AND waiting > 0 THEN 'full' END),
            'trouble_since', coalesce(trouble_ms, CASE WHEN aside_groups <> '{}' THEN since END),
            'waiting_since', since)
        FROM (
            SELECT *, (SELECT made_ms FROM (
                SELECT made_ms, purged, row_number() OVER (ORDER BY c.position) AS nth FROM @schema@.copies c
                WHERE @waits_for_s@ AND s.waiting > 0) line WHERE NOT purged OR nth > 10000 LIMIT 1) AS since
            FROM @schema@.subscribers s WHERE NOT removed
        ) lines ORDER BY name);
BEGIN
    RETURN v_counts || jsonb_build_object('subscribers', v_subscribers, 'subscriptions', v_subscriptions);
END $$;
