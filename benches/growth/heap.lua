#!lua name=heap

-- A cache kept in the library, and calls that leave garbage around it.
local cache = {}

local function entry(id)
  return { id = id, name = 'product-' .. id, price = id % 1000 }
end

local function quote(product)
  local offers = {}
  for quantity = 1, 10 do
    offers[quantity] = { product = product, total = product.price * quantity }
  end
  return offers[#offers].total
end

redis.register_function('heap_read', function(_, args)
  return quote(cache[args[1] + 1])
end)

redis.register_function('heap_write', function(_, args)
  local id = args[1] + 1
  cache[id] = entry(id)
  return quote(cache[id])
end)
