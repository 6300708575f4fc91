-- Adds the names that LuaJIT lacks. `order.rs` drops those that Redis lacks.
local native = ...

table.setn = native.setn
math.mod = math.fmod
os = { clock = native.clock }
