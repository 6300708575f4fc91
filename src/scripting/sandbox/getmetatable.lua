-- A `__metatable` field cannot hold nil, so that of a stand-in holds a mark if its original has no metatable.
local getmetatable, mark = ...

return function(...)
  local value = ...
  if value ~= nil and getmetatable(value) == mark then
    return nil
  end
  return getmetatable(...)
end
