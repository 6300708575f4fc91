#!lua name=assorted_ledger

-- Money and bookings, behind wrappers that name and check the arguments.

local call = function(...) return redis.call(...) end

local converters = {
  int = function(text) return math.floor(assert(tonumber(text), 'not a number')) end,
  id = function(text) return assert(string.match(text, '^[%w_%-]+$'), 'not an id') end,
}

local function define(name, spec, body)
  local function callback(keys, args)
    local request = {}
    for i = 1, #spec do
      request[spec[i][1]] = converters[spec[i][2]](args[i])
    end
    local ok, result = xpcall(function() return body(request, unpack(keys)) end, tostring)
    if not ok then
      return redis.error_reply('ERR ' .. name .. ': ' .. result)
    end
    return result
  end
  redis.register_function{ function_name = name, callback = callback, flags = spec.flags }
end

define('transfer', { { 'cents', 'int' }, { 'reference', 'id' } }, function(request, from, to, journal)
  local account = call('HMGET', from, 'balance', 'overdraft', 'frozen')
  if account[3] == '1' or account[1] + account[2] < request.cents then
    return { 'declined' }
  end
  local left = call('HINCRBY', from, 'balance', -request.cents)
  call('HINCRBY', to, 'balance', request.cents)
  call('XADD', journal, 'MAXLEN', '~', '500', '*', 'from', from, 'to', to, 'cents', request.cents,
    'reference', request.reference)
  return { 'posted', left }
end)

-- Takes the first run of free seats in a row of 40, and gives up the customer's earlier seats.
define('book_seats', { { 'customer', 'id' }, { 'count', 'int' } }, function(request, row, bookings)
  local earlier = call('HGET', bookings, request.customer)
  if earlier then
    local first, count = struct.unpack('>BB', earlier)
    call('SETRANGE', row, first - 1, string.rep('.', count))
  end
  local first = string.find(call('GET', row), string.rep('.', request.count), 1, true)
  if first then
    call('SETRANGE', row, first - 1, string.rep('x', request.count))
    call('HSET', bookings, request.customer, struct.pack('>BB', first, request.count))
  end
  return first
end)

define('statement', { { 'count', 'int' }, flags = { 'no-writes' } }, function(request, journal)
  local lines, sum = {}, 0
  for i, entry in ipairs(call('XREVRANGE', journal, '+', '-', 'COUNT', request.count)) do
    local line = { at = tonumber(entry[1]:match('%d+')) }
    for field = 1, #entry[2], 2 do
      line[entry[2][field]] = entry[2][field + 1]
    end
    lines[i], sum = line, sum + line.cents
  end
  return cjson.encode({ lines = lines, sum = sum })
end)

-- The price of a quantity, by tiers such as "10:95;100:80".
define('tier_price', { { 'quantity', 'int' }, flags = { 'no-writes' } }, function(request, product)
  local unit, tiers = unpack(call('HMGET', product, 'price', 'tiers'))
  for least, percent in string.gmatch(tiers, '(%d+):(%d+)') do
    if request.quantity >= tonumber(least) then
      request.percent = percent
    end
  end
  return tostring(unit * request.quantity * (request.percent or 100) / 100)
end)
