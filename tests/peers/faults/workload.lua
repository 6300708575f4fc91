#!lua name=shop

-- An object is a lock, whose value is its holder or 0, or an item, whose value is its stock. Each change adds the id of
-- its call to the object's journal, so that the test can learn the fate of a call that got no answer.
local function operation(name, change)
  redis.register_function(name, function(keys, args)
    local state = redis.call('HMGET', keys[1], 'version', 'value')
    local version, value = tonumber(state[1]) or 0, tonumber(state[2]) or 0
    local changed = change(value, tonumber(args[2]))
    if changed then
      redis.call('HSET', keys[1], 'version', version + 1, 'value', changed)
      redis.call('RPUSH', keys[2], args[1])
    end
    return { version, value }
  end)
end

operation('acquire', function(holder, owner) return holder == 0 and owner end)
operation('release', function(holder, owner) return holder == owner and 0 end)
operation('sell', function(stock, count) return stock >= count and stock - count end)
operation('restock', function(stock, count) return stock + count end)

redis.register_function {
  function_name = 'look',
  flags = { 'no-writes' },
  callback = function(keys) return redis.call('HMGET', keys[1], 'version', 'value') end,
}
