#!lua name=fleet

local function milliseconds()
  local time = redis.call('TIME')
  return tonumber(time[1]) * 1000 + math.floor(tonumber(time[2]) / 1000)
end

-- Weighs the last window's count by how much of it still lies within a window from now.
redis.register_function('two_windows', function(keys, args)
  local limit, length, now = tonumber(args[1]), tonumber(args[2]), milliseconds()
  local window = math.floor(now / length)
  local current = keys[1] .. ':' .. window
  local before = tonumber(redis.call('GET', keys[1] .. ':' .. (window - 1)) or '0')
  local used = math.floor(before * (1 - now % length / length)) + tonumber(redis.call('GET', current) or '0')
  if used >= limit then
    return -1
  end
  if redis.call('INCRBY', current, 1) == 1 then
    redis.call('PEXPIRE', current, 2 * length + 1000)
  end
  return limit - used - 1
end)

redis.register_function('fenced_lock', function(keys, args)
  if redis.call('SET', keys[1], args[1], 'NX', 'PX', args[2]) then
    return redis.call('INCR', keys[2])
  end
  redis.call('DEL', keys[1])
  return 0
end)

local NEXT_STATE = { ordered = 'assigned', assigned = 'collected', collected = 'delivered', delivered = 'ordered' }

redis.register_function('advance_parcel', function(keys, args)
  local state = redis.call('HGET', keys[1], 'state')
  local wanted = NEXT_STATE[state]
  if not wanted then
    return redis.error_reply('ERR no parcel')
  end
  redis.call('HSET', keys[1], 'state', wanted, wanted .. '_at', args[2])
  redis.call('SREM', 'parcels:' .. state, args[1])
  redis.call('SADD', 'parcels:' .. wanted, args[1])
  redis.call('XADD', keys[2], 'MAXLEN', '~', 1000, '*', 'parcel', args[1], 'from', state, 'to', wanted)
  return redis.status_reply(wanted)
end)

redis.register_function('schedule_and_promote', function(keys, args)
  local now = tonumber(args[2])
  redis.call('ZADD', keys[1], now + 500, cjson.encode({ task = 'remind', parcel = args[1], tries = 0 }))
  local due = redis.call('ZRANGE', keys[1], '-inf', now, 'BYSCORE', 'LIMIT', 0, 10)
  for _, job in ipairs(due) do
    redis.call('ZREM', keys[1], job)
    redis.call('RPUSH', keys[2], job)
  end
  redis.call('LTRIM', keys[2], -20, -1)
  return #due
end)

redis.register_function('log_in', function(keys, args)
  redis.call('LREM', keys[1], 0, args[1])
  local devices = redis.call('LPUSH', keys[1], args[1])
  redis.call('SETEX', keys[1] .. ':' .. args[1], 3600, args[2])
  local evicted = {}
  while devices > tonumber(args[3]) do
    local oldest = redis.call('RPOP', keys[1])
    redis.call('UNLINK', keys[1] .. ':' .. oldest)
    table.insert(evicted, oldest)
    devices = devices - 1
  end
  return evicted
end)

redis.register_function('record_speed', function(keys, args)
  local speed = tonumber(args[1]) / 10000
  local stored = redis.call('HMGET', keys[1], 'count', 'mean', 'top')
  local count, mean = (tonumber(stored[1]) or 0) + 1, tonumber(stored[2]) or 0
  mean = mean + (speed - mean) / count
  redis.call('HMSET', keys[1], 'count', count, 'mean', mean, 'top', math.max(speed, tonumber(stored[3]) or 0))
  return string.format('%.1f', mean)
end)

redis.register_function('save_if_current', function(keys, args)
  local route = cjson.decode(redis.call('GET', keys[1]))
  if route.depot ~= args[1] then
    return { err = 'CONFLICT another depot has it' }
  end
  route.version = route.version + 1
  table.insert(route.stops, table.remove(route.stops, 1))
  redis.call('SET', keys[1], cjson.encode(route), 'KEEPTTL')
  return route.version
end)

redis.register_function('load_van', function(keys, args)
  for i, shelf in ipairs(keys) do
    if tonumber(redis.call('GET', shelf)) < tonumber(args[i]) then
      return { 0, shelf }
    end
  end
  local left = { 1 }
  for i, shelf in ipairs(keys) do
    left[i + 1] = redis.call('DECRBY', shelf, args[i])
  end
  return left
end)

local function register_reader(name, callback)
  redis.register_function({ function_name = name, callback = callback, flags = { 'no-writes' } })
end

register_reader('idlest_driver', function(keys)
  local best, least = false, math.huge
  local loads = redis.call('HGETALL', keys[1])
  for i = 1, #loads, 2 do
    local load = tonumber(loads[i + 1])
    if load < least and redis.call('SISMEMBER', keys[2], loads[i]) == 0 then
      best, least = loads[i], load
    end
  end
  return best
end)

register_reader('next_stops', function(keys, args)
  local route = cjson.decode(redis.call('GET', keys[1]))
  return { route.version, unpack(route.stops, 1, tonumber(args[1])) }
end)

register_reader('standing', function(keys, args)
  local rank = redis.call('ZREVRANK', keys[1], args[1])
  if not rank then
    return false
  end
  local score, all = redis.call('ZSCORE', keys[1], args[1]), redis.call('ZCARD', keys[1])
  return { rank + 1, score, math.floor(100 * (all - rank) / all) }
end)

register_reader('zone_of', function(keys, args)
  local code = args[1]:upper():gsub('%s', '')
  for length = #code, 1, -1 do
    local zone = redis.call('HGET', keys[1], code:sub(1, length))
    if zone then
      return zone
    end
  end
  return 'abroad'
end)

register_reader('late_share', function(keys, args)
  local late, delays = 0, redis.call('LRANGE', keys[1], 0, -1)
  for _, delay in ipairs(delays) do
    if tonumber(delay) > tonumber(args[1]) then
      late = late + 1
    end
  end
  return tostring(late / #delays)
end)
