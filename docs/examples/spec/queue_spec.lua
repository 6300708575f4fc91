describe('the job queue', function()
  local keys = { 'jobs', 'waiting', 'events' }

  it('gives jobs back in order, and records each step', function()
    assert.same(1, fcall('job_add', keys, { cjson.encode({ sizes = { 64, 128 } }) }))
    assert.same(2, fcall('job_add', keys, { 7 }))
    assert.same({ id = 1, data = { sizes = { 64, 128 } } }, cjson.decode(fcall('job_take', keys)))
    assert.same({ id = 2, data = 7 }, cjson.decode(fcall('job_take', keys)))
    assert.is_false(fcall('job_take', keys))
    assert.same(4, redis.call('XLEN', 'events'))
  end)

  it('stores nothing that is not JSON', function()
    assert.has_error(function() fcall('job_add', keys, { '{' }) end)
    assert.same(0, redis.call('DBSIZE'))
  end)
end)
