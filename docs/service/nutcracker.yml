# Shards keys over two primaries. Keys with the same {tag} stay together, so a script can use several.
shards:
  listen: 127.0.0.1:22121
  redis: true
  hash: fnv1a_64
  hash_tag: "{}"
  distribution: ketama
  # Never move keys away from a primary that is down: its data is not on the other.
  auto_eject_hosts: false
  # Keys are placed by the names, so an address can change after a failover.
  servers:
    - 127.0.0.1:7001:1 first
    - 127.0.0.1:7002:1 second
