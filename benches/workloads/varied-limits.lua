#!lua name=varied_limits

-- Traffic control, written as classes.

local function now_ms()
  local time = redis.call('time')
  return time[1] * 1000 + math.floor(time[2] / 1000)
end

local Semaphore = {}
Semaphore.__index = Semaphore

function Semaphore.open(key, permits, lease)
  return setmetatable({ key = key, permits = tonumber(permits), lease = tonumber(lease) }, Semaphore)
end

function Semaphore:run(command, ...)
  return redis.call(command, self.key, ...)
end

function Semaphore:acquire(holder)
  local now = now_ms()
  self:run('zremrangebyscore', '-inf', now - self.lease)
  if not self:run('zscore', holder) and self:run('zcard') >= self.permits then
    return false
  end
  self:run('zadd', now, holder)
  self:run('pexpire', self.lease)
  return true
end

function Semaphore:holders()
  return self:run('zrangebyscore', string.format('(%d', now_ms() - self.lease), '+inf')
end

redis.register_function('sem_acquire', function(keys, args)
  local holder, permits, lease = unpack(args)
  local acquired = Semaphore.open(keys[1], permits, lease):acquire(holder)
  return redis.status_reply(acquired and 'ACQUIRED' or 'FULL')
end)

redis.register_function{
  function_name = 'sem_status',
  flags = { 'no-writes' },
  callback = function(keys, args)
    local semaphore = Semaphore.open(keys[1], unpack(args))
    local holders = semaphore:holders()
    return string.format('%d/%d held by %s', #holders, semaphore.permits, table.concat(holders, ', '))
  end,
}

-- The generic cell rate algorithm: the key holds the time at which the next request is due.
redis.register_function('gcra', function(keys, args)
  local burst, rate, period, cost = tonumber(args[1]), tonumber(args[2]), tonumber(args[3]), tonumber(args[4] or 1)
  local now, interval = now_ms() / 1000, period / rate
  local due = math.max(tonumber(redis.call('get', keys[1])) or now, now)
  local next_due = due + interval * cost
  local slack = now - (next_due - interval * burst)
  if slack < 0 then
    return { 0, 0, tostring(-slack), tostring(due - now) }
  end
  redis.call('set', keys[1], string.format('%.3f', next_due), 'ex', math.ceil(next_due - now))
  return { cost, math.floor(slack / interval), '-1', tostring(next_due - now) }
end)

-- A quota at each level, such as user, team and tenant. All are charged, or none.
redis.register_function('quota_charge', function(keys, args)
  local cost = tonumber(args[1])
  for level, used in ipairs(redis.call('mget', unpack(keys))) do
    if (tonumber(used) or 0) + cost > tonumber(args[level + 1]) then
      return { 'denied', keys[level] }
    end
  end
  for _, key in ipairs(keys) do
    redis.call('incrby', key, cost)
    redis.call('expire', key, 3600, 'nx')
  end
  return { 'granted' }
end)
