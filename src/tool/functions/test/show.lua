-- Gives a function that shows a value as Lua source.
local function quoted(text)
  local escapes = { ['\n'] = '\\n', ['\r'] = '\\r', ['\t'] = '\\t', ['\\'] = '\\\\', ["'"] = "\\'" }
  local function escape(byte)
    return escapes[byte] or ('\\%03d'):format(byte:byte())
  end
  -- Bytes past ASCII stay if they look like UTF-8.
  local is_text = not text:gsub('[\194-\244][\128-\191]+', ''):find('[\128-\255]')
  return "'" .. text:gsub(is_text and "[%c\\']" or "[%c\\'\128-\255]", escape) .. "'"
end

local function number(value)
  if value ~= value then
    return '0/0'
  elseif value == math.huge or value == -math.huge then
    return value > 0 and '1/0' or '-1/0'
  end
  local short = ('%.14g'):format(value)
  return tonumber(short) == value and short or ('%.17g'):format(value)
end

local function literal(value, enclosing)
  if type(value) == 'string' then
    return quoted(value)
  elseif type(value) == 'number' then
    return number(value)
  elseif value == cjson.null then
    return 'cjson.null'
  elseif type(value) ~= 'table' or enclosing[value] then
    return tostring(value)
  end
  enclosing[value] = true
  local items, fields = {}, {}
  for index, item in ipairs(value) do
    items[index] = literal(item, enclosing)
  end
  for key, field in pairs(value) do
    if not items[key] then
      local is_bare = type(key) == 'string' and key:find('^[%a_][%w_]*$')
      local name = is_bare and key or '[' .. literal(key, enclosing) .. ']'
      fields[#fields + 1] = name .. ' = ' .. literal(field, enclosing)
    end
  end
  table.sort(fields)
  enclosing[value] = nil
  local comma = items[1] and fields[1] and ', ' or ''
  return '{' .. table.concat(items, ', ') .. comma .. table.concat(fields, ', ') .. '}'
end

return function(value)
  return literal(value, {})
end
