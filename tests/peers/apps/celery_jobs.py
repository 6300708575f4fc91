"""Usage: celery_jobs.py PRIMARY_PORT"""

import sys

import celery
from celery.contrib.testing.worker import start_worker

URL = f"redis://127.0.0.1:{sys.argv[1]}"
app = celery.Celery(broker=f"{URL}/1", backend=f"{URL}/2")


@app.task
def double(n):
    return n * 2


@app.task
def total(numbers):
    return sum(numbers)


with start_worker(app, perform_ping_check=False):
    assert (double.s(5) | double.s()).delay().get(timeout=60) == 20
    assert celery.chord(double.s(n) for n in range(20))(total.s()).get(timeout=60) == 380
    assert double.apply_async((21,), countdown=0.2).get(timeout=60) == 42
