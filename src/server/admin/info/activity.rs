//! What the server has done, and how busy that has kept it: `INFO stats`, `cpu` and `threads`.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use nix::sys::resource::UsageWho;

use super::MICROS;
use crate::engine::{Engine, Stats, Subscription, Transaction};
use crate::figures::{Counter, Figure, FigureRows, Report};
use crate::server::Server;
use crate::server::admin::sampling::{Quantity, cpu_times};

fn total(engine: &Engine, counter: fn(&Stats) -> &Counter) -> u64 {
    engine.stats().map(|stats| counter(stats).get()).sum()
}

fn seconds(time: Duration) -> Figure<'static> {
    Figure::decimal(time.as_secs_f64(), 6)
}

/// The work of the sockets and of the first thread's event loop.
pub fn traffic(server: &Server, tx: &Transaction, report: &mut Report) {
    let (totals, mut samples) = (&tx.engine.clients.totals, server.admin.samples.lock());
    let (readings, rates, read) = (samples.read(server), samples.rates(), |count: &AtomicU64| count.load(Relaxed));
    let kilobytes = |quantity| Figure::no_metric(Figure::decimal(rates[quantity] / 1024.0, 2));
    let whole = |rate: f64| Figure::no_metric(rate.round() as u64);
    let micros = |quantity, metric| Figure::time(readings[quantity] / 1000, MICROS, metric);
    report.counter("total_connections_received", read(&totals.accepted));
    report.counter("total_commands_processed", readings[Quantity::Commands]);
    report.field("instantaneous_ops_per_sec", whole(rates[Quantity::Commands]));
    report.counter("total_net_input_bytes", readings[Quantity::Received]);
    report.counter("total_net_output_bytes", readings[Quantity::Sent]);
    report.counter("total_net_repl_input_bytes", read(&totals.replication_received));
    report.counter("total_net_repl_output_bytes", read(&totals.replication_sent));
    report.field("instantaneous_input_kbps", kilobytes(Quantity::Received));
    report.field("instantaneous_output_kbps", kilobytes(Quantity::Sent));
    report.counter("rejected_connections", read(&totals.rejected));
    report.counter("evicted_clients", read(&totals.evicted));
    report.counter("client_query_buffer_limit_disconnections", read(&totals.input_overflows));
    report.counter("client_output_buffer_limit_disconnections", read(&totals.output_overflows));
    report.counter("total_reads_processed", readings[Quantity::Reads]);
    report.counter("total_writes_processed", readings[Quantity::Writes]);
    report.counter("io_threaded_reads_processed", readings[Quantity::HelpersReads]);
    report.counter("io_threaded_writes_processed", readings[Quantity::HelpersWrites]);
    report.counter("executor_busy_usec", micros(Quantity::ExecutorNanos, "executor_busy_seconds"));
    report.field("executor_busy_ratio", Figure::decimal((rates[Quantity::ExecutorNanos] / 1e9).min(1.0), 3));
    report.counter("eventloop_cycles", readings[Quantity::LoopCycles]);
    report.counter("eventloop_duration_sum", micros(Quantity::LoopNanos, "eventloop_seconds"));
    report.field("eventloop_duration_cmd_sum", Figure::no_metric(readings[Quantity::CommandNanos] / 1000));
    report.field("instantaneous_eventloop_cycles_per_sec", whole(rates[Quantity::LoopCycles]));
    let cycle_micros = rates[Quantity::LoopNanos] / 1000.0 / rates[Quantity::LoopCycles].max(1.0);
    report.field("instantaneous_eventloop_duration_usec", whole(cycle_micros));
}

