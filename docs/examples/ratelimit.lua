#!lua name=ratelimit
-- A fixed-window rate limiter.

-- rl_allow key , limit seconds
-- Counts a request. Gives 1 if it is among the window's first `limit`, or else 0.
redis.register_function('rl_allow', function(keys, args)
  local limit, seconds = tonumber(args[1]), tonumber(args[2])
  if not (keys[1] and limit and seconds and seconds >= 1 and seconds % 1 == 0) then
    return redis.error_reply('ERR usage: rl_allow key , limit seconds')
  end
  local count = redis.call('INCR', keys[1])
  if count == 1 then
    redis.call('EXPIRE', keys[1], seconds)
  end
  return count <= limit and 1 or 0
end)

-- rl_peek key
-- Gives the window's count so far. It writes nothing, so replicas run it too.
redis.register_function{
  function_name = 'rl_peek',
  flags = { 'no-writes' },
  callback = function(keys)
    return redis.call('GET', keys[1]) or '0'
  end,
}
