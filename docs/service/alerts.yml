# Prometheus alert rules for servers that are scraped on their metrics-port, in a job named moonwake.
groups:
  - name: moonwake
    rules:
      - alert: MoonwakeDown
        expr: up{job="moonwake"} == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} does not answer"

      - alert: MoonwakeFunctionStuck
        expr: moonwake_function_running_seconds > 5
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.function }} is stuck on {{ $labels.instance }}: FUNCTION KILL or SCRIPT KILL ends it"

      - alert: MoonwakeRefusesWrites
        expr: moonwake_takes_writes == 0 and moonwake_is_replica == 0 and moonwake_loading == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "The primary {{ $labels.instance }} takes no writes: its /primary says why"

      - alert: MoonwakeLogFailing
        expr: moonwake_aof_last_write_ok == 0
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} cannot write its log: check the disk"

      - alert: MoonwakeSnapshotFailing
        expr: moonwake_rdb_last_bgsave_ok == 0 or moonwake_aof_last_bgrewrite_ok == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} cannot save a snapshot or compact its log: check the disk"

      - alert: MoonwakeOutOfMemory
        expr: moonwake_currently_over_maxmemory_seconds > 30 and moonwake_is_replica == 0
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} is over maxmemory, and refuses writes that need more"

      # A cache is meant to be full, so one that may evict is left out.
      - alert: MoonwakeMemoryNearlyFull
        expr: >-
          (moonwake_used_memory - moonwake_mem_not_counted_for_evict) / (moonwake_maxmemory > 0) > 0.9
          and moonwake_evicts_keys == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} uses over 90% of maxmemory"

      - alert: MoonwakeReplicaLinkDown
        expr: moonwake_master_link_up == 0
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "The replica {{ $labels.instance }} is not following its primary, and serves old data"

      - alert: MoonwakeReplicaLagging
        expr: moonwake_replica_lag > 10
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "The replica {{ $labels.ip }}:{{ $labels.port }} is over 10 s behind {{ $labels.instance }}"

      - alert: MoonwakeReplicaApplyErrors
        expr: increase(moonwake_replica_apply_errors[15m]) > 0
        labels: {severity: warning}
        annotations:
          summary: "The replica {{ $labels.instance }} could not apply a write, and took a full sync"

      - alert: MoonwakeExecutorSaturated
        expr: >-
          rate(moonwake_executor_busy_seconds_total[5m]) > 0.8
          or rate(moonwake_eventloop_seconds_total[5m]) > 0.9
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} is near the most that it can run: look at its busiest functions"

      - alert: MoonwakeFunctionSlow
        expr: histogram_quantile(0.99, rate(moonwake_function_duration_seconds_bucket[5m])) > 0.05
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Over 1% of the calls of {{ $labels.function }} hold {{ $labels.instance }} up for 50 ms"

      - alert: MoonwakeFunctionCrashing
        expr: rate(moonwake_function_crashes_total[5m]) / rate(moonwake_function_calls_total[5m]) > 0.01
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Over 1% of the calls of {{ $labels.function }} crash on {{ $labels.instance }}: see moonwake status"

      - alert: MoonwakeRejectsConnections
        expr: increase(moonwake_rejected_connections_total[5m]) > 0
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} has turned clients away at maxclients"

  # Only servers with a coordinator have these metrics.
  - name: moonwake-failover
    rules:
      - alert: MoonwakeNoPrimary
        expr: moonwake_shard_has_primary == 0 and moonwake_loading == 0
        for: 30s
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} has no primary: moonwake status says why"

      - alert: MoonwakeSingleCopy
        expr: moonwake_shard_in_sync_members < 2 and moonwake_is_replica == 0
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "No replica of {{ $labels.instance }} is in sync, so none could take over"

      - alert: MoonwakeCoordinatorDown
        expr: moonwake_coordinator_up == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} cannot reach etcd, so losing any member of its shard would stop the shard"

      - alert: MoonwakeFailoversRepeat
        expr: changes(moonwake_shard_epoch[15m]) > 2 and moonwake_is_replica == 0
        labels: {severity: warning}
        annotations:
          summary: "The shard of {{ $labels.instance }} has changed its primary three times in 15 minutes"
