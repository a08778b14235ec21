-- Lists groups, for people. Nothing here locks or changes a row.
-- The functions are STABLE so that they share one snapshot. Otherwise a message that takes its turn is miscounted.

-- The groups that may have due messages or settings. Such a group has a holder, a recent claim or settings. No index
-- ranks groups, so it takes 10,000 of each, and the groups of the first 1,000 parked and 1,000 pending messages.
CREATE OR REPLACE FUNCTION @schema@.active_groups() RETURNS text[] LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN array_remove(ARRAY(
        (SELECT group_name FROM @schema@.messages WHERE slot IS NOT NULL LIMIT 10000)
        UNION (SELECT group_name FROM @schema@.group_claims ORDER BY ends_at DESC LIMIT 10000)
        UNION (SELECT group_name FROM @schema@.group_settings ORDER BY group_name LIMIT 10000)
        UNION (SELECT group_name FROM @schema@.messages WHERE state = 'parked' @in_claim_order@ LIMIT 1000)
        UNION (SELECT group_name FROM @schema@.messages WHERE state = 'pending' @in_claim_order@ LIMIT 1000)), NULL);
END $$;

-- How many messages of each group are parked. The groups share a budget of 300,000 rows, and then those that have used
-- up their share get it once more. A count that reaches o_estimated_from is scaled up from a sample, as in count.sql.
CREATE OR REPLACE FUNCTION @schema@.line_lengths(p_groups text[], OUT o_counts bigint[], OUT o_estimated_from bigint)
LANGUAGE plpgsql STABLE AS $$
DECLARE
    v_percent real := @schema@.sample_percent();
    v_share bigint;
BEGIN
    o_counts := ARRAY(SELECT 0 FROM unnest(p_groups));
    o_estimated_from := 0;
    FOR pass IN 1 .. 2 LOOP
        v_share := 300000 / (SELECT greatest(1, count(*)) FROM unnest(o_counts) n WHERE n >= o_estimated_from);
        EXIT WHEN v_share = o_estimated_from;
        o_counts := ARRAY(
            SELECT CASE WHEN n < o_estimated_from THEN n ELSE (SELECT count(*) FROM (
                SELECT FROM @schema@.messages WHERE group_name = name AND state = 'parked'
                ORDER BY due_at, id LIMIT v_share) line) END
            FROM unnest(p_groups, o_counts) listed (name, n));
        o_estimated_from := v_share;
    END LOOP;
    IF o_estimated_from <= ANY (o_counts) THEN
        o_counts := ARRAY(
            SELECT CASE WHEN n < o_estimated_from THEN n ELSE greatest(n, seen * 100 / v_percent::float8) END
            FROM unnest(p_groups, o_counts) WITH ORDINALITY listed (name, n, place) LEFT JOIN (
                SELECT group_name, count(*) AS seen FROM @schema@.messages TABLESAMPLE SYSTEM (v_percent) REPEATABLE (0)
                WHERE state = 'parked' GROUP BY 1) sampled ON group_name = name
            ORDER BY place);
    END IF;
END $$;

-- One group, or else p_max of those that have due messages or settings, after the first p_skip. The longest wait comes
-- first, or with p_by_size the most messages waiting. Only the second needs the lines of all groups counted.
CREATE OR REPLACE FUNCTION @schema@.list_groups(p_group text, p_by_size boolean, p_skip integer, p_max integer)
RETURNS TABLE (
    name text, waiting bigint, estimated boolean, in_flight bigint, has_messages boolean, oldest_due_at bigint,
    held_back text, paused boolean, concurrency integer, rate_count integer, rate_per bigint, paused_by text,
    paused_ms bigint
) LANGUAGE plpgsql STABLE @pinned@ AS $$
#variable_conflict use_column
DECLARE
    v_queue_paused boolean := (SELECT paused OR held FROM @schema@.settings WHERE only_row);
    v_groups text[] := CASE WHEN p_group IS NULL THEN @schema@.active_groups() ELSE ARRAY[p_group] END;
    v_passed integer := CASE WHEN p_by_size THEN 0 ELSE p_skip END;
    v record;
    v_lines record;
    v_caps integer[];
    v_at_rate text[];
BEGIN
    SELECT array_agg(name) AS names, array_agg(holding) AS held, array_agg(running) AS runs, array_agg(oldest) AS dues
    INTO v FROM (
        SELECT name, holding, running, least(first_holder, first_parked) AS oldest FROM unnest(v_groups) name, LATERAL (
            SELECT count(*), count(lease), min(@sent_due@) FILTER (WHERE lease IS NULL) FROM @schema@.messages
            WHERE group_name = name AND slot IS NOT NULL) holders (holding, running, first_holder)
        LEFT JOIN LATERAL (SELECT due_at FROM @schema@.messages WHERE group_name = name AND state = 'parked'
            ORDER BY due_at, id LIMIT 1) line (first_parked) ON true
        WHERE name = p_group OR holding > 0 OR first_parked IS NOT NULL
            OR (SELECT true FROM @schema@.group_settings WHERE group_name = name)
        ORDER BY oldest, holding DESC, name OFFSET v_passed LIMIT CASE WHEN NOT p_by_size THEN p_max END) ranked;
    v_lines := @schema@.line_lengths(v.names);
    v_caps := ARRAY(SELECT cap FROM @schema@.group_limits(v.names));
    v_at_rate := @schema@.groups_at_rate(v.names, clock_timestamp());
    RETURN QUERY
    SELECT name, holding - running + parked, parked >= v_lines.o_estimated_from, running,
        (SELECT true FROM @schema@.messages WHERE group_name = name ORDER BY state, due_at LIMIT 1) IS TRUE,
        @schema@.ms(oldest), CASE WHEN own.paused OR v_queue_paused THEN 'paused' WHEN parked = 0 THEN NULL
            WHEN name = ANY (v_at_rate) THEN 'rate' WHEN holding >= cap THEN 'concurrency' END,
        own.paused IS TRUE, own.concurrency, own.rate_count, own.rate_per, pause.*
    FROM unnest(v.names, v.held, v.runs, v.dues, v_lines.o_counts, v_caps)
        WITH ORDINALITY listed (name, holding, running, oldest, parked, cap, place)
    LEFT JOIN LATERAL (SELECT * FROM @schema@.group_settings WHERE group_name = name LIMIT 1) own ON true
    LEFT JOIN LATERAL (@pause_of_group@) pause ON own.paused
    ORDER BY CASE WHEN p_by_size THEN holding - running + parked END DESC, place OFFSET p_skip - v_passed LIMIT p_max;
END $$;
