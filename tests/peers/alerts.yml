# For `promtool test rules`. In each test the server a is in trouble, and b only looks a little like it.
rule_files: [../../docs/service/alerts.yml]
tests:
  - interval: 1m
    input_series:
      - {series: 'up{instance="a", job="moonwake"}', values: 0x20}
      - {series: 'up{instance="b", job="moonwake"}', values: 1 0 1x18}
    alert_rule_test:
      - alertname: MoonwakeDown
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: critical, instance: "a", job: "moonwake"}
            exp_annotations: {summary: "a does not answer"}

  - interval: 1m
    input_series:
      - {series: 'moonwake_function_running_seconds{instance="a", function="f"}', values: 0+60x20}
      - {series: 'moonwake_function_running_seconds{instance="b", function="f"}', values: 0.1x20}
    alert_rule_test:
      - alertname: MoonwakeFunctionStuck
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: critical, instance: "a", function: "f"}
            exp_annotations: {summary: "f is stuck on a: FUNCTION KILL or SCRIPT KILL ends it"}

  - interval: 1m
    input_series:
      - {series: 'moonwake_takes_writes{instance="a"}', values: 0x20}
      - {series: 'moonwake_takes_writes{instance="b"}', values: 0x20}
      - {series: 'moonwake_is_replica{instance="a"}', values: 0x20}
      - {series: 'moonwake_is_replica{instance="b"}', values: 1x20}
      - {series: 'moonwake_loading{instance="a"}', values: 0x20}
      - {series: 'moonwake_loading{instance="b"}', values: 0x20}
    alert_rule_test:
      - alertname: MoonwakeRefusesWrites
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: critical, instance: "a"}
            exp_annotations: {summary: "The primary a takes no writes: its /primary says why"}

  - interval: 1m
    input_series:
      - {series: 'moonwake_aof_last_write_ok{instance="a"}', values: 0x20}
      - {series: 'moonwake_aof_last_write_ok{instance="b"}', values: 1x20}
    alert_rule_test:
      - alertname: MoonwakeLogFailing
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: critical, instance: "a"}
            exp_annotations: {summary: "a cannot write its log: check the disk"}

  - interval: 1m
    input_series:
      - {series: 'moonwake_rdb_last_bgsave_ok{instance="a"}', values: 1x20}
      - {series: 'moonwake_rdb_last_bgsave_ok{instance="b"}', values: 1x20}
      - {series: 'moonwake_aof_last_bgrewrite_ok{instance="a"}', values: 0x20}
      - {series: 'moonwake_aof_last_bgrewrite_ok{instance="b"}', values: 1x17 0x2}
    alert_rule_test:
      - alertname: MoonwakeSnapshotFailing
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: warning, instance: "a"}
            exp_annotations: {summary: "a cannot save a snapshot or compact its log: check the disk"}

  - interval: 1m
    input_series:
      - {series: 'moonwake_currently_over_maxmemory_seconds{instance="a"}', values: 0+60x20}
      - {series: 'moonwake_currently_over_maxmemory_seconds{instance="b"}', values: 0.2x20}
      - {series: 'moonwake_is_replica{instance="a"}', values: 0x20}
      - {series: 'moonwake_is_replica{instance="b"}', values: 0x20}
    alert_rule_test:
      - alertname: MoonwakeOutOfMemory
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: critical, instance: "a"}
            exp_annotations: {summary: "a is over maxmemory, and refuses writes that need more"}

  - interval: 1m
    input_series:
      - {series: 'moonwake_used_memory{instance="a"}', values: 99x20}
      - {series: 'moonwake_used_memory{instance="b"}', values: 99x20}
      - {series: 'moonwake_mem_not_counted_for_evict{instance="a"}', values: 1x20}
      - {series: 'moonwake_mem_not_counted_for_evict{instance="b"}', values: 1x20}
      - {series: 'moonwake_maxmemory{instance="a"}', values: 100x20}
      - {series: 'moonwake_maxmemory{instance="b"}', values: 100x20}
      - {series: 'moonwake_evicts_keys{instance="a"}', values: 0x20}
      - {series: 'moonwake_evicts_keys{instance="b"}', values: 1x20}
    alert_rule_test:
      - alertname: MoonwakeMemoryNearlyFull
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: warning, instance: "a"}
            exp_annotations: {summary: "a uses over 90% of maxmemory"}

  - interval: 1m
    input_series:
      - {series: 'moonwake_master_link_up{instance="a"}', values: 0x20}
      - {series: 'moonwake_master_link_up{instance="b"}', values: 1x19 0}
    alert_rule_test:
      - alertname: MoonwakeReplicaLinkDown
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: warning, instance: "a"}
            exp_annotations: {summary: "The replica a is not following its primary, and serves old data"}

  - interval: 1m
    input_series:
      - {series: 'moonwake_replica_lag{instance="a", ip="r", port="1"}', values: 30x20}
      - {series: 'moonwake_replica_lag{instance="b", ip="r", port="1"}', values: 1x20}
    alert_rule_test:
      - alertname: MoonwakeReplicaLagging
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: warning, instance: "a", ip: "r", port: "1"}
            exp_annotations: {summary: "The replica r:1 is over 10 s behind a"}

  - interval: 1m
    input_series:
      - {series: 'moonwake_replica_apply_errors{instance="a"}', values: 0x15 1x4}
      - {series: 'moonwake_replica_apply_errors{instance="b"}', values: 1x20}
    alert_rule_test:
      - alertname: MoonwakeReplicaApplyErrors
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: warning, instance: "a"}
            exp_annotations: {summary: "The replica a could not apply a write, and took a full sync"}

  - interval: 1m
    input_series:
      - {series: 'moonwake_executor_busy_seconds_total{instance="a"}', values: 0+55x20}
      - {series: 'moonwake_executor_busy_seconds_total{instance="b"}', values: 0+30x20}
      - {series: 'moonwake_eventloop_seconds_total{instance="a"}', values: 0+58x20}
      - {series: 'moonwake_eventloop_seconds_total{instance="b"}', values: 0+40x20}
    alert_rule_test:
      - alertname: MoonwakeExecutorSaturated
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: warning, instance: "a"}
            exp_annotations: {summary: "a is near the most that it can run: look at its busiest functions"}

  - interval: 1m
    input_series:
      - {series: 'moonwake_function_duration_seconds_bucket{instance="a", function="f", le="0.001"}', values: 0+90x20}
      - {series: 'moonwake_function_duration_seconds_bucket{instance="b", function="f", le="0.001"}', values: 0+100x20}
      - {series: 'moonwake_function_duration_seconds_bucket{instance="a", function="f", le="0.1"}', values: 0+100x20}
      - {series: 'moonwake_function_duration_seconds_bucket{instance="b", function="f", le="0.1"}', values: 0+100x20}
      - {series: 'moonwake_function_duration_seconds_bucket{instance="a", function="f", le="+Inf"}', values: 0+100x20}
      - {series: 'moonwake_function_duration_seconds_bucket{instance="b", function="f", le="+Inf"}', values: 0+100x20}
    alert_rule_test:
      - alertname: MoonwakeFunctionSlow
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: warning, instance: "a", function: "f"}
            exp_annotations: {summary: "Over 1% of the calls of f hold a up for 50 ms"}

  - interval: 1m
    input_series:
      - {series: 'moonwake_function_crashes_total{instance="a", function="f"}', values: 0+5x20}
      - {series: 'moonwake_function_crashes_total{instance="b", function="f"}', values: 3x20}
      - {series: 'moonwake_function_calls_total{instance="a", function="f"}', values: 0+100x20}
      - {series: 'moonwake_function_calls_total{instance="b", function="f"}', values: 0+100x20}
    alert_rule_test:
      - alertname: MoonwakeFunctionCrashing
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: warning, instance: "a", function: "f"}
            exp_annotations: {summary: "Over 1% of the calls of f crash on a: see moonwake status"}

  - interval: 1m
    input_series:
      - {series: 'moonwake_rejected_connections_total{instance="a"}', values: 0+1x20}
      - {series: 'moonwake_rejected_connections_total{instance="b"}', values: 7x20}
    alert_rule_test:
      - alertname: MoonwakeRejectsConnections
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: warning, instance: "a"}
            exp_annotations: {summary: "a has turned clients away at maxclients"}

  - interval: 1m
    input_series:
      - {series: 'moonwake_shard_has_primary{instance="a"}', values: 0x20}
      - {series: 'moonwake_shard_has_primary{instance="b"}', values: 1x19 0}
      - {series: 'moonwake_loading{instance="a"}', values: 0x20}
      - {series: 'moonwake_loading{instance="b"}', values: 0x20}
    alert_rule_test:
      - alertname: MoonwakeNoPrimary
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: critical, instance: "a"}
            exp_annotations: {summary: "a has no primary: moonwake status says why"}

  - interval: 1m
    input_series:
      - {series: 'moonwake_shard_in_sync_members{instance="a"}', values: 1x20}
      - {series: 'moonwake_shard_in_sync_members{instance="b"}', values: 2x20}
      - {series: 'moonwake_is_replica{instance="a"}', values: 0x20}
      - {series: 'moonwake_is_replica{instance="b"}', values: 0x20}
    alert_rule_test:
      - alertname: MoonwakeSingleCopy
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: warning, instance: "a"}
            exp_annotations: {summary: "No replica of a is in sync, so none could take over"}

  - interval: 1m
    input_series:
      - {series: 'moonwake_coordinator_up{instance="a"}', values: 0x20}
      - {series: 'moonwake_coordinator_up{instance="b"}', values: 1x20}
    alert_rule_test:
      - alertname: MoonwakeCoordinatorDown
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: critical, instance: "a"}
            exp_annotations: {summary: "a cannot reach etcd, so losing any member of its shard would stop the shard"}

  - interval: 1m
    input_series:
      - {series: 'moonwake_shard_epoch{instance="a"}', values: 1+1x20}
      - {series: 'moonwake_shard_epoch{instance="b"}', values: 1x15 2x4}
      - {series: 'moonwake_is_replica{instance="a"}', values: 0x20}
      - {series: 'moonwake_is_replica{instance="b"}', values: 0x20}
    alert_rule_test:
      - alertname: MoonwakeFailoversRepeat
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: warning, instance: "a"}
            exp_annotations: {summary: "The shard of a has changed its primary three times in 15 minutes"}
