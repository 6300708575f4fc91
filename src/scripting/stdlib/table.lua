-- Table functions that LuaJIT's own could not be stopped in, or that would order ties differently.
local native = ...
local rawget, rawset, select, tonumber, type = rawget, rawset, select, tonumber, type
local getmetatable, setmetatable = getmetatable, setmetatable
local floor = math.floor
local concat, insert, remove = table.concat, table.insert, table.remove
local exact_concat, to_int = native.concat, native.to_int
local less_than, refuse_sort, sort_plain = native.less_than, native.refuse_sort, native.sort_plain

-- LuaJIT joins this many items before a kill could matter. It gives up on a long result, or on a bad item.
local SHORT = 65536

function table.concat(...)
  local list, separator, first, last = ...
  local is_usual = type(list) == 'table' and (separator == nil or type(separator) == 'string')
  local joined = is_usual and #list <= SHORT and first == nil and last == nil and concat(list, separator)
  if joined then
    return joined
  end
  return exact_concat(...)
end

-- From a position far below 1, there are billions of empty slots to move.
function table.insert(...)
  local list, second, value = ...
  local count = select('#', ...)
  if count == 2 and type(list) == 'table' then
    insert(list, second)
    return
  end
  local position = count == 3 and type(list) == 'table' and tonumber(second)
  if not position or position >= 1 and position < 2 ^ 31 then
    return insert(...)
  end
  position = to_int(position)
  for index = #list, position, -1 do
    rawset(list, index + 1, rawget(list, index))
  end
  rawset(list, position, value)
end

-- LuaJIT's would move the wrong items for a position with a fraction, such as `#list / 2`.
function table.remove(...)
  local list, position = ...
  position = position and tonumber(position)
  if position and floor(position) ~= position then
    return remove(list, to_int(position))
  end
  return remove(...)
end

-- Below, the order of a swap's two stores is Lua 5.1's, as it can show in a list with holes. The right one comes first.

-- Puts the median of the first, middle and last items in the middle. Gives the middle.
local function order_three(list, first, last, before)
  local a, c = list[first], list[last]
  if before(c, a) then
    a, c = c, a
    list[last], list[first] = c, a
  end
  local middle = floor((first + last) / 2)
  if middle > first then
    local b = list[middle]
    if before(b, a) then
      list[first], list[middle] = b, a
    elseif before(c, b) then
      list[last], list[middle] = b, c
    end
  end
  return middle
end

-- Gives the pivot's final place, or nothing if the order contradicts itself.
local function partition(list, first, middle, last, before)
  local pivot = list[middle]
  list[last - 1], list[middle] = pivot, list[last - 1]
  local up, down = first + 1, last - 2
  while true do
    while before(list[up], pivot) do
      if up > last then
        return nil
      end
      up = up + 1
    end
    while before(pivot, list[down]) do
      if down < first then
        return nil
      end
      down = down - 1
    end
    if down < up then
      list[up], list[last - 1] = list[last - 1], list[up]
      return up
    end
    list[down], list[up] = list[up], list[down]
    up, down = up + 1, down - 1
  end
end

-- Makes the comparisons and swaps of Lua 5.1's quicksort, in the same order. The longer part of each split waits.
local function quicksort(list, last, before)
  local first = 1
  local waiting, top = last > 3 and { 0, 0, 0, 0 }, 0
  while true do
    local middle = first < last and order_three(list, first, last, before)
    if last - first > 2 then
      local split = partition(list, first, middle, last, before)
      if not split then
        return false
      end
      top = top + 2
      if split - first < last - split then
        waiting[top - 1], waiting[top], last = split + 1, last, split - 1
      else
        waiting[top - 1], waiting[top], first = first, split - 1, split + 1
      end
    elseif top > 0 then
      first, last, top = waiting[top - 1], waiting[top], top - 2
    else
      return true
    end
  end
end

-- Stands for a list whose metatable must play no part.
local function raw(list)
  return setmetatable({}, {
    __index = function(_, position)
      return rawget(list, position)
    end,
    __newindex = function(_, position, item)
      rawset(list, position, item)
    end,
  })
end

function table.sort(...)
  local list, before = ...
  if type(list) == 'table' and (before == nil or type(before) == 'function') then
    -- Rust does the default comparison, since an error from Lua code would name this file.
    if not before and sort_plain(list) then
      return
    end
    if quicksort(getmetatable(list) == nil and list or raw(list), #list, before or less_than) then
      return
    end
  end
  return refuse_sort(...)
end
