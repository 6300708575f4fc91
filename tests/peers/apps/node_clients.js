// Usage: node_clients.js PRIMARY_PORT REPLICA_PORT
const assert = require('node:assert/strict');
const Redis = require('ioredis');
const { RateLimiterRedis } = require('rate-limiter-flexible');
const { createClient } = require('redis');
const Redlock = require('redlock');

const [primaryPort, replicaPort] = process.argv.slice(2).map(Number);

async function nodeRedis(RESP) {
  const connect = (port) => createClient({ url: `redis://127.0.0.1:${port}`, RESP }).connect();
  const [primary, replica, listener] = await Promise.all([primaryPort, replicaPort, replicaPort].map(connect));
  const key = `visits:${RESP}`;

  const library = `#!lua name=visits description="counts visits"
redis.register_function('visit', function(keys) return redis.call('HINCRBY', keys[1], 'n', 1) end)
redis.register_function{function_name='visits', flags={'no-writes'},
  callback=function(keys) return redis.call('HGET', keys[1], 'n') end}`;
  await primary.functionLoad(library, { REPLACE: true });
  const [listed] = await primary.functionList();
  assert.deepEqual([listed.library_name, listed.functions.length], ['visits', 2]);
  await Promise.all(Array.from({ length: 100 }, () => primary.fCall('visit', { keys: [key] })));
  assert.deepEqual(await primary.multi().zAdd('board', { score: RESP, value: key }).zScore('board', key).exec(), [1, RESP]);

  let hear;
  const heard = new Promise((resolve) => (hear = resolve));
  await listener.subscribe('done', (message) => hear(message));
  await primary.publish('done', key);
  assert.equal(await heard, key);
  assert.equal(await replica.fCallRo('visits', { keys: [key] }), '100');
  await assert.rejects(replica.fCall('visit', { keys: [key] }), /READONLY/);
  await Promise.all([primary, replica, listener].map((client) => client.close()));
}

async function cachedReads() {
  const url = `redis://127.0.0.1:${primaryPort}`;
  const writer = await createClient({ url }).connect();
  const reader = await createClient({ url, RESP: 3, clientSideCache: { ttl: 0, maxEntries: 10 } }).connect();
  const readTwiceAfterWriting = async (price) => {
    await writer.set('price', price);
    await reader.ping();
    assert.deepEqual([await reader.get('price'), await reader.get('price')], [price, price]);
  };
  await readTwiceAfterWriting('1');
  await readTwiceAfterWriting('2');
  assert.equal(reader.clientSideCache.stats().hitCount, 2);
  await Promise.all([writer.close(), reader.close()]);
}

async function limitersAndLocks() {
  const client = new Redis(primaryPort, '127.0.0.1');
  const limiter = new RateLimiterRedis({ storeClient: client, points: 5, duration: 600 });
  const tries = await Promise.allSettled(Array.from({ length: 20 }, () => limiter.consume('ada')));
  assert.equal(tries.filter(({ status }) => status === 'fulfilled').length, 5);

  const locks = new Redlock([client], { retryCount: 0 });
  const lock = await (await locks.lock('door', 60_000)).extend(120_000);
  await assert.rejects(locks.lock('door', 1000));
  await lock.unlock();
  await locks.lock('door', 600_000);
  await client.quit();
}

nodeRedis(2).then(() => nodeRedis(3)).then(cachedReads).then(limitersAndLocks);
