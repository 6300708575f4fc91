// Usage: counting.js sentinel|cluster|growing FOLDER PORT...
// As counting.py, with ioredis and node-redis. While a cluster is growing, BullMQ runs too.
const assert = require('node:assert/strict');
const fs = require('node:fs');
const { setTimeout: sleep } = require('node:timers/promises');
const { Queue, Worker } = require('bullmq');
const Redis = require('ioredis');
const { createCluster, createSentinel } = require('redis');

const [mode, folder, ...ports] = process.argv.slice(2);
const nodes = ports.map((port) => ({ host: '127.0.0.1', port: Number(port) }));
const LOGINS = { 2: { password: 'secret' }, 3: { username: 'app', password: 'app-secret' } };

// The default of a second is too short for a busy test machine.
const slotsRefreshTimeout = 30_000;

function onError(error) {
  if (mode === 'growing' || error instanceof assert.AssertionError) throw error;
}

async function repeat(name, round) {
  const noteRound = () => fs.appendFileSync(`${folder}/${name}`, '.');
  while (!fs.existsSync(`${folder}/stop`)) {
    await round().then(noteRound, onError);
    await sleep(50);
  }
}

function count(name, bump, get) {
  const counts = Array.from({ length: 16 }, () => 0);
  return repeat(name, async () => {
    for (const [tag, before] of counts.entries()) {
      counts[tag] = await bump([`{${tag}}${name}:a`, `{${tag}}${name}:b`]);
      assert.ok(mode === 'growing' ? counts[tag] === before + 1 : counts[tag] > before, `${before}, ${counts[tag]}`);
    }
    assert.ok(Number(await get(`{0}${name}:a`)) <= counts[0]);
  });
}

async function ioredis(protocol) {
  const login = LOGINS[protocol];
  const options = { protocol, ...login };
  const sentinel = { name: 'main', sentinels: nodes, sentinelUsername: login.username, sentinelPassword: login.password };
  // Only one of the two listens for +switch-master. The other relies on losing its connection.
  const connect = (role) =>
    mode === 'sentinel'
      ? new Redis({ ...options, ...sentinel, role, failoverDetector: protocol === 3 })
      : new Redis.Cluster(nodes, { redisOptions: options, slotsRefreshTimeout });
  const [writer, reader] = ['master', 'slave'].map((role) => connect(role).on('error', onError));
  if (mode === 'sentinel') assert.equal((await reader.role())[0], 'slave');
  await count(`ioredis-${protocol}`, (keys) => writer.fcall('bump', 2, ...keys), (key) => reader.get(key));
}

async function nodeRedis(RESP) {
  const login = LOGINS[RESP];
  const sentinel = { name: 'main', sentinelRootNodes: nodes, nodeClientOptions: login, sentinelClientOptions: login };
  const client =
    mode === 'sentinel'
      ? createSentinel({ RESP, ...sentinel, replicaPoolSize: 1 })
      : createCluster({ RESP, rootNodes: nodes.map((socket) => ({ socket })), defaults: login });
  await client.on('error', onError).connect();
  if (mode === 'sentinel') assert.equal(client.getReplicaNodes().size, nodes.length - 1);
  await count(`node-redis-${RESP}`, (keys) => client.fCall('bump', { keys }), (key) => client.get(key));
}

// Every job must be done exactly once. The queues' slots are far apart.
async function bullmq() {
  const connection = new Redis.Cluster(nodes, { redisOptions: { ...LOGINS[3], maxRetriesPerRequest: null }, slotsRefreshTimeout });
  const waiting = new Map();
  const queues = ['{a}', '{b}', '{c}', '{d}'].map((name) => {
    const worker = new Worker(name, async (job) => job.data.id, { connection });
    worker.on('completed', (_, id) => (waiting.get(id)(), waiting.delete(id)));
    worker.on('error', onError).on('failed', (_, error) => onError(error));
    return new Queue(name, { connection }).on('error', onError);
  });
  let nextId = 0;
  const run = (queue) =>
    new Promise((resolve, reject) => {
      const id = nextId++;
      waiting.set(id, resolve);
      queue.add('echo', { id }, { delay: id % 3 ? 0 : 20 }).catch(reject);
    });
  await repeat('bullmq', () => Promise.all(queues.map(run)));
  for (const queue of queues) assert.equal(await queue.getCompletedCount(), nextId / queues.length);
}

const clients = [2, 3].flatMap((protocol) => [ioredis(protocol), nodeRedis(protocol)]);
Promise.all(mode === 'growing' ? [...clients, bullmq()] : clients).then(() => process.exit());
