describe('stock', function()
  before_each(function()
    redis.call('SET', 'tea', 5)
  end)

  it('is deducted, and put back', function()
    assert.same(2, fcall('deduct', { 'tea' }, { 3 }))
    assert.same(5, fcall('rollback', { 'tea' }, { 3 }))
  end)

  it('is never oversold', function()
    assert.has_error(function() fcall('deduct', { 'tea' }, { 6 }) end, 'SOLDOUT')
    assert.same(5, fcall('peek', { 'tea' }))
  end)

  for _, quantity in ipairs({ 0, -1, 1.5, 'many' }) do
    it('refuses a quantity of ' .. quantity, function()
      assert.has_error(function() fcall('deduct', { 'tea' }, { quantity }) end, 'ERR usage')
      assert.has_error(function() fcall('rollback', { 'tea' }, { quantity }) end, 'ERR usage')
    end)
  end
end)
