-- Number functions that differ from LuaJIT's only for rare arguments.
--
-- Here and in the other parts, a built-in is called directly only with arguments that it cannot refuse. All else ends
-- in a tail call, so that an error names the script's line and the function as the script called it.
local native = ...
local select, tonumber, tostring, type = select, tonumber, tostring, type
local byte, find = string.byte, string.find
local log, tobit, tohex = math.log, bit.tobit, bit.tohex
local exact_tonumber, check_number, nan_text = native.tonumber, native.check_number, native.nan_text

local RADIANS_PER_DEGREE = math.pi / 180
local DIGIT_ZERO = 48

-- LuaJIT also reads binary numbers such as 0b1, which start with a zero, a sign or a space.
function _G.tonumber(...)
  local value, base = ...
  if base == nil and value ~= nil then
    local number = tonumber(value)
    if number == value then
      return number
    elseif not number then
      if type(value) ~= 'string' then
        return nil
      end
    elseif number == number then
      if byte(value) > DIGIT_ZERO or #value < 3 or not (find(value, 'b', 1, true) or find(value, 'B', 1, true)) then
        return number
      end
    end
  elseif base == nil and select('#', ...) > 0 then
    return nil
  end
  return exact_tonumber(...)
end

function _G.tostring(...)
  local value = ...
  if value ~= value then
    return nan_text(value)
  elseif type(value) == 'number' then
    return (tostring(value))
  end
  return tostring(...)
end

-- Between 0 and -0, or a number and NaN, Lua 5.1 picks the first and LuaJIT the last.
local function preferring_first(pick, exact_pick)
  return function(...)
    local first, second, third, fourth = ...
    first, second = tonumber(first), tonumber(second)
    if first and second then
      if third == nil then
        return (pick(second, first))
      elseif fourth == nil and type(third) == 'number' then
        return (pick(third, pick(second, first)))
      end
    end
    return exact_pick(...)
  end
end

math.min = preferring_first(math.min, native.min)
math.max = preferring_first(math.max, native.max)

function math.log(...)
  if select('#', ...) > 1 then
    return log((...))
  end
  return log(...)
end

function math.deg(...)
  local radians = tonumber((...))
  if radians then
    return radians / RADIANS_PER_DEGREE
  end
  return check_number(...)
end

function math.rad(...)
  local degrees = tonumber((...))
  if degrees then
    return degrees * RADIANS_PER_DEGREE
  end
  return check_number(...)
end

function bit.tohex(...)
  local value, digits = ...
  digits = tobit(tonumber(digits) or 0)
  if digits > 8 or digits < -8 then
    return tohex(value, digits > 0 and 8 or -8)
  end
  return tohex(...)
end
