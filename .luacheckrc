std = 'lua51'
max_line_length = 120
read_globals = { 'redis', 'server', 'cjson', 'cmsgpack', 'struct', 'bit' }

-- The server's own Lua builds the standard library that scripts see.
files['src'] = { globals = { 'string', 'table', 'math', 'bit', 'os', 'coroutine' } }

-- Definitions for the Lua language server: globals with empty bodies.
files['src/tool/functions/editor'] = { global = false, unused_args = false }

-- `functions wrap` puts this between a function's parameters and the script that uses it.
files['src/tool/functions/loaders.lua'] = { read_globals = { 'KEYS', 'ARGV' }, unused = false }

files['**/*_spec.lua'] = { std = '+busted', read_globals = { 'fcall', 'clock' } }

-- The runner of specs makes their globals.
files['src/tool/functions/test'] = { allow_defined_top = true, ignore = { '131' }, globals = { 'require', 'print' } }
