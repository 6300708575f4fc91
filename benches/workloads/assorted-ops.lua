#!lua name=assorted_ops

-- Operations and feeds, ported from EVAL scripts one by one.

local PREFIX = { feed = 'feed:', post = 'post:', metric = 'metric:' }
local RESOLUTIONS = { { name = 'm', seconds = 60 }, { name = 'h', seconds = 3600 }, { name = 'd', seconds = 86400 } }

local function hash(text, seed)
  local value = seed
  for i = 1, #text do
    value = bit.band(bit.bxor(bit.lshift(value, 5) + value, string.byte(text, i)), 0x7fffffff)
  end
  return value
end

local function map(list, transform)
  local mapped = {}
  for i = 1, #list do
    mapped[i] = transform(list[i])
  end
  return mapped
end

local transitions = {
  closed = function(breaker, failed)
    breaker.failures = failed and breaker.failures + 1 or 0
    return breaker.failures >= 3 and 'open' or 'closed'
  end,
  open = function() return 'trial' end,
  trial = function(breaker, failed)
    breaker.failures = 0
    return failed and 'open' or 'closed'
  end,
}

redis.register_function('breaker_report', function(KEYS, ARGV)
  local packed = redis.call('GET', KEYS[1])
  local breaker = packed and cmsgpack.unpack(packed) or { state = 'closed', failures = 0, calls = 0 }
  breaker.calls = breaker.calls + 1
  breaker.state = transitions[breaker.state](breaker, tonumber(ARGV[1]) > tonumber(ARGV[2]))
  redis.call('PSETEX', KEYS[1], 600000, cmsgpack.pack(breaker))
  return breaker.state
end)

redis.register_function('metric_record', function(_, ARGV)
  local now, value = tonumber(ARGV[2]), tonumber(ARGV[3]) / 1000
  for _, resolution in ipairs(RESOLUTIONS) do
    local key = PREFIX.metric .. ARGV[1] .. ':' .. resolution.name .. ':' .. (now - now % resolution.seconds)
    if redis.call('HINCRBY', key, 'count', 1) == 1 then
      redis.call('EXPIRE', key, resolution.seconds * 60)
    end
    redis.call('HINCRBYFLOAT', key, 'sum', value)
  end
end)

-- A Bloom filter. Says whether the item was there already.
redis.register_function('seen_before', function(KEYS, ARGV)
  local first, step, found = hash(ARGV[1], 5381), hash(ARGV[1], 33), true
  for i = 0, 3 do
    found = redis.call('SETBIT', KEYS[1], (first + i * step) % 2 ^ 16, 1) == 1 and found
  end
  return found
end)

redis.register_function('fan_out', function(KEYS, ARGV)
  local followers = redis.call('SMEMBERS', KEYS[1])
  for _, follower in pairs(followers) do
    if redis.call('LPUSH', PREFIX.feed .. follower, ARGV[1]) > 20 then
      redis.call('RPOP', PREFIX.feed .. follower)
    end
  end
  redis.call('PUBLISH', 'posts', cjson.encode{ post = ARGV[1], reach = #followers })
  return #followers
end)

-- Takes the task that has been due longest, and puts it off with a growing delay.
redis.register_function('task_retry', function(KEYS, ARGV)
  local task, due = unpack(redis.call('ZRANGE', KEYS[1], '-inf', ARGV[1], 'BYSCORE', 'LIMIT', 0, 1, 'WITHSCORES'))
  if task == nil then
    return false
  end
  local attempts = redis.call('HINCRBY', KEYS[2], task, 1)
  redis.call('ZADD', KEYS[1], 'XX', due + math.min(1000 * math.pow(2, attempts), 3600000), task)
  return { task, attempts }
end)

-- Merges fields into a document and counts its version.
redis.register_function('document_patch', function(KEYS, ARGV)
  local function merge(into, patch)
    for name, value in next, patch do
      if type(value) == 'table' and type(into[name]) == 'table' then
        merge(into[name], value)
      else
        into[name] = value ~= cjson.null and value or nil
      end
    end
    return into
  end
  local document = merge(cjson.decode(redis.call('GET', KEYS[1])), cjson.decode(ARGV[1]))
  document.version = document.version + 1
  redis.call('SET', KEYS[1], cjson.encode(document), 'KEEPTTL')
  return document.version
end)

local function reader(name)
  return function(callback)
    redis.register_function{ function_name = name, callback = callback, flags = { 'no-writes' } }
  end
end

reader 'flag_enabled' (function(KEYS, ARGV)
  local flag = cjson.decode(redis.call('HGET', KEYS[1], ARGV[1]))
  for i = 1, #flag.countries do
    if flag.countries[i] == string.upper(ARGV[3]) then
      return hash(ARGV[1] .. '/' .. ARGV[2], 7) % 100 < flag.percent and 1 or 0
    end
  end
  return 0
end)

reader 'feed_page' (function(KEYS, ARGV)
  return map(redis.call('LRANGE', KEYS[1], 0, ARGV[1] - 1), function(id)
    local post = redis.call('HMGET', PREFIX.post .. id, 'author', 'text')
    return { id, post[1], #post[2] > 40 and post[2]:sub(1, 37) .. '...' or post[2] }
  end)
end)

reader 'percentiles' (function(KEYS, ARGV)
  local samples = map(redis.call('LRANGE', KEYS[1], 0, -1), tonumber)
  table.sort(samples, function(a, b) return a < b end)
  return map(ARGV, function(percent) return samples[math.ceil(#samples * percent / 100)] end)
end)

-- The route with the longest prefix of a path.
reader 'route' (function(KEYS, ARGV)
  local path = ARGV[1]
  repeat
    local target = redis.call('HGET', KEYS[1], path)
    if target then
      return { target, ARGV[1]:sub(#path + 1) }
    end
    path = path:match('^(.*)/[^/]*$')
  until not path
end)
