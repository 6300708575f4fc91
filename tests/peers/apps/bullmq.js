// Usage: bullmq.js PRIMARY_PORT REPLICA_PORT
const assert = require('node:assert/strict');
const { FlowProducer, Queue, QueueEvents, Worker } = require('bullmq');

const [connection, replica] = process.argv.slice(2).map((port) => ({ host: '127.0.0.1', port: Number(port) }));

// Jobs are taken one by one, since a concurrent worker may start them in another order than it was given them.
async function priorities() {
  const queue = new Queue('ranked', { connection });
  await queue.add('low', {}, { priority: 9 });
  await queue.add('high', {}, { priority: 1 });
  const worker = new Worker('ranked', null, { connection });
  for (const name of ['high', 'low']) assert.equal((await worker.getNextJob('token')).name, name);
  await Promise.all([worker.close(), queue.close()]);
}

async function main() {
  const queue = new Queue('mail', { connection });
  const events = new QueueEvents('mail', { connection, lastEventId: '0' });
  const flows = new FlowProducer({ connection });
  await events.waitUntilReady();

  const jobs = await queue.addBulk(Array.from({ length: 200 }, (_, n) => ({ name: 'double', data: { n } })));
  const delayed = await queue.add('double', { n: 21 }, { delay: 300 });
  const flaky = await queue.add('flaky', {}, { attempts: 3, backoff: { type: 'fixed', delay: 20 } });
  const doomed = await queue.add('doomed', {});
  const once = await queue.add('double', { n: 1 }, { deduplication: { id: 'once' } });
  assert.equal((await queue.add('double', { n: 2 }, { deduplication: { id: 'once' } })).id, once.id);
  const children = [3, 4].map((n) => ({ name: 'double', queueName: 'mail', data: { n } }));
  const flow = await flows.add({ name: 'sum', queueName: 'mail', children });

  const handlers = {
    double: (job) => job.data.n * 2,
    flaky: (job) => (job.attemptsMade < 2 ? assert.fail('not yet') : 'third time'),
    doomed: () => assert.fail('never'),
    sum: async (job) => Object.values(await job.getChildrenValues()).reduce((a, b) => a + b),
  };
  const worker = new Worker('mail', async (job) => handlers[job.name](job), { connection, concurrency: 8 });

  for (const [n, job] of jobs.entries()) assert.equal(await job.waitUntilFinished(events), n * 2);
  assert.equal(await delayed.waitUntilFinished(events), 42);
  assert.equal(await flaky.waitUntilFinished(events), 'third time');
  await assert.rejects(doomed.waitUntilFinished(events), /never/);
  assert.equal(await flow.job.waitUntilFinished(events), 14);
  assert.equal((await queue.getWorkers()).length, 1);
  assert.equal((await queue.clean(0, 50, 'completed')).length, 50);

  const mirror = new Queue('mail', { connection: replica, skipMetasUpdate: true });
  const expected = JSON.stringify({ completed: 156, failed: 1 });
  while (JSON.stringify(await mirror.getJobCounts('completed', 'failed')) !== expected) {
    await new Promise(setImmediate);
  }
  await Promise.all([worker, events, flows, queue, mirror].map((each) => each.close()));
}

priorities().then(main);
