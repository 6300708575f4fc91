-- Runs one table program, and describes all that a script could learn from its tables.
-- The test puts the program and the number of hot rounds in place of the two calls of `error`.
-- luacheck: read globals KEYS ARGV arg
-- luacheck: no unused
local rounds = error('no rounds')

-- Lua 5.1 forgets a deleted key when its collector happens to pass, so its order is repeatable only without that.
if rounds == 0 then
  collectgarbage('stop')
end

local function pass(...)
  return ...
end

local function pack(...)
  return { ... }
end

local function counted(...)
  return { n = select('#', ...), ... }
end

local function implicit(...)
  return arg
end

local function by_text(left, right)
  return tostring(type(left) ~= 'table' and left) < tostring(type(right) ~= 'table' and right)
end

local function reply(protocol, ...)
  redis.setresp(protocol)
  return redis.pcall(...)
end

local function unpacked(digits)
  return (cmsgpack.unpack((digits:gsub('..', function(byte) return string.char(tonumber(byte, 16)) end))))
end

local forgetful = { __newindex = function() end }
local doubling = {
  __newindex = function(t, key, value)
    rawset(t, tostring(key) .. '!', value)
    rawset(t, key, value)
  end,
}

local build, alter = error('no program')

local function show(value)
  if type(value) ~= 'table' then
    return type(value) == 'userdata' and 'null' or tostring(value)
  end
  local parts = { '#' .. #value }
  for key, item in pairs(value) do
    parts[#parts + 1] = show(key) .. '=' .. show(item)
  end
  return '{' .. table.concat(parts, ' ') .. '}'
end

local function describe(result)
  local is_json, json = pcall(cjson.encode, result[1])
  return show(result) .. ' ' .. redis.sha1hex((is_json and json or '') .. cmsgpack.pack(result)):sub(1, 8)
end

-- Other arguments take compiled code off its path.
local variants = { { 1, 'y', 2 }, { nil, 'y', 'id' }, { 'x', nil, 0 } }

local function run(variant)
  return build(variants[variant][1], variants[variant][2], variants[variant][3])
end

local cold = { describe(run(1)), describe(run(2)), describe(run(3)) }

local results = {}
for round = 1, rounds do
  local variant = round > rounds / 2 and round % 3 + 1 or 1
  results[round] = { variant, run(variant) }
end
for round = rounds, rounds / 3 + 1, -5 do
  local variant, hot = results[round][1], describe(results[round][2])
  if hot ~= cold[variant] then
    return { 'round ' .. round .. ' gave ' .. hot, 'but the first gave ' .. cold[variant] }
  end
end

local flat = {}
for key in pairs(run(1)[1]) do
  flat[key] = 1
end
alter(KEYS)
alter(ARGV)
collectgarbage('restart')
redis.setresp(3)
return { cold[1], cold[2], cold[3], show(KEYS), show(ARGV), { map = flat }, { set = flat } }
