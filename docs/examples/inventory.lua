#!lua name=inventory description="stock that is never oversold"

-- Each key holds the number of one item in stock. Stock an item with: SET key 100

local function quantity(text)
  local number = tonumber(text or '')
  if not (number and number >= 1 and number % 1 == 0) then
    error({ err = 'ERR give a positive whole quantity for each key' })
  end
  return number
end

-- deduct key... , quantity...
-- Takes all the quantities, or none of them: `atomic` undoes the writes of a call that fails.
-- Gives what is left of the last item.
local function deduct(keys, args)
  local left
  for i, key in ipairs(keys) do
    left = redis.call('DECRBY', key, quantity(args[i]))
    if left < 0 then
      return redis.error_reply('SOLDOUT not enough of ' .. key)
    end
  end
  return left
end

-- rollback key... , quantity...
-- Puts back what `deduct` took, as when an order is cancelled. Gives the stock of the last item.
local function rollback(keys, args)
  local stock
  for i, key in ipairs(keys) do
    stock = redis.call('INCRBY', key, quantity(args[i]))
  end
  return stock
end

-- peek key
local function peek(keys)
  return tonumber(redis.call('GET', keys[1]) or 0)
end

redis.register_function{ function_name = 'deduct', callback = deduct, flags = { 'atomic' } }
redis.register_function{ function_name = 'rollback', callback = rollback, flags = { 'atomic' } }
redis.register_function{ function_name = 'peek', callback = peek, flags = { 'no-writes' } }
