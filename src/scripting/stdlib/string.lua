-- Sends ordinary calls to LuaJIT's string functions, which compile, and the rest to Rust.
local native = ...
local ipairs, type, unpack = ipairs, type, unpack
local find, format, rep, sub = string.find, string.format, string.rep, string.sub
local exact_find, exact_format, exact_rep, exact_sub = native.find, native.format, native.rep, native.sub
local match, start_search, go_on_searching = native.match, native.start_search, native.go_on_searching

-- Up to this length LuaJIT is done before a kill could matter, even where its search is quadratic.
local SHORT = 8192
local IS_TEXT = { string = true, number = true }
local MOST_TEMPLATES, LONGEST_TEMPLATE = 512, 256

-- The iterator is Lua's, because each new Rust closure would have the loop that calls it compiled again.
-- string/iteration.rs describes a search.
local function gmatch(...)
  local text, pattern = ...
  if not (IS_TEXT[type(text)] and IS_TEXT[type(pattern)]) then
    return start_search(...)
  end
  local search = start_search(text, pattern)
  return function()
    local at, last, width = search[1], search[2], search[3]
    if at > last then
      if search[4] then
        return go_on_searching(search)
      end
      return
    end
    search[1] = at + width
    if width == 1 then
      return search[at]
    elseif width == 2 then
      return search[at], search[at + 1]
    end
    return unpack(search, at, at + width - 1)
  end
end

string.gfind, string.gmatch, string.gsub, string.match = gmatch, gmatch, native.gsub, match

-- LuaJIT keeps positions in 32 bits, and Lua 5.1 in 64.
function string.sub(text, first, last)
  if type(text) == 'string' and type(first) == 'number' and first * first < 2 ^ 60 then
    if last == nil then
      return (sub(text, first))
    elseif type(last) == 'number' and last * last < 2 ^ 60 then
      return (sub(text, first, last))
    end
  end
  return exact_sub(text, first, last)
end

function string.find(...)
  local text, needle, start, plain = ...
  if plain and type(text) == 'string' and type(needle) == 'string' and type(start) == 'number' then
    if #text <= SHORT and start * start <= SHORT * SHORT then
      local first, last = find(text, needle, start, true)
      if first then
        return first, last
      end
      return nil
    end
  end
  return exact_find(...)
end

function string.rep(...)
  local text, count = ...
  if type(text) == 'string' and type(count) == 'number' and count >= 0 and count * (#text + 1) <= SHORT then
    return (rep(text, count))
  end
  return exact_rep(...)
end

-- A template's conversion letters, if there are at most four and LuaJIT treats them as C does. Otherwise false.
local function read_conversions(template)
  local letters = {}
  for options, letter in gmatch(template, '%%([^%a%%]*)(.?)') do
    if options ~= '' or letter ~= '%' then
      if not (match(options, '^[-+0]?%d?%d?$') or match(options, '^[-+0]?%d?%d?%.%d%d?$')) then
        return false
      end
      letters[#letters + 1] = letter
    end
  end
  for _, letter in ipairs(letters) do
    if not match(letter, '[defgsxX]') then
      return false
    end
  end
  return #letters <= 4 and letters
end

local conversions, template_count = {}, 0

local function remember_conversions(template)
  if type(template) ~= 'string' or #template > LONGEST_TEMPLATE then
    return false
  elseif template_count == MOST_TEMPLATES then
    conversions, template_count = {}, 0
  end
  conversions[template], template_count = read_conversions(template), template_count + 1
  return conversions[template]
end

local function suits(letter, value)
  if type(value) == 'string' then
    return letter == 's' and not find(value, '\0', 1, true)
  end
  return type(value) == 'number' and value * value < 2 ^ 126
end

function string.format(...)
  local template, first, second, third, fourth = ...
  local letters = conversions[template]
  if letters == nil then
    letters = remember_conversions(template)
  end
  if
    letters
    and suits(letters[1], first)
    and (not letters[2] or suits(letters[2], second))
    and (not letters[3] or suits(letters[3], third))
    and (not letters[4] or suits(letters[4], fourth))
  then
    return (format(template, first, second, third, fourth))
  end
  return exact_format(...)
end
