-- Describes what a probe returns or raises. The test puts the probe in place of the call below.
local function show(value)
  if type(value) == 'number' then
    return value == value and string.format('%.17g', value) or 'NaN'
  elseif type(value) == 'string' then
    return '"' .. value .. '"'
  elseif type(value) ~= 'table' then
    return type(value) == 'boolean' and tostring(value) or type(value)
  end
  local fields = {}
  for key, item in pairs(value) do
    fields[#fields + 1] = show(key) .. '=' .. show(item)
  end
  table.sort(fields)
  return '{' .. table.concat(fields, ' ') .. '}'
end

local function collect(...)
  return { count = select('#', ...), ... }
end

return show(collect(pcall(function() error('no probe') end)))
