describe('the sliding window', function()
  local function allow()
    return fcall('sw_allow', { 'user:1' }, { 2, 10 })
  end

  it('tells apart requests of the same millisecond', function()
    assert.same({ 1, 1, 0 }, { allow(), allow(), allow() })
  end)

  it('frees one place as each request grows old', function()
    allow()
    clock.advance(4000)
    allow()
    clock.advance(5999)
    assert.same(0, allow())
    clock.advance(1)
    assert.same({ 1, 0 }, { allow(), allow() })
  end)

  it('needs a limit and a length', function()
    assert.has_error(function() fcall('sw_allow', { 'user:1' }, { 2 }) end, 'ERR usage')
  end)
end)
