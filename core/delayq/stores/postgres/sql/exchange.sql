-- A consumer's one call: it ends and renews attempts, and then claims, all in one commit. The slot of a message that is
-- acked goes straight to the next of its group. It passes over locked messages, and sends no NOTIFY, since its commit
-- waits for the disk: the caller announces what has moved.

-- How many messages a claim may take but for the limits, whether there are limits, and whether tenants have limits or
-- turns. The messages of a queue that was made again must not go out under the old one's identity.
CREATE OR REPLACE FUNCTION @schema@.claim_terms(
    p_max integer, p_identity text, OUT o_max integer, OUT o_limited boolean, OUT o_tenants boolean,
    OUT o_visibility_ms bigint, OUT o_max_attempts integer, OUT o_rate_per bigint, OUT o_types jsonb
) LANGUAGE plpgsql AS $$
BEGIN
    SELECT CASE WHEN paused OR held OR topic OR p_identity <> identity::text THEN 0 ELSE p_max END,
        num_nonnulls(concurrency, rate_count) > 0 AND p_max > 0,
        fair_groups OR num_nonnulls(group_rate_count, (SELECT min(group_name) FROM @schema@.group_settings)) > 0,
        visibility_timeout, max_attempts, rate_per, types || '{}'
    INTO o_max, o_limited, o_tenants, o_visibility_ms, o_max_attempts, o_rate_per, o_types
    FROM @schema@.settings, @schema@.meta WHERE settings.only_row AND meta.only_row;
END $$;

-- How many messages the limits allow. No other claim counts until this transaction has ended.
CREATE OR REPLACE FUNCTION @schema@.reserve_room(p_has_rate boolean) RETURNS integer LANGUAGE plpgsql AS $$
BEGIN
    -- Count in a later statement than the lock: this statement's snapshot is older than the lock.
    PERFORM FROM @schema@.gates WHERE name = 'limits' FOR UPDATE;
    PERFORM @schema@.follow_clock() WHERE p_has_rate;
    RETURN (SELECT o_room FROM @schema@.allowance());
END $$;

-- What a caller learns beside its messages, as the JSON of an Aftermath. p_moved has the rows that it must announce.
-- A claim that was not full has passed over any due message that is left, so only later ones are worth waking for.
CREATE OR REPLACE FUNCTION @schema@.aftermath(
    p_stale integer[], p_busy integer[], p_moved @schema@.moved[], p_looked boolean, p_left_some boolean,
    p_full boolean, p_limited boolean, p_now timestamptz, p_search interval
) RETURNS text LANGUAGE plpgsql AS $$
DECLARE
    v_next timestamptz;
    v_limit_wait bigint;
BEGIN
    IF p_left_some THEN
        v_next := p_now;
    ELSIF p_looked THEN
        v_next := @schema@.first_pending_after(CASE WHEN p_full THEN '-infinity' ELSE p_now END);
    END IF;
    IF p_limited AND p_left_some IS NOT TRUE THEN
        v_limit_wait := @schema@.limit_wait();
    END IF;
    RETURN json_build_object(
        'stale', p_stale, 'busy', p_busy, 'moved', p_moved, 'more', (v_next <= p_now) IS TRUE,
        'next_due', @schema@.ms(v_next), 'limit_wait', v_limit_wait, 'search_seconds', date_part('epoch', p_search));
END $$;

-- The first seven arguments and the last two are those of `settle`, and the rest those of a claim of up to p_max. The
-- claimed messages come in no order, and then one row that has only `aftermath`.
CREATE OR REPLACE FUNCTION @schema@.exchange(
    p_id bigint[], p_lease bigint[], p_receive integer[], p_verdict text[], p_delay bigint[], p_error text[],
    p_late boolean[], p_max integer, p_max_bytes integer, p_token bigint, p_visibility_ms bigint, p_holder text,
    p_identity text, p_among bigint[], p_after_priority smallint, p_after_ms bigint, p_after_id bigint,
    p_result_body bytea[] = NULL, p_result_type text[] = NULL
) RETURNS TABLE (
    @content_columns@, id bigint, lease bigint, due_at bigint, ready_at bigint, attempt integer, suspect boolean,
    last_error text, expires_at bigint, place bigint, first_claimed_at bigint, progress text, @after_columns@,
    aftermath text
) LANGUAGE plpgsql @pinned@ AS $$
#variable_conflict use_column
DECLARE
    s record := @schema@.claim_terms(p_max, p_identity);  -- First, so that it waits for a migration holding nothing.
    v_settled record := @schema@.settle(
        p_id, p_lease, p_receive, p_verdict, p_delay, p_error, p_late, p_result_body, p_result_type);
    v_max integer := least(s.o_max, CASE WHEN s.o_limited THEN @schema@.reserve_room(s.o_rate_per IS NOT NULL) END);
    v_now timestamptz := @schema@.clock();
    v_until timestamptz := @schema@.later(v_now, coalesce(p_visibility_ms, s.o_visibility_ms));
    v_heirs tid[] := CASE WHEN v_settled.o_freed IS NOT NULL THEN @schema@.heirs(v_settled.o_freed, v_now) END;
    v_moved @schema@.moved[] := v_settled.o_moved;
    v_chosen record;
    v_rows tid[];
    v_full boolean := false;
    v_search interval := clock_timestamp() - v_now;
BEGIN
    IF s.o_tenants AND v_heirs <> '{}' THEN  -- They must be pending to take their turns, and to be admitted.
        v_moved := v_moved || @schema@.grant_slots(v_heirs, v_now);
        v_heirs := NULL;
    END IF;
    IF v_max > 0 THEN
        v_chosen := @schema@.choose(
            v_max, p_max_bytes, p_among, p_after_priority, p_after_ms, p_after_id, v_heirs, s.o_tenants, v_now);
        v_rows := v_chosen.o_rows;
        v_full := v_chosen.o_full;
        v_search := clock_timestamp() - v_now - v_search;
    END IF;
    IF v_heirs <> '{}' THEN
        v_moved := v_moved || @schema@.grant_slots(ARRAY(SELECT unnest(v_heirs) EXCEPT SELECT unnest(v_rows)), v_now);
    END IF;
    IF v_rows <> '{}' THEN
        RETURN QUERY UPDATE @schema@.messages SET @start_attempt@ WHERE ctid = ANY (v_rows)
        RETURNING @content@, id, lease, @schema@.ms(@sent_due@), @schema@.ms(scheduled_at), attempt,
            unanswered AND attempt >= coalesce(@schema@.rule_of(s.o_types, type, 'max_attempts'), s.o_max_attempts),
            last_error, @schema@.ms(expires_at), @schema@.ms(due_at),
            @schema@.ms(first_claimed_at), progress, @after@, NULL::text;
        IF s.o_rate_per IS NOT NULL THEN
            PERFORM @schema@.record_claim(cardinality(v_rows), s.o_rate_per);
        END IF;
    END IF;
    -- A cursor skips lower priorities. A small claim is often full and yet the last, so it looks whether any are left.
    aftermath := @schema@.aftermath(
        v_settled.o_stale, v_settled.o_busy, v_moved, p_looked => p_max > 0 AND p_among IS NULL,
        p_left_some => v_rows <> '{}' AND (p_after_priority IS NOT NULL OR v_full AND (p_max >= 10 OR p_among <> '{}')),
        p_full => v_full AND v_rows <> '{}', p_limited => s.o_limited, p_now => v_now, p_search => v_search);
    RETURN NEXT;
END $$;
