-- Adds `fcall`, `clock` and `require` to what a function has. `host` returns its errors, to be raised here.
local host, show = ...
local call = redis.call

local function checked(is_fine, ...)
  if not is_fine then
    error(..., 0)
  end
  return ...
end

function fcall(name, keys, args)
  local words = { 'FCALL', name, 0 }
  for position, list in ipairs({ keys or {}, args or {} }) do
    if type(name) ~= 'string' or type(list) ~= 'table' then
      error("fcall takes a name and two lists, as in fcall('take', {'key'}, {1})", 0)
    end
    for index = 1, table.maxn(list) do
      if type(list[index]) ~= 'string' and type(list[index]) ~= 'number' then
        local what = position == 1 and 'key' or 'argument'
        error(('%s %d is %s, not a string or a number'):format(what, index, show(list[index])), 0)
      end
      words[#words + 1] = list[index]
    end
    words[3] = position == 1 and #words - 3 or words[3]
  end
  return (call(unpack(words)))
end

clock = { now = host.now }

local function milliseconds(value, name)
  if type(value) ~= 'number' or value ~= value or value < 0 then
    error(('clock.%s takes milliseconds that are not negative, unlike %s'):format(name, show(value)), 0)
  end
  return value
end

function clock.set(unix_milliseconds)
  checked(host.move_clock(milliseconds(unix_milliseconds, 'set'), false))
end

function clock.advance(step)
  checked(host.move_clock(milliseconds(step, 'advance'), true))
end

local loaded, LOADING = {}, {}
function require(name)
  if loaded[name] == LOADING then
    error(("a cycle of requires leads back to '%s'"):format(name), 0)
  elseif loaded[name] == nil then
    local chunk = checked(host.load_module(tostring(name)))
    loaded[name] = LOADING
    local value = chunk(name)
    loaded[name] = value == nil or value
  end
  return loaded[name]
end

function print(...)
  local words = { ... }
  for index = 1, select('#', ...) do
    words[index] = type(words[index]) == 'string' and words[index] or show(words[index])
  end
  host.print(table.concat(words, '\t'))
end

-- No spec can catch the end of its time.
local function unless_late(...)
  if host.is_late() then
    error('late', 0)
  end
  return ...
end
for library, names in pairs({ [_G] = { 'pcall', 'xpcall' }, [coroutine] = { 'resume' } }) do
  for _, name in ipairs(names) do
    local catch = library[name]
    library[name] = function(...) return unless_late(catch(...)) end
  end
end

setmetatable(_G, {
  __index = function(_, name) error(("undefined global '%s'"):format(tostring(name)), 0) end,
})
