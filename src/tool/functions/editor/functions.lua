---@meta
-- What a function can use besides Lua 5.1. `moonwake functions init` writes this file.

---@alias redis.Flag
---| 'no-writes' # Only reads, so replicas and FCALL_RO run it
---| 'atomic' # An error undoes its writes. Redis and Valkey refuse this flag
---| 'allow-oom' # May write over maxmemory
---| 'allow-stale' # Runs on a replica that has lost its primary
---| 'no-cluster' # Refused in cluster mode
---| 'allow-cross-slot-keys' # May use keys of several slots

---@alias redis.Callback fun(keys: string[], args: string[]): any

---@class redis.Registration
---@field function_name string
---@field callback redis.Callback
---@field flags? redis.Flag[]
---@field description? string

---@class redislib
redis = {}
server = redis

---Makes a function callable by name. Only a library's top level can.
---@param name string
---@param callback redis.Callback
---@overload fun(registration: redis.Registration)
function redis.register_function(name, callback) end

---Runs a command, and raises its error. A nil reply is `false`, and a status is `{ok = text}`.
---@param command string
---@param ... string|number
---@return any
function redis.call(command, ...) end

---As `redis.call`, but gives an error as `{err = text}`.
---@param command string
---@param ... string|number
---@return any
function redis.pcall(command, ...) end

---An error to return. Its first word is its code, as in `SOLDOUT not enough tea`.
---@param text string
---@return {err: string}
function redis.error_reply(text) end

---@param text string
---@return {ok: string}
function redis.status_reply(text) end

---Writes a line to the server's log.
---@param level integer One of the `redis.LOG_` constants
---@param ... string|number
function redis.log(level, ...) end

---@param text string
---@return string
function redis.sha1hex(text) end

---Chooses the shapes in which this call sees replies.
---@param version 2|3
function redis.setresp(version) end

---Chooses where this call's later writes are sent.
---@param targets integer One of the `redis.REPL_` constants
function redis.set_repl(targets) end

---Whether the caller may run this command.
---@param command string
---@param ... string|number
---@return boolean
function redis.acl_check_cmd(command, ...) end

redis.LOG_DEBUG = 0
redis.LOG_VERBOSE = 1
redis.LOG_NOTICE = 2
redis.LOG_WARNING = 3
redis.REPL_NONE = 0
redis.REPL_AOF = 1
redis.REPL_REPLICA = 2
redis.REPL_SLAVE = 2
redis.REPL_ALL = 3
---@type string
redis.REDIS_VERSION = nil
---@type integer
redis.REDIS_VERSION_NUM = nil
-- Valkey has these, and Redis does not.
---@type string?
redis.SERVER_NAME = nil
---@type string?
redis.VALKEY_VERSION = nil
---@type integer?
redis.VALKEY_VERSION_NUM = nil

---@class cjsonlib
cjson = {}
---JSON's null.
---@type lightuserdata
cjson.null = nil

---@param value any
---@return string
function cjson.encode(value) end

---@param json string
---@return any
function cjson.decode(json) end

---A copy of the library with settings of its own.
---@return table
function cjson.new() end

-- Each of these gives a setting, after changing it for the rest of the call if it is passed a value.
---@return any
function cjson.decode_array_with_array_mt(...) end
---@return any
function cjson.decode_invalid_numbers(...) end
---@return any
function cjson.decode_max_depth(...) end
---@return any
function cjson.encode_invalid_numbers(...) end
---@return any
function cjson.encode_keep_buffer(...) end
---@return any
function cjson.encode_max_depth(...) end
---@return any
function cjson.encode_number_precision(...) end
---@return any ...
function cjson.encode_sparse_array(...) end

---@class cmsgpacklib
cmsgpack = {}

---@param ... any
---@return string
function cmsgpack.pack(...) end

---@param packed string
---@return any ...
function cmsgpack.unpack(packed) end

---@param packed string
---@param offset? integer
---@return integer next_offset -1 at the end
---@return any value
function cmsgpack.unpack_one(packed, offset) end

---@param packed string
---@param limit integer
---@param offset? integer
---@return integer next_offset -1 at the end
---@return any ...
function cmsgpack.unpack_limit(packed, limit, offset) end

---@class structlib
struct = {}

---@param format string
---@param ... string|number
---@return string
function struct.pack(format, ...) end

---Gives the values, and then the position after them.
---@param format string
---@param packed string
---@param position? integer
---@return any ...
function struct.unpack(format, packed, position) end

---@param format string
---@return integer
function struct.size(format) end

---Operations on signed 32-bit integers.
---@class bitlib
bit = {}
---@return integer
function bit.tobit(x) end
---@param digits? integer
---@return string
function bit.tohex(x, digits) end
---@return integer
function bit.bnot(x) end
---@return integer
function bit.band(x, ...) end
---@return integer
function bit.bor(x, ...) end
---@return integer
function bit.bxor(x, ...) end
---@return integer
function bit.lshift(x, bits) end
---@return integer
function bit.rshift(x, bits) end
---@return integer
function bit.arshift(x, bits) end
---@return integer
function bit.rol(x, bits) end
---@return integer
function bit.ror(x, bits) end
---@return integer
function bit.bswap(x) end

---@class oslib
os = {}
---Seconds, for timing. For the time of day, call `TIME`.
---@return number
function os.clock() end
