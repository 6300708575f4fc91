#!lua name=market

local function split(text, separator)
  local parts = {}
  for part in string.gmatch(text, '([^' .. separator .. ']+)') do
    parts[#parts + 1] = part
  end
  return parts
end

local function as_map(flat)
  local map = {}
  for i = 1, #flat, 2 do
    map[flat[i]] = flat[i + 1]
  end
  return map
end

local function seconds()
  local time = redis.call('TIME')
  return time[1] + time[2] / 1e6
end

redis.register_function('place_bid', function(keys, args)
  local lot, bidder, amount = as_map(redis.call('HGETALL', keys[1])), args[1], tonumber(args[2])
  if lot.state ~= 'open' then
    return redis.error_reply('CLOSED the lot is ' .. tostring(lot.state))
  end
  redis.call('ZADD', keys[2], 'GT', amount, bidder)
  local best = redis.call('ZREVRANGE', keys[2], 0, 1, 'WITHSCORES')
  local price = math.min(tonumber(best[2]), (tonumber(best[4]) or 0) + tonumber(lot.step))
  redis.call('HSET', keys[1], 'price', price, 'leader', best[1], 'bids', lot.bids + 1)
  return { best[1] == bidder and 'leading' or 'outbid', price }
end)

redis.register_function('redeem_coupon', function(keys, args)
  local coupon = cjson.decode(redis.call('GET', keys[1]))
  local total, category = tonumber(args[2]), args[3]
  local applies = false
  for _, allowed in ipairs(coupon.categories) do
    applies = applies or allowed == category
  end
  if not applies or total < coupon.minimum then
    return false
  end
  if redis.call('HINCRBY', keys[2], args[1], 1) > coupon.uses then
    redis.call('HDEL', keys[2], args[1])
    return false
  end
  return string.format('%.2f', total * (100 - coupon.percent) / 100)
end)

redis.register_function('leak', function(keys, args)
  local size, rate, now = tonumber(args[1]), tonumber(args[2]), seconds()
  local packed, level, last = redis.call('GET', keys[1]), 0, now
  if packed then
    level, last = struct.unpack('>dd', packed)
  end
  level = math.max(0, level - (now - last) * rate)
  if level + 1 > size then
    return { 0, math.ceil((level + 1 - size) / rate * 1000) }
  end
  redis.call('SET', keys[1], struct.pack('>dd', level + 1, now), 'EX', math.ceil(size / rate))
  return { 1, math.floor(size - level - 1) }
end)

redis.register_function('read_lock', function(keys, args)
  local mode = redis.call('hget', keys[1], 'mode')
  if mode and mode ~= 'read' then
    return redis.call('pttl', keys[1])
  end
  redis.call('hset', keys[1], 'mode', 'read')
  local holds = redis.call('hincrby', keys[1], args[1], 1)
  if holds > 2 then
    redis.call('hdel', keys[1], args[1])
  end
  redis.call('pexpire', keys[1], math.max(redis.call('pttl', keys[1]), tonumber(args[2])))
  return nil
end)

redis.register_function('retag', function(keys, args)
  local wanted, changes = {}, 0
  for _, tag in ipairs(split(args[2]:lower(), ',')) do
    wanted[tag] = true
  end
  for _, tag in ipairs(redis.call('SMEMBERS', keys[1])) do
    if wanted[tag] then
      wanted[tag] = nil
    else
      redis.call('SREM', keys[1], tag)
      changes = changes + redis.call('SREM', 'tagged:' .. tag, args[1])
    end
  end
  for tag in pairs(wanted) do
    redis.call('SADD', keys[1], tag)
    changes = changes + redis.call('SADD', 'tagged:' .. tag, args[1])
  end
  return changes
end)

redis.register_function('notify', function(keys, args)
  local id = redis.call('INCR', keys[1] .. ':last')
  redis.call('LPUSH', keys[1], cmsgpack.pack({ id = id, from = args[1], text = args[2], read = false }))
  redis.call('LTRIM', keys[1], 0, 9)
  redis.call('PUBLISH', 'inbox', keys[1])
  return id
end)

redis.register_function('heartbeat', function(keys, args)
  local now = math.floor(seconds() * 1000)
  redis.call('ZADD', keys[1], now, args[1])
  local gone = redis.call('ZRANGEBYSCORE', keys[1], '-inf', '(' .. (now - args[2]), 'LIMIT', 0, 5)
  if #gone > 0 then
    redis.call('ZREM', keys[1], unpack(gone))
  end
  return { redis.call('ZCARD', keys[1]), gone }
end)

redis.register_function('rate_match', function(keys, args)
  local first = tonumber(redis.call('ZSCORE', keys[1], args[1])) or 1500
  local second = tonumber(redis.call('ZSCORE', keys[1], args[2])) or 1500
  local gain = 32 * (1 - 1 / (1 + 10 ^ ((second - first) / 400)))
  redis.call('ZADD', keys[1], first + gain, args[1], second - gain, args[2])
  return tostring(gain)
end)

local function reader(name, callback)
  redis.register_function({ function_name = name, callback = callback, flags = { 'no-writes' } })
end

reader('lot_summary', function(keys)
  local lot, top = as_map(redis.call('HGETALL', keys[1])), redis.call('ZREVRANGE', keys[2], 0, 2)
  for i, name in ipairs(top) do
    top[i] = name:sub(1, 2) .. string.rep('*', #name - 2)
  end
  return cjson.encode({ state = lot.state, price = tonumber(lot.price), bidders = top })
end)

reader('inbox_page', function(keys, args)
  local lines = {}
  for _, packed in ipairs(redis.call('LRANGE', keys[1], 0, args[1] - 1)) do
    local message = cmsgpack.unpack(packed)
    table.insert(lines, ('%d %s: %s'):format(message.id, message.from, message.text))
  end
  return table.concat(lines, '\n')
end)

reader('shipping_cost', function(keys, args)
  local band = redis.call('ZRANGEBYSCORE', keys[1], args[1], '+inf', 'LIMIT', 0, 1)[1]
  if not band then
    return -1
  end
  local base, per_kilo = band:match('^(%d+)%+(%d+)$')
  return base + per_kilo * math.ceil(args[1] / 1000)
end)

reader('free_slots', function(keys)
  local free = {}
  for hour = 8, 17 do
    if redis.call('GETBIT', keys[1], hour) == 0 then
      free[#free + 1] = hour .. ':00'
    end
  end
  return free
end)

reader('session_user', function(keys, args)
  local user, digest = unpack(redis.call('HMGET', keys[1], 'user', 'digest'))
  if not user or redis.call('SISMEMBER', keys[2], user) == 1 then
    return false
  end
  return { user, redis.sha1hex(args[1]) == digest and 'same device' or 'new device', redis.call('TTL', keys[1]) }
end)
