"""Usage: python_clients.py PRIMARY_PORT REPLICA_PORT"""

import sys

import limits
import redis
from redis.cache import CacheConfig

PRIMARY, REPLICA = map(int, sys.argv[1:])


def redis_py(protocol):
    primary, replica = (redis.Redis("127.0.0.1", port, protocol=protocol) for port in (PRIMARY, REPLICA))
    key = f"balance:{protocol}"
    add = primary.register_script("return redis.call('INCRBY', KEYS[1], ARGV[1])")
    assert add([key], [5]) == 5
    primary.script_flush()
    assert add([key], [5]) == 10, "a flushed script is loaded again"

    def double(pipe):
        balance = int(pipe.get(key))
        pipe.multi()
        pipe.set(key, balance * 2)

    primary.transaction(double, key)
    with primary.lock("door", timeout=60) as lock:
        assert not primary.lock("door").acquire(blocking=False)
        assert lock.extend(60)

    stream = f"events:{protocol}"
    primary.xgroup_create(stream, "readers", mkstream=True)
    entry = primary.xadd(stream, {"kind": "paid"}, maxlen=100)
    assert primary.xreadgroup("readers", "ada", {stream: ">"}, block=1000)
    assert primary.xack(stream, "readers", entry) == 1
    assert primary.wait(1, 30_000) == 1
    assert replica.get(key) == b"20"


def cached_reads():
    primary = redis.Redis("127.0.0.1", PRIMARY)
    replica = redis.Redis("127.0.0.1", REPLICA, protocol=3, cache_config=CacheConfig())
    for price in (b"1", b"2"):
        primary.set("price", price)
        replica.execute_command("WAITTOKEN", primary.execute_command("REPLTOKEN"), 30_000)
        hits = replica.info()["keyspace_hits"]
        assert [replica.get("price") for _ in range(3)] == [price] * 3
        assert replica.info()["keyspace_hits"] == hits + 1, "only the first read reaches the server"


def rate_limits():
    storage = limits.storage.storage_from_string(f"redis://127.0.0.1:{PRIMARY}")
    for name, strategy in limits.strategies.STRATEGIES.items():
        limiter, limit = strategy(storage), limits.parse("3/day")
        assert [limiter.hit(limit, name) for _ in range(5)] == [True] * 3 + [False] * 2, name
        assert limiter.get_window_stats(limit, name).remaining == 0, name


redis_py(2)
redis_py(3)
cached_reads()
rate_limits()
