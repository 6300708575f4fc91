describe('the fixed window', function()
  local function allow()
    return fcall('rl_allow', { 'user:1' }, { 2, 60 })
  end

  it('allows the limit, and counts every request', function()
    assert.same('0', fcall('rl_peek', { 'user:1' }))
    assert.same({ 1, 1, 0 }, { allow(), allow(), allow() })
    assert.same('3', fcall('rl_peek', { 'user:1' }))
  end)

  it('ends a minute after its first request', function()
    allow()
    clock.advance(59000)
    assert.same({ 1, 0 }, { allow(), allow() })
    clock.advance(1001)
    assert.same(1, allow())
  end)

  it('refuses a fraction of a second', function()
    assert.has_error(function() fcall('rl_allow', { 'user:1' }, { 2, 0.5 }) end, 'ERR usage')
    assert.same(0, redis.call('DBSIZE'))
  end)
end)
