#!lua name=lockrenew
-- A lock is a key that holds its holder's name. Take one with: SET key holder NX PX milliseconds

-- lock_renew key , holder milliseconds
-- Gives 1 if the lock was extended, or 0 if `holder` has lost it.
redis.register_function('lock_renew', function(keys, args)
  if redis.call('GET', keys[1]) ~= args[1] then
    return 0
  end
  return redis.call('PEXPIRE', keys[1], args[2])
end)

-- lock_release key , holder
-- Gives 1 if the lock was released, or 0 if `holder` has lost it.
redis.register_function('lock_release', function(keys, args)
  if redis.call('GET', keys[1]) ~= args[1] then
    return 0
  end
  return redis.call('DEL', keys[1])
end)
