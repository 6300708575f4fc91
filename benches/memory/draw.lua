-- What the script that fills a server starts with: the placeholders that take a length.
local function drawing(alphabet)
  local groups = {}
  for index = 1, 1024 do
    local group = ''
    for _ = 1, 4 do
      local at = math.random(#alphabet)
      group = group .. alphabet:sub(at, at)
    end
    groups[index] = group
  end
  return function(length)
    local text = ''
    while #text < length do
      text = text .. groups[math.random(#groups)]
    end
    return text:sub(1, length)
  end
end

return {
  token = drawing('0123456789abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ'),
  hex = drawing('0123456789abcdef'),
  text = function(length) return string.rep('x', length) end,
}
