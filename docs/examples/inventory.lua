#!lua name=inventory
-- Stock that is never oversold. A key holds the number of one item: SET key 100

local function stock(key)
  return tonumber(redis.call('GET', key) or 0)
end

local function quantity(text)
  local number = tonumber(text or '')
  return number and number >= 1 and number % 1 == 0 and number
end

-- deduct key , quantity
-- Gives what is left, or fails with SOLDOUT and takes nothing.
local function deduct(keys, args)
  local wanted = quantity(args[1])
  if not (keys[1] and wanted) then
    return redis.error_reply('ERR usage: deduct key , quantity')
  end
  if stock(keys[1]) < wanted then
    return redis.error_reply('SOLDOUT not enough in stock')
  end
  return redis.call('DECRBY', keys[1], wanted)
end

-- rollback key , quantity
-- Puts back what `deduct` took, as when an order is cancelled. Gives the new stock.
local function rollback(keys, args)
  local returned = quantity(args[1])
  if not (keys[1] and returned) then
    return redis.error_reply('ERR usage: rollback key , quantity')
  end
  return redis.call('INCRBY', keys[1], returned)
end

-- peek key
local function peek(keys)
  return stock(keys[1])
end

redis.register_function('deduct', deduct)
redis.register_function('rollback', rollback)
redis.register_function{ function_name = 'peek', callback = peek, flags = { 'no-writes' } }
