#!lua name=codecs

local document, json, packed

-- Makes a document of so many records, each about 100 bytes of JSON.
redis.register_function('prepare', function(_, args)
  document = {}
  for i = 1, tonumber(args[1]) do
    document[i] = {
      id = i,
      email = 'user' .. i .. '@example.com',
      active = i % 2 == 0,
      balance = i * 1.25,
      tags = { 'mail', 'new', 'trial' },
    }
  end
  json, packed = cjson.encode(document), cmsgpack.pack(document)
  return #json
end)

redis.register_function('json_encode', function() return #cjson.encode(document) end)
redis.register_function('json_decode', function() return #cjson.decode(json) end)
redis.register_function('msgpack_pack', function() return #cmsgpack.pack(document) end)
redis.register_function('msgpack_unpack', function() return #cmsgpack.unpack(packed) end)
