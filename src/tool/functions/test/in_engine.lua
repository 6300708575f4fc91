-- A script that reads `ARGV[1].ARGV[2]` for a spec, or calls it with the arguments that ARGV[3] spells out.
-- `literal` is put in front of it.
local value = _G[ARGV[1]][ARGV[2]]
if ARGV[3] then
  return literal(false, pcall(value, loadstring('return ' .. ARGV[3])()))
end
return literal(false, true, type(value), type(value) ~= 'function' and value or nil)
