---@meta
-- What a spec can use. `moonwake functions init` writes this file.

---Groups tests.
---@param name string
---@param body fun()
function describe(name, body) end

---A test. It starts from an empty store, fresh libraries and the same time.
---@param name string
---@param body fun()
function it(name, body) end

---A test that is listed, but not run.
---@param name string
---@param body? fun()
function pending(name, body) end

---@param body fun()
function before_each(body) end

---@param body fun()
function after_each(body) end

---Calls a function, and gives its reply as `redis.call` would. An error is raised.
---@param name string
---@param keys? (string|number)[]
---@param args? (string|number)[]
---@return any
function fcall(name, keys, args) end

---The time stands still unless it is moved.
clock = {}

---@param milliseconds number
function clock.advance(milliseconds) end

---@param unix_milliseconds number
function clock.set(unix_milliseconds) end

---@return integer unix_milliseconds
function clock.now() end

---@class spec.Assert
---@field same fun(expected: any, got: any, message?: string) Tables are compared by their contents
---@field equal fun(expected: any, got: any, message?: string)
---@field near fun(expected: number, got: number, tolerance: number, message?: string)
---@field matches fun(pattern: string, got: string, message?: string)
---@field truthy fun(got: any, message?: string)
---@field falsy fun(got: any, message?: string)
---@field is_true fun(got: any, message?: string)
---@field is_false fun(got: any, message?: string)
---@field is_nil fun(got: any, message?: string)
---@field has_error fun(body: fun(), expected?: any, message?: string)
---@field error_matches fun(body: fun(), pattern: string, message?: string)
---@field are spec.Assert
---@field are_not spec.Assert
---@field is spec.Assert
---@field is_not spec.Assert
---@field has_no spec.Assert
---@field [string] any
---@overload fun(value: any, message?: any): any
assert = {}
