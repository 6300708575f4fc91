-- Leaves each library with the names that it has in Redis.
local native = ...

table.move, table.setn = nil, native.setn
math.mod = math.fmod
os = { clock = native.clock }
