std = 'lua51'
max_line_length = 120
read_globals = { 'redis', 'server', 'cjson', 'cmsgpack', 'struct', 'bit' }

-- The server's own Lua builds the standard library that scripts see.
files['src'] = { globals = { 'string', 'table', 'math', 'bit', 'os', 'coroutine' } }
