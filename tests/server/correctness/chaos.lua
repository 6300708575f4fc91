#!lua name=chaos
-- Writes whose results depend on the clock and on chance, over every data type.
-- The checker replaces the version below, to see a library change in step with the data.
local version = 0

local function random(...)
  return math.random(...)
end

local function call(...)
  return redis.pcall(...)
end

local function key(kind)
  return kind .. ':' .. random(4)
end

local function word()
  return random(4) == 1 and random(1000) or string.rep(string.char(random(97, 122)), random(3) == 1 and 70 or 3)
end

-- Milliseconds to live: over almost at once, or longer than any run.
local function lifetime()
  return random(2) == 1 and random(20) or 3600000 + random(1000)
end

local function now()
  local time = redis.call('TIME')
  return time[1] .. '.' .. time[2]
end

-- Set when the primary is a stock server, which does not always replicate a consumer that it makes in passing.
local declares_consumers = false
local function consumer()
  local stream, name = key('stream'), random(3)
  if declares_consumers then
    call('XGROUP', 'CREATECONSUMER', stream, 'group', name)
  end
  return stream, name
end

local kinds = { 'string', 'number', 'hash', 'list', 'set', 'zset', 'stream', 'count', 'place' }

local steps = {
  function() call('SET', key('string'), now(), 'PX', lifetime()) end,
  function() call('APPEND', key('string'), word()) end,
  function() call('SETBIT', key('string'), random(500), 1) end,
  function() call('GETEX', key('string'), 'PX', lifetime()) end,
  function() call('GETDEL', key('string')) end,
  function() call('INCRBYFLOAT', key('number'), random()) end,
  function() call('HSET', key('hash'), random(8), now(), word(), word()) end,
  function() call('HINCRBYFLOAT', key('hash'), random(8), random()) end,
  function() call('HPEXPIRE', key('hash'), lifetime(), 'FIELDS', 2, random(8), random(8)) end,
  function() call('HDEL', key('hash'), call('HRANDFIELD', key('hash')) or 'none') end,
  function() call('RPUSH', key('list'), now(), word(), word()) end,
  function() call('LMOVE', key('list'), key('list'), 'LEFT', 'RIGHT') end,
  function() call('LMPOP', 2, key('list'), key('list'), 'RIGHT', 'COUNT', random(2)) end,
  function() call('SORT', key('set'), 'ALPHA', 'STORE', key('list')) end,
  function() call('SADD', key('set'), word(), word(), word(), word()) end,
  function() call('SPOP', key('set'), random(3)) end,
  function() call('SMOVE', key('set'), key('set'), call('SRANDMEMBER', key('set')) or 'none') end,
  function() call('ZADD', key('zset'), now(), word(), random(), word()) end,
  function() call('ZINCRBY', key('zset'), random(), call('ZRANDMEMBER', key('zset')) or 'none') end,
  function() call('ZMPOP', 1, key('zset'), 'MIN') end,
  function() call('ZUNIONSTORE', key('zset'), 2, key('zset'), key('set'), 'AGGREGATE', 'MAX') end,
  function() call('XADD', key('stream'), 'MAXLEN', '~', 20, '*', word(), now()) end,
  function() call('XGROUP', 'CREATE', key('stream'), 'group', 0, 'MKSTREAM') end,
  function()
    local stream, name = consumer()
    call('XREADGROUP', 'GROUP', 'group', name, 'COUNT', 2, 'STREAMS', stream, '>')
  end,
  function()
    local stream, name = consumer()
    call('XAUTOCLAIM', stream, 'group', name, 1, 0, 'COUNT', 2)
  end,
  function() call('PFADD', key('count'), now(), word()) end,
  function() call('GEOADD', key('place'), random() * 90, random() * 80, word()) end,
  function() call('PEXPIRE', key(kinds[random(#kinds)]), lifetime()) end,
  function()
    local kind = kinds[random(#kinds)]
    call(random(2) == 1 and 'RENAME' or 'COPY', key(kind), key(kind))
  end,
  function() call('MOVE', key(kinds[random(#kinds)]), random(0, 2)) end,
  function() call('SELECT', random(0, 2)) end,
}

local function churn(_, args)
  math.randomseed(tonumber(args[1]))
  for _ = 1, random(6) do
    steps[random(#steps)]()
  end
  return version
end

-- Three accounts of three types. Their balances add up to zero between transactions, and only then.
local function transfer(keys, args)
  local amount = tonumber(args[1]) % 1000 + 1
  redis.call('INCRBY', 'account:string', -2 * amount)
  churn(keys, args)
  redis.call('SELECT', 0)
  redis.call('HINCRBY', 'account:hash', 'balance', amount)
  redis.call('ZINCRBY', 'account:zset', amount, 'balance')
end

local function audit()
  return (redis.call('GET', 'account:string') or 0)
    + (redis.call('HGET', 'account:hash', 'balance') or 0)
    + (redis.call('ZSCORE', 'account:zset', 'balance') or 0)
end

redis.register_function('churn', churn)
redis.register_function('transfer', transfer)
redis.register_function{ function_name = 'audit', callback = audit, flags = { 'no-writes' } }

redis.register_function('fail_and_keep', function(keys, args)
  churn(keys, args)
  error('planned')
end)

redis.register_function{
  function_name = 'fail_and_undo',
  flags = { 'atomic' },
  callback = function(keys, args)
    redis.call('INCRBY', 'account:string', 1)
    churn(keys, args)
    error('planned')
  end,
}
