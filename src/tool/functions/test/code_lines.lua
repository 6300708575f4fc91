-- Gives the line of each instruction in a chunk, and in the functions inside it.
local util, chunk = ...
local lines, unread = {}, { chunk }
while unread[1] do
  local code = table.remove(unread)
  local facts = util.funcinfo(code)
  for position = 1, facts.bytecodes - 1 do
    lines[#lines + 1] = util.funcinfo(code, position).currentline
  end
  for index = 1, facts.gcconsts do
    local constant = util.funck(code, -index)
    unread[#unread + 1] = type(constant) == 'proto' and constant or nil
  end
end
return lines
