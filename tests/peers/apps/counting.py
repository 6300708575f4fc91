"""Usage: counting.py sentinel|cluster|growing FOLDER PORT...

Clients count on many keys until FOLDER has a file named stop. Each adds a byte to a file of its own for every round.
Except while a cluster is growing, servers fail, so errors are expected. A count that goes back never is.
"""

import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from redis import RedisCluster, RedisError, Sentinel
from redis.cluster import ClusterNode
from redis.exceptions import RedisClusterException

mode, folder = sys.argv[1], Path(sys.argv[2])
addresses = [("127.0.0.1", int(port)) for port in sys.argv[3:]]
LOGINS = {2: {"password": "secret"}, 3: {"username": "app", "password": "app-secret"}}


def connect(protocol):
    """A client for writes, and one for reads."""
    options = {"protocol": protocol, **LOGINS[protocol]}
    if mode != "sentinel":
        cluster = RedisCluster(startup_nodes=[ClusterNode(*address) for address in addresses], **options)
        return cluster, cluster
    sentinel = Sentinel(addresses, sentinel_kwargs=options, **options)
    assert len(sentinel.discover_slaves("main")) == len(addresses) - 1
    replica = sentinel.slave_for("main")
    assert replica.info("replication")["role"] == "slave"
    return sentinel.master_for("main"), replica


def count(protocol):
    name, counts = f"redis-py-{protocol}", [0] * 16
    writer, reader = connect(protocol)
    while not (folder / "stop").exists():
        try:
            for tag, before in enumerate(counts):
                counts[tag] = writer.fcall("bump", 2, f"{{{tag}}}{name}:a", f"{{{tag}}}{name}:b")
                assert counts[tag] == before + 1 or (counts[tag] > before and mode != "growing"), (before, counts[tag])
            assert int(reader.get(f"{{0}}{name}:a") or 0) <= counts[0]
            with (folder / name).open("a") as rounds:
                rounds.write(".")
        except (RedisError, RedisClusterException):
            if mode == "growing":
                raise
        time.sleep(0.05)


with ThreadPoolExecutor() as pool:
    list(pool.map(count, LOGINS))
