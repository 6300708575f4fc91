// Usage: cluster_reads.js SEED_PORT
const assert = require('node:assert/strict');
const { Cluster } = require('ioredis');

async function main() {
  const cluster = new Cluster([{ host: '127.0.0.1', port: Number(process.argv[2]) }], { scaleReads: 'slave' });
  assert.ok((await cluster.eval("return redis.call('INCR', KEYS[1])", 1, 'node')) >= 1);
  for (let n = 0; n < 90; n++) {
    assert.equal(await cluster.get('greeting'), 'hello');
    assert.equal(await cluster.fcall_ro('greet', 1, 'greeting'), 'hello');
  }
  cluster.disconnect();
}

main();
