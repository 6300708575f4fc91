#!lua name=bucket
-- A token-bucket rate limiter.

-- tb_take key , capacity tokens_per_second [cost]
-- Takes `cost` tokens (1 by default) from a bucket that starts full and refills steadily.
-- Gives 1 or 0 for whether there were enough, and the whole tokens left.
redis.register_function('tb_take', function(keys, args)
  local key, capacity, rate, cost = keys[1], tonumber(args[1]), tonumber(args[2]), tonumber(args[3] or 1)
  if not (key and capacity and rate and cost and capacity > 0 and rate > 0 and cost >= 0) then
    return redis.error_reply('ERR usage: tb_take key , capacity tokens_per_second [cost]')
  end
  local time = redis.call('TIME')
  local now = time[1] * 1000 + math.floor(time[2] / 1000)

  local saved = redis.call('HMGET', key, 'tokens', 'at')
  local elapsed = math.max(0, now - (tonumber(saved[2]) or now))
  local tokens = math.min(capacity, (tonumber(saved[1]) or capacity) + elapsed * rate / 1000)
  if tokens < cost then
    return { 0, math.floor(tokens) }
  end
  redis.call('HSET', key, 'tokens', tokens - cost, 'at', now)
  -- A full bucket needs no key.
  redis.call('EXPIRE', key, math.ceil(capacity / rate))
  return { 1, math.floor(tokens - cost) }
end)
