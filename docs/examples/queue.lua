#!lua name=queue
-- A job queue with a stream of events.

-- Both functions take three keys: a hash of jobs, a list of waiting ids and a stream of recent events.
-- Jobs come and go as JSON, and are stored as MessagePack.

local function record(events, event, id)
  redis.call('XADD', events, 'MAXLEN', '~', 1000, '*', 'event', event, 'job', id)
end

-- job_add jobs waiting events , json
-- Gives the job's id.
redis.register_function('job_add', function(keys, args)
  local jobs, waiting, events = keys[1], keys[2], keys[3]
  local data = cjson.decode(args[1])
  local id = redis.call('HINCRBY', jobs, 'last-id', 1)
  redis.call('HSET', jobs, id, cmsgpack.pack({ id = id, data = data }))
  redis.call('LPUSH', waiting, id)
  record(events, 'added', id)
  return id
end)

-- job_take jobs waiting events
-- Removes the oldest job and gives it as {"data":...,"id":...}, or nil if none is waiting.
redis.register_function('job_take', function(keys)
  local jobs, waiting, events = keys[1], keys[2], keys[3]
  local id = redis.call('RPOP', waiting)
  if not id then
    return nil
  end
  local job = cmsgpack.unpack(redis.call('HGET', jobs, id))
  redis.call('HDEL', jobs, id)
  record(events, 'taken', id)
  return cjson.encode(job)
end)