pub fn work(server: &Server, tx: &Transaction, report: &mut Report) {
    let (engine, syncs) = (tx.engine, server.replication.resyncs());
    report.counter("sync_full", syncs.full);
    report.counter("sync_partial_ok", syncs.partial);
    report.counter("sync_partial_err", syncs.refused_partial);
    report.counter("sync_snapshots", syncs.snapshots);
    report.counter("expired_subkeys", total(engine, |stats| &stats.expired_fields));
    report.counter("expired_keys", total(engine, |stats| &stats.expired_keys));
    report.counter("expired_time_cap_reached_count", total(engine, |stats| &stats.unfinished_sweeps));
    let sweeping = total(engine, |stats| &stats.sweep_nanos) / 1_000_000;
    report.counter("expire_cycle_cpu_milliseconds", Figure::time(sweeping, 1000, "expire_cycle_seconds"));
    report.counter("evicted_keys", total(engine, |stats| &stats.evicted_keys));
    report.counter("evicted_scripts", engine.scripts.evicted());
    let over_limit = total(engine, |stats| &stats.millis_over_maxmemory);
    report.counter("total_eviction_exceeded_time", Figure::time(over_limit, 1000, "over_maxmemory_seconds"));
    let (moved, left) = (total(engine, |stats| &stats.records_moved), total(engine, |stats| &stats.records_left));
    report.counter("active_defrag_hits", moved);
    report.counter("active_defrag_misses", left);
    report.field("active_defrag_key_hits", Figure::no_metric(moved));
    report.field("active_defrag_key_misses", Figure::no_metric(left));
    // Dashboards expect these, and they count what never happens here.
    report.field("total_forks", 0);
    report.field("latest_fork_usec", Figure::time(0, MICROS, "latest_fork_seconds"));
    report.counter("keyspace_hits", total(engine, |stats| &stats.hits));
    report.counter("keyspace_misses", total(engine, |stats| &stats.misses));
    let tracking = ["tracking_total_keys", "tracking_total_items", "tracking_total_prefixes"];
    tracking.into_iter().zip(engine.invalidation.sizes()).for_each(|(name, count)| report.field(name, count));
    report.counter("total_error_replies", total(engine, |stats| &stats.error_replies));
    let denials =
        ["acl_access_denied_auth", "acl_access_denied_cmd", "acl_access_denied_key", "acl_access_denied_channel"];
    denials.into_iter().zip(engine.denials.lock().totals).for_each(|(name, count)| report.counter(name, count));
    let Ok(state) = tx.state() else { return };
    let over_limit = Figure::time(state.millis_over_maxmemory(), 1000, "currently_over_maxmemory_seconds");
    report.field("current_eviction_exceeded_time", over_limit);
    report.field("slave_expires_tracked_keys", state.local_key_count());
    let channels = ["pubsub_channels", "pubsub_patterns", "pubsubshard_channels"];
    for (name, kind) in channels.into_iter().zip(Subscription::ALL) {
        report.field(name, state.channels.of(kind).len());
    }
}

pub fn cpu(server: &Server, _: &Transaction, report: &mut Report) {
    let ([user, system], first_thread) = (cpu_times(UsageWho::RUSAGE_SELF), server.admin.first_thread_cpu.lock().total);
    report.counter("used_cpu_user", seconds(user));
    report.counter("used_cpu_sys", seconds(system));
    // The server starts no other process.
    report.field("used_cpu_user_children", Figure::no_metric(seconds(Duration::ZERO)));
    report.field("used_cpu_sys_children", Figure::no_metric(seconds(Duration::ZERO)));
    report.counter("used_cpu_user_main_thread", seconds(first_thread[0]));
    report.counter("used_cpu_sys_main_thread", seconds(first_thread[1]));
    report.field("used_active_time_main_thread", Figure::no_metric(seconds(server.workers.busy_time(0))));
}

pub fn threads(server: &Server, _: &Transaction, report: &mut Report) {
    for (index, flow) in server.net.flows().enumerate() {
        let figures = [
            ("busy_seconds", Figure::counter(seconds(server.workers.busy_time(index)))),
            ("reads", Figure::counter(flow.reads.get())),
            ("writes", Figure::counter(flow.writes.get())),
        ];
        report.row(&FigureRows { field: "io_thread_", metric: "thread_", label: "thread" }, index, &figures);
    }
}
