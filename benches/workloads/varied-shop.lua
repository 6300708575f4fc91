#!lua name=varied_shop

-- A web shop, with its helpers kept in a table.

local util = {}

function util.to_map(flat)
  local map = {}
  for i = 1, #flat, 2 do
    map[flat[i]] = flat[i + 1]
  end
  return map
end

function util.to_flat(map)
  local flat = {}
  for field, value in pairs(map) do
    table.insert(flat, field)
    table.insert(flat, value)
  end
  return flat
end

function util.decode_or(text, default)
  local ok, value = pcall(cjson.decode, text)
  return ok and value or default
end

function util.total(cart)
  local cents = 0
  for _, item in ipairs(cart.items) do
    cents = cents + item.price * item.quantity
  end
  return cents
end

local function session_touch(keys, args)
  if redis.call('exists', keys[1]) == 0 then
    return { ok = 'EXPIRED' }
  end
  local seen = { last_seen = redis.call('time')[1], address = args[1], path = args[2]:match('^[^?]*') }
  redis.call('hset', keys[1], unpack(util.to_flat(seen)))
  redis.call('hincrby', keys[1], 'hits', 1)
  redis.call('expire', keys[1], args[3])
  return { ok = 'OK' }
end

-- The first request with a key runs. A repeat gets its record, unless the body differs.
local function request_begin(keys, args)
  local fingerprint = redis.sha1hex(args[1])
  if redis.call('set', keys[1], 'pending|' .. fingerprint, 'nx', 'px', args[2]) then
    return redis.status_reply('NEW')
  end
  local state, first = string.match(redis.call('get', keys[1]), '^(%a+)|(%x+)$')
  return redis.status_reply(first == fingerprint and state:upper() or 'MISMATCH')
end

local function request_forget(keys)
  return redis.call('del', keys[1])
end

local function cart_put(keys, args)
  local cart = util.decode_or(redis.call('get', keys[1]), { currency = 'EUR', items = {} })
  local wanted, place = cjson.decode(args[1]), #cart.items + 1
  for i, item in ipairs(cart.items) do
    if item.sku == wanted.sku then
      place = i
      break
    end
  end
  cart.items[place] = wanted
  cart.total = util.total(cart)
  redis.call('setex', keys[1], 86400, cjson.encode(cart))
  return cart.total
end

local function cart_receipt(keys)
  local cart, lines = util.decode_or(redis.call('get', keys[1]), { items = {} }), {}
  for i, item in ipairs(cart.items) do
    lines[i] = ('%-12s %2d x %6.2f'):format(item.sku, item.quantity, item.price / 100)
  end
  lines[#lines + 1] = ('total %.2f %s'):format(util.total(cart) / 100, cart.currency)
  return table.concat(lines, '\n')
end

-- Counts each word of a search, for suggestions.
local function search_record(keys, args)
  local query, count = args[1]:lower():gsub('[^%w%s]', ''), 0
  for word in query:gmatch('%S+') do
    if #word > 2 then
      redis.call('zincrby', keys[1], 1, word)
      count = count + 1
    end
  end
  redis.call('lpush', keys[2], query)
  redis.call('ltrim', keys[2], 0, 9)
  return count
end

local function score_submit(keys, args)
  local board, player, score = keys[1], args[1], tonumber(args[2])
  local before = redis.call('zrevrank', board, player)
  redis.call('zadd', board, score, player)
  local after = redis.call('zrevrank', board, player)
  redis.call('hincrby', keys[2], 'games', 1)
  return { after + 1, before and before - after or 0 }
end

local function score_neighbours(keys, args)
  local rank = redis.call('zrevrank', keys[1], args[1])
  if not rank then
    return nil
  end
  local first, rows = math.max(rank - 2, 0), {}
  local flat = redis.call('zrevrange', keys[1], first, rank + 2, 'withscores')
  for i = 1, #flat, 2 do
    table.insert(rows, { first + #rows + 1, flat[i], tonumber(flat[i + 1]) })
  end
  return rows
end

local function greeting(keys)
  local session = util.to_map(redis.call('hgetall', keys[1]))
  return (redis.call('get', keys[2]):gsub('{{(%w+)}}', session))
end

-- Whether any of a session's roles grants a permission.
local function may(keys, args)
  for role in (redis.call('hget', keys[1], 'roles') or ''):gmatch('[^,]+') do
    if redis.call('sismember', 'role:' .. role, args[1]) == 1 then
      return true
    end
  end
  return false
end

local function availability(keys)
  local sum, fullest = 0, { count = -1 }
  for _, key in ipairs(keys) do
    local reply = redis.pcall('get', key)
    local count = type(reply) == 'string' and tonumber(reply) or 0
    sum = sum + count
    if count > fullest.count then
      fullest = { count = count, depot = key:sub(key:find(':', 1, true) + 1, -1) }
    end
  end
  return { sum, fullest.depot }
end

local function read_only(name, callback)
  redis.register_function{ function_name = name, callback = callback, flags = { 'no-writes' } }
end

redis.register_function('session_touch', session_touch)
redis.register_function('request_begin', request_begin)
redis.register_function('request_forget', request_forget)
redis.register_function('cart_put', cart_put)
redis.register_function('search_record', search_record)
redis.register_function('score_submit', score_submit)
read_only('cart_receipt', cart_receipt)
read_only('score_neighbours', score_neighbours)
read_only('greeting', greeting)
read_only('may', may)
read_only('availability', availability)
