"""Usage: rq_jobs.py PRIMARY_PORT"""

import operator
import sys

import redis
import rq


class Worker(rq.SimpleWorker):
    def subscribe(self):
        """Takes no remote commands: RQ races with its listening thread on the way out, and then waits for a minute."""


connection = redis.Redis("127.0.0.1", int(sys.argv[1]))
queue = rq.Queue("sums", connection=connection)
jobs = [queue.enqueue(operator.mul, n, 2, result_ttl=3600) for n in range(50)]
last = queue.enqueue(operator.add, 40, 2, depends_on=jobs[-1], result_ttl=3600)
doomed = queue.enqueue(operator.truediv, 1, 0, retry=rq.Retry(max=2))

Worker([queue], connection=connection).work(burst=True, logging_level="CRITICAL")

assert [job.return_value() for job in jobs] == [n * 2 for n in range(50)]
assert last.return_value() == 42
assert queue.failed_job_registry.get_job_ids() == [doomed.id]
