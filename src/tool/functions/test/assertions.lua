-- Gives a spec's `assert`. As in busted, a name such as `are_not.same` or `is_true` is modifiers and then a check.
local show = ...

local FILLERS = { are = true, be = true, does = true, has = true, is = true, to = true, was = true }
local NEGATIONS = { ['not'] = true, no = true }
local ALIASES = {
  equals = 'equal', errors = 'error', match = 'matches', error_match = 'error_matches', matches_error = 'error_matches',
}

-- `redis.pcall` adds this to an error, for the server's own use.
local IGNORED_KEY = 'ignore_error_stats_update'

-- Where two values first differ, as in `[2].name`, or nil if they do not.
local function difference(expected, got, compared)
  if type(expected) ~= 'table' or type(got) ~= 'table' then
    return expected ~= got and '' or nil
  elseif compared[expected] == got then
    return nil
  end
  compared[expected] = got
  for _, side in ipairs({ expected, got }) do
    for key in pairs(side) do
      local below = (side == expected or expected[key] == nil) and difference(expected[key], got[key], compared)
      if below and key ~= IGNORED_KEY then
        return (type(key) == 'string' and key:find('^[%a_][%w_]*$') and '.' .. key or '[' .. show(key) .. ']') .. below
      end
    end
  end
end

-- Each gives whether it holds, and a function that gives the text of what was expected and got, and the user's message.
local checks = {}

function checks.same(expected, got, message)
  local place = difference(expected, got, {})
  return not place, function()
    return show(expected), show(got), message or place and place ~= '' and 'the tables differ at ' .. place or nil
  end
end

function checks.equal(expected, got, message)
  return expected == got, function()
    if not message and expected ~= got and not difference(expected, got, {}) then
      message = 'these are two tables: assert.same compares contents'
    end
    return show(expected), show(got), message
  end
end

function checks.near(expected, got, tolerance, message)
  return tonumber(got) and math.abs(expected - got) <= tolerance, function()
    return show(expected) .. ' within ' .. show(tolerance), show(got), message
  end
end

function checks.matches(pattern, got, start, is_plain, message)
  if type(start) == 'string' then
    start, message = nil, start
  end
  local is_text = type(got) == 'string' or type(got) == 'number'
  return is_text and tostring(got):find(pattern, start, is_plain), function()
    return 'text that matches ' .. show(pattern), show(got), message
  end
end

local function error_check(relation, fits)
  return function(body, wanted, message)
    if type(body) ~= 'function' then
      error('the code that is to fail goes in a function: assert.has_error(function() ... end)', 0)
    end
    local is_fine, raised = pcall(body)
    return not is_fine and (wanted == nil or fits(raised, wanted)), function()
      return 'an error' .. (wanted and relation .. show(wanted) or ''), is_fine and 'no error' or show(raised), message
    end
  end
end

checks.error = error_check(' with ', function(raised, wanted)
  local are_text = type(raised) == 'string' and type(wanted) == 'string'
  return are_text and raised:find(wanted, 1, true) or not difference(wanted, raised, {})
end)
checks.error_matches = error_check(' that matches ', function(raised, pattern)
  return tostring(raised):find(pattern)
end)

local function value_check(expected, holds)
  return function(got, message)
    return holds(got), function() return expected, show(got), message end
  end
end

checks.truthy = value_check('neither false nor nil', function(got) return got end)
checks.falsy = value_check('false or nil', function(got) return not got end)
checks['true'] = value_check('true', function(got) return got == true end)
checks['false'] = value_check('false', function(got) return got == false end)
checks['nil'] = value_check('nil', function(got) return got == nil end)
for _, kind in ipairs({ 'boolean', 'function', 'number', 'string', 'table' }) do
  checks[kind] = value_check('a ' .. kind, function(got) return type(got) == kind end)
end

local function assertion(check, is_negated)
  return function(...)
    local holds, describe = check(...)
    if (not holds) ~= is_negated then
      local expected, got, message = describe()
      error({
        is_assertion = true,
        expected = (is_negated and 'anything but ' or '') .. expected,
        got = got,
        message = message and tostring(message),
      })
    end
  end
end

local function chain(is_negated)
  local function look_up(known, name)
    local rest, negates = name:lower(), is_negated
    while not checks[ALIASES[rest] or rest] and rest ~= '' do
      local word, after = rest:match('^([^_]*)_?(.*)$')
      if not (FILLERS[word] or NEGATIONS[word]) then
        error('there is no assertion named ' .. name, 0)
      end
      rest, negates = after, negates ~= (NEGATIONS[word] or false)
    end
    known[name] = rest == '' and chain(negates) or assertion(checks[ALIASES[rest] or rest], negates)
    return known[name]
  end
  local function call(_, value, ...)
    if is_negated then
      error('an assertion has to end in a check, as in assert.is_not.same', 0)
    elseif not value then
      error(... or 'assertion failed!', 0)
    end
    return value, ...
  end
  return setmetatable({}, { __index = look_up, __call = call })
end

return chain(false)
