"""Usage: cluster_reads.py SEED_PORT"""

import sys

from redis.cluster import LoadBalancingStrategy, RedisCluster

cluster = RedisCluster("127.0.0.1", int(sys.argv[1]), load_balancing_strategy=LoadBalancingStrategy.ROUND_ROBIN)
assert cluster.eval("return redis.call('INCR', KEYS[1])", 1, "python") >= 1
for _ in range(90):
    assert cluster.get("greeting") == b"hello"
    assert cluster.fcall_ro("greet", 1, "greeting") == b"hello"
