-- Gives a spec `describe`, `it` and their kin. Returns the list of its tests, and a function that runs code for one.
local host, show, xpcall = ...

local tests, is_running = {}, false
local group = { path = {}, before = {}, after = {} }

local function declare(what, body)
  if is_running then
    error(what .. ' cannot be used inside a test', 0)
  elseif type(body) ~= 'function' then
    error(what .. ' needs a function', 0)
  end
end

function describe(name, body)
  declare('describe', body)
  group = { outer = group, path = { unpack(group.path) }, before = {}, after = {} }
  table.insert(group.path, tostring(name))
  body()
  group = group.outer
end
context = describe

local function add(name, body)
  local path = { unpack(group.path) }
  table.insert(path, tostring(name))
  table.insert(tests, { name = table.concat(path, ' '), line = host.line(), body = body, group = group })
end

function it(name, body)
  declare('it', body)
  add(name, body)
end
test = it

function pending(name)
  if is_running then
    error({ is_pending = true })
  end
  add(name)
end

function before_each(body)
  declare('before_each', body)
  table.insert(group.before, body)
end

function after_each(body)
  declare('after_each', body)
  table.insert(group.after, body)
end

function setup()
  error('there is no setup, as each test starts from an empty store: use before_each', 0)
end

local function explain(raised)
  -- Commands raise their errors as tables.
  raised = type(raised) == 'table' and rawget(raised, 'err') or raised
  local is_ours = type(raised) == 'table' and (raised.is_assertion or raised.is_pending)
  local failure = is_ours and raised or { message = type(raised) == 'string' and raised or show(raised) }
  host.note_stack()
  return failure
end

-- Gives nothing, or how `body` failed.
local function attempt(body)
  local is_fine, failure = xpcall(body, explain)
  if not is_fine then
    return type(failure) == 'table' and failure or { message = tostring(failure) }
  end
end

local function before(enclosing)
  if enclosing then
    before(enclosing.outer)
    for _, hook in ipairs(enclosing.before) do
      hook()
    end
  end
end

local function run(case)
  is_running = true
  local failure = attempt(function()
    before(case.group)
    case.body()
  end)
  local enclosing = case.group
  while enclosing do
    for _, hook in ipairs(enclosing.after) do
      local later = attempt(hook)
      failure = failure or later
    end
    enclosing = enclosing.outer
  end
  return failure
end

return tests, attempt, run
