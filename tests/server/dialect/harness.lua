-- Runs a probe until it is compiled, and describes its results. The test puts the probe in place of the call below.
local function walk(first, last, step) -- luacheck: ignore
  local seen = {}
  for value = first, last, step do
    seen[#seen + 1] = string.format('%.17g', value)
    if #seen == 4 then break end
  end
  return '[' .. table.concat(seen, ' ') .. ']'
end

local function probe(...) error('no probe', ...) end

local function describe(...)
  local parts = { ... }
  for position = 1, select('#', ...) do
    local value = parts[position]
    local kind = type(value)
    parts[position] = kind == 'number' and string.format('%.17g', value) or kind == 'table' and kind or tostring(value)
  end
  return table.concat(parts, ' ')
end

local first = describe(select(2, pcall(probe)))
for _ = 1, 300 do
  local later = describe(select(2, pcall(probe)))
  if later ~= first then
    return first .. ' and later ' .. later
  end
end
return first
