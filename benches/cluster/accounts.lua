#!lua name=accounts

redis.register_function('transfer', function(keys, args)
  redis.call('DECRBY', keys[1], args[1])
  return redis.call('INCRBY', keys[2], args[1])
end)

-- Adds a day's interest, less its fee, for so many days.
redis.register_function('accrue', function(keys, args)
  local balance = tonumber(redis.call('GET', keys[1])) or 1000
  for day = 1, tonumber(args[1]) do
    balance = balance * (1 + 0.0001 / (1 + day % 7)) - balance / 27000
  end
  return redis.call('SET', keys[1], balance)
end)
