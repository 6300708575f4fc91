describe('the token bucket', function()
  -- Five tokens, and two more each second.
  local function take(cost)
    return fcall('tb_take', { 'user:1' }, { 5, 2, cost })
  end

  it('starts full, and takes nothing when it has too few', function()
    assert.same({ 1, 2 }, take(3))
    assert.same({ 0, 2 }, take(3))
  end)

  it('refills steadily', function()
    take(5)
    clock.advance(1500)
    assert.same({ 1, 2 }, take())
  end)

  it('needs no key once it is full again', function()
    take(5)
    clock.advance(3001)
    assert.same(0, redis.call('DBSIZE'))
    assert.same({ 1, 4 }, take())
  end)

  it('refuses a negative cost', function()
    assert.has_error(function() take(-1) end, 'ERR usage')
  end)
end)
