#!lua name=sliding
-- A sliding-window rate limiter.

-- sw_allow key , limit seconds
-- Gives 1 if fewer than `limit` requests were allowed in the last `seconds`, or else 0.
-- The key is a sorted set of those requests, scored by their time in milliseconds.
redis.register_function('sw_allow', function(keys, args)
  local key, limit, seconds = keys[1], tonumber(args[1]), tonumber(args[2])
  if not (key and limit and seconds and seconds > 0) then
    return redis.error_reply('ERR usage: sw_allow key , limit seconds')
  end
  local window = math.ceil(seconds * 1000)
  local time = redis.call('TIME')
  local now = time[1] * 1000 + math.floor(time[2] / 1000)

  redis.call('ZREMRANGEBYSCORE', key, '-inf', now - window)
  local count = redis.call('ZCARD', key)
  if count >= limit then
    return 0
  end
  -- The count tells apart requests of the same millisecond.
  redis.call('ZADD', key, now, now .. ':' .. count)
  redis.call('PEXPIRE', key, window)
  return 1
end)
