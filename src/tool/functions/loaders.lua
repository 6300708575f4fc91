-- Code that is loaded sees only globals, which KEYS and ARGV no longer are. These two hand them on.
local load, loadstring
local function compile_with_arguments(code, name)
  local outer = 'local KEYS, ARGV, load, loadstring = ... return function(...) ' .. code .. '\nend'
  return _G.loadstring(outer, name)(KEYS, ARGV, load, loadstring)
end
function loadstring(code, name)
  local chunk, fault = _G.loadstring(code, name)
  if not chunk then return nil, fault end
  return compile_with_arguments(code, name or code)
end
function load(read, name)
  local pieces = {}
  local chunk, fault = _G.load(function()
    local piece = read()
    pieces[#pieces + 1] = piece
    return piece
  end, name)
  if not chunk then return nil, fault end
  return compile_with_arguments(table.concat(pieces), name or '=(load)')
end;
