#!lua name=reads

local function read_only(name, callback)
  redis.register_function{ function_name = name, callback = callback, flags = { 'no-writes' } }
end

-- A hash as a JSON object.
read_only('profile', function(keys)
  local flat, object = redis.call('HGETALL', keys[1]), {}
  for i = 1, #flat, 2 do
    object[flat[i]] = flat[i + 1]
  end
  return cjson.encode(object)
end)

-- The ten best at or under a score, each with its name.
read_only('top_ten', function(keys, args)
  local best, rows = redis.call('ZREVRANGEBYSCORE', keys[1], args[1], '-inf', 'WITHSCORES', 'LIMIT', 0, 10), {}
  for i = 1, #best, 2 do
    rows[#rows + 1] = { redis.call('HGET', 'user:' .. best[i], 'name'), best[i + 1] }
  end
  return rows
end)

-- The mean and the standard deviation of a sorted set's scores.
read_only('spread', function(keys)
  local flat = redis.call('ZRANGE', keys[1], 0, -1, 'WITHSCORES')
  local count, sum, squares = #flat / 2, 0, 0
  for i = 2, #flat, 2 do
    local score = tonumber(flat[i])
    sum, squares = sum + score, squares + score * score
  end
  local mean = sum / count
  return { math.floor(mean), math.floor(math.sqrt(squares / count - mean * mean)) }
end)

-- Mostly computing: a balance compounded over many periods.
read_only('compound', function(keys, args)
  local balance = tonumber(redis.call('GET', keys[1]) or 0)
  for period = 1, tonumber(args[1]) do
    balance = balance * (1 + period % 7 / 1e6) + 1
  end
  return math.floor(balance)
end)
