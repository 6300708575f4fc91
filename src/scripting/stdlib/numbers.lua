-- Number functions that differ from LuaJIT's only for rare arguments.
--
-- Here and in the other parts, a built-in is called directly only with arguments that it cannot refuse. All else ends
-- in a tail call, so that an error names the script's line and the function as the script called it.
local native = ...
local select, tonumber, tostring, type = select, tonumber, tostring, type
local ldexp, log, tobit, tohex = math.ldexp, math.log, bit.tobit, bit.tohex
local check_number, to_int = native.check_number, native.to_int

local RADIANS_PER_DEGREE = math.pi / 180

-- LuaJIT's gives all the results of `__tostring`.
function _G.tostring(...)
  local value = ...
  if value ~= nil then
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

function math.ldexp(...)
  local fraction, exponent = ...
  exponent = tonumber(exponent)
  if exponent and tobit(exponent) ~= exponent then
    return ldexp(fraction, to_int(exponent))
  end
  return ldexp(...)
end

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
