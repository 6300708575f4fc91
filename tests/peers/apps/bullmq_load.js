// The load of benches/bullmq. Prints the seconds that the jobs took.
// Usage: bullmq_load.js PORT add|process|both JOBS QUEUES CLIENTS CONCURRENCY
const { Queue, Worker } = require('bullmq');

const [port, phase, ...counts] = process.argv.slice(2);
const [jobs, queues, clients, concurrency] = counts.map(Number);
const connection = { host: '127.0.0.1', port: Number(port) };
const defaultJobOptions = { attempts: 3, removeOnComplete: { count: 1000 } };

const times = (length, make) => Array.from({ length }, (_, n) => make(n));
const onEachClient = (make) => times(clients, (n) => make(`mail-${n % queues}`));
const send = async (job) => ({ sent: job.data.to });
const newProducer = (queue) => new Queue(queue, { connection, defaultJobOptions });
const newWorker = (queue) => new Worker(queue, send, { connection, concurrency, autorun: false });

async function addAll(producers) {
  let added = 0;
  async function keepAdding(producer) {
    while (added < jobs) {
      const user = added++;
      await producer.add('welcome', { user, to: `user${user}@example.com`, locale: 'en-NZ', tags: ['mail', 'new'] });
    }
  }
  await Promise.all(producers.flatMap((producer) => times(concurrency, () => keepAdding(producer))));
}

function processAll(workers) {
  let completed = 0;
  return new Promise((resolve, reject) => {
    for (const worker of workers) {
      worker.on('completed', () => ++completed === jobs && resolve());
      worker.on('error', reject);
      worker.run().catch(reject);
    }
  });
}

async function main() {
  const producers = phase === 'process' ? [] : onEachClient(newProducer);
  const workers = phase === 'add' ? [] : onEachClient(newWorker);
  const all = [...producers, ...workers];
  await Promise.all(all.map((each) => each.waitUntilReady()));

  const start = performance.now();
  await Promise.all([addAll(producers), workers.length > 0 && processAll(workers)]);
  console.log((performance.now() - start) / 1000);
  await Promise.all(all.map((each) => each.close()));
}

main();
