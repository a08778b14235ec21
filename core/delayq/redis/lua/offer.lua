-- Brings the sets in line with rows that Postgres has moved, in one round trip. Both are capped and expire when
-- unused, so a queue that nobody drains, or that is gone, cannot fill Redis.
-- KEYS: ready, delayed, wake
-- ARGV: the number of ready pairs, the number of delayed pairs, '1' to wake a scheduler, then the (score, id) pairs of
--       each set, then the ids that have left ready. A call holds at most 1,000 ids: unpack fails near 8,000 values.
local MOST, LIFE_MS = 1000000, 7200000
local first = 4

for position = 1, 2 do
    local key, last = KEYS[position], first + 2 * tonumber(ARGV[position]) - 1
    if last > first then
        redis.call('ZADD', key, unpack(ARGV, first, last))
        redis.call('ZREMRANGEBYRANK', key, MOST, -1)
        redis.call('PEXPIRE', key, LIFE_MS)
        if position == 1 and redis.call('ZCARD', KEYS[2]) > 0 then
            local ids = {}
            for index = first + 1, last, 2 do ids[#ids + 1] = ARGV[index] end
            redis.call('ZREM', KEYS[2], unpack(ids))
        end
    end
    first = last + 1
end

if ARGV[3] == '1' then
    redis.call('ZADD', KEYS[3], 0, 'now')
    redis.call('PEXPIRE', KEYS[3], 60000)
end
if #ARGV >= first then
    redis.call('ZREM', KEYS[1], unpack(ARGV, first))
end
