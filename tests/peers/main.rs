//! Tests that need Redis or Valkey, a module per topic. `tests/peers/run` installs both and runs these.

#[path = "../support/mod.rs"]
mod support;

mod applications;
mod certificates;
mod cluster_wide;
mod command_table;
mod configuration;
mod differential;
mod discovery;
mod etcd;
mod failover;
mod faults;
mod generated;
mod harness;
mod joining;
mod manual;
mod monitoring;
mod moving;
mod moving_live;
mod notifications;
mod replication;
mod scaling;
mod sentinel;
mod sharding;
mod status;
mod stock_replicas;
mod streams;
mod tables;
mod tool;
mod up;
mod upgrade;
