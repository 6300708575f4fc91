//! `INFO memory`, `MEMORY STATS` and `MEMORY PURGE`.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::sync::LazyLock;
use std::sync::atomic::Ordering::Relaxed;

use crate::config::MaxmemoryPolicy;
use crate::engine::{State, upkeep};
use crate::figures::{Figure, Report};
use crate::memory::slab;
use crate::server::admin::prelude::*;
use crate::store::reclaim;

static SYSTEM_MEMORY: LazyLock<usize> = LazyLock::new(|| {
    let sizes = rustix::system::sysinfo();
    sizes.totalram as usize * sizes.mem_unit as usize
});

/// Opening it costs more than the rest of the section.
static PAGE_COUNTS: LazyLock<Option<File>> = LazyLock::new(|| File::open("/proc/self/statm").ok());

/// The process's resident bytes, and those of them that belong to files.
fn resident() -> Option<(usize, usize)> {
    let mut text = [0; 128];
    let len = PAGE_COUNTS.as_ref()?.read_at(&mut text, 0).ok()?;
    let counts = str::from_utf8(&text[..len]).ok()?.split(' ').skip(1);
    let mut sizes = counts.map(|pages| Some(pages.parse::<usize>().ok()? * rustix::param::page_size()));
    Some((sizes.next()??, sizes.next()??))
}

/// Where the memory goes, in bytes.
struct MemoryUse {
    used: usize,
    /// The part of it that counts against `maxmemory`.
    counted: usize,
    peak: usize,
    at_start: usize,
    /// What is used, and the gaps between records that defragmenting could close.
    active: usize,
    /// What is resident, less the program's own code.
    heap: usize,
    resident: usize,
    clients: usize,
    backlog: usize,
    /// What slow replicas keep beyond the backlog.
    replicas: usize,
    unlogged: usize,
    lua: usize,
}

impl MemoryUse {
    fn measure(server: &Server, tx: &Transaction) -> Self {
        let (engine, allocated) = (&server.engine, crate::memory::used());
        let counted = tx.state().map_or(allocated, |state| state.counted_memory());
        let (used, (resident, of_files)) = (allocated.max(counted), resident().unwrap_or_default());
        let stream = server.replication.backlog.kept().map_or(0, |kept| (kept.end - kept.start) as usize);
        let (peak, clients) = {
            let mut samples = server.admin.samples.lock();
            (samples.peak_memory(used), samples.buffers().total)
        };
        Self {
            used,
            counted,
            peak,
            at_start: server.admin.memory_at_start.load(Relaxed),
            active: used + slab::wasted(),
            heap: resident.saturating_sub(of_files),
            resident,
            clients,
            backlog: stream.min(tx.config().repl_backlog_size),
            replicas: stream.saturating_sub(tx.config().repl_backlog_size),
            unlogged: engine.outbox.waiting_bytes(),
            lua: engine.scripts.watchdog.memory_used(),
        }
    }

    fn overhead(&self, state: &State) -> usize {
        self.used.saturating_sub(state.store.data_bytes())
    }

    /// The data's share of what has been allocated since the start.
    fn data_percentage(&self, state: &State) -> f64 {
        let data = state.store.data_bytes();
        100.0 * ratio(data, self.used.saturating_sub(self.at_start).max(data))
    }
}

fn ratio(part: usize, whole: usize) -> f64 {
    part as f64 / whole.max(1) as f64
}

fn excess(more: usize, less: usize) -> i64 {
    more as i64 - less as i64
}

fn library_bytes(state: &State) -> usize {
    state.catalogue.libraries.sources().map(<[u8]>::len).sum()
}

pub fn report(server: &Server, tx: &Transaction, report: &mut Report) {
    let memory = MemoryUse::measure(server, tx);
    let MemoryUse { used, active, heap, resident, .. } = memory;
    report.size("used_memory", used);
    report.size("used_memory_rss", resident);
    report.size("used_memory_peak", memory.peak);
    report.field("used_memory_peak_perc", Figure::percentage(100.0 * ratio(used, memory.peak)));
    report.field("used_memory_startup", memory.at_start);
    report.size("total_system_memory", *SYSTEM_MEMORY);
    report.size("used_memory_lua", memory.lua);
    // The same Lua states run scripts and functions.
    report.field("used_memory_vm_eval", Figure::no_metric(memory.lua));
    report.field("used_memory_vm_functions", Figure::no_metric(memory.lua));
    report.size("used_memory_vm_total", Figure::no_metric(memory.lua));
    report.size("maxmemory", tx.config().maxmemory);
    let policy = tx.config().maxmemory_policy;
    report.field("maxmemory_policy", Figure::word(policy.name(), policy != MaxmemoryPolicy::NoEviction, "evicts_keys"));
    report.field("allocator_allocated", Figure::no_metric(used));
    report.field("allocator_active", active);
    report.field("allocator_resident", heap);
    report.field("allocator_frag_ratio", Figure::decimal(ratio(active, used), 2));
    report.field("allocator_frag_bytes", excess(active, used));
    report.field("allocator_rss_ratio", Figure::decimal(ratio(heap, active), 2));
    report.field("allocator_rss_bytes", excess(heap, active));
    report.field("mem_fragmentation_ratio", Figure::decimal(ratio(resident, used), 2));
    report.field("mem_fragmentation_bytes", excess(resident, used));
    report.field("mem_not_counted_for_evict", used - memory.counted);
    report.field("mem_replication_backlog", memory.backlog);
    report.field("mem_total_replication_buffers", memory.backlog + memory.replicas);
    report.field("mem_clients_slaves", memory.replicas);
    report.field("mem_clients_normal", memory.clients);
    report.field("mem_aof_buffer", memory.unlogged);
    report.field("mem_allocator", "mimalloc");
    report.field("lazyfree_pending_objects", reclaim::waiting());
    report.counter("lazyfreed_objects", reclaim::freed());
    let Ok(state @ State { store, catalogue, .. }) = tx.state() else { return };
    let (scripts, libraries) = (catalogue.scripts(), library_bytes(state));
    report.field("active_defrag_running", state.is_defragmenting());
    report.field("used_memory_overhead", memory.overhead(state));
    report.field("used_memory_dataset", store.data_bytes());
    report.field("used_memory_dataset_perc", Figure::percentage(memory.data_percentage(state)));
    report.field("used_memory_scripts_eval", scripts.bytes());
    report.field("used_memory_functions", libraries);
    report.size("used_memory_scripts", scripts.bytes() + libraries);
    report.field("number_of_cached_scripts", scripts.count());
    report.field("number_of_functions", catalogue.libraries.function_count());
    report.field("number_of_libraries", catalogue.libraries.iter().len());
}

pub fn purge(_: &mut Peer, tx: &mut Transaction, _: Args, reply: &mut dyn Reply) -> Outcome {
    upkeep::purge(&mut tx.exclusive()?);
    reply.ok();
    Ok(())
}

pub fn stats(peer: &mut Peer, tx: &mut Transaction, _: Args, reply: &mut dyn Reply) -> Outcome {
    let (memory, state) = (MemoryUse::measure(&peer.server, tx), tx.state()?);
    let (MemoryUse { used, active, heap, resident, .. }, databases) = (&memory, state.store.databases());
    let keys: usize = databases.iter().map(|database| database.table().len()).sum();
    let sizes = [
        ("peak.allocated", memory.peak),
        ("total.allocated", *used),
        ("startup.allocated", memory.at_start),
        ("replication.backlog", memory.backlog),
        ("clients.slaves", memory.replicas),
        ("clients.normal", memory.clients),
        ("aof.buffer", memory.unlogged),
        ("lua.caches", state.catalogue.scripts().bytes()),
        ("functions.caches", library_bytes(state)),
        ("script.VMs", memory.lua),
        ("overhead.hashtable.main", databases.iter().map(|database| database.table().overhead()).sum()),
        ("overhead.total", memory.overhead(state)),
        ("keys.count", keys),
        ("keys.bytes-per-key", state.store.data_bytes().checked_div(keys).unwrap_or(0)),
        ("dataset.bytes", state.store.data_bytes()),
        ("allocator.allocated", *used),
        ("allocator.active", *active),
        ("allocator.resident", *heap),
    ];
    let percentages =
        [("dataset.percentage", memory.data_percentage(state)), ("peak.percentage", 100.0 * ratio(*used, memory.peak))];
    let overheads = [
        ("allocator-fragmentation.ratio", "allocator-fragmentation.bytes", active, used),
        ("allocator-rss.ratio", "allocator-rss.bytes", heap, active),
        ("rss-overhead.ratio", "rss-overhead.bytes", resident, heap),
        ("fragmentation", "fragmentation.bytes", resident, used),
    ];
    let in_use = || databases.iter().enumerate().filter(|(_, database)| !database.table().is_empty());
    reply.map(sizes.len() + percentages.len() + 2 * overheads.len() + in_use().count());
    sizes.into_iter().for_each(|(name, size)| integer_field(reply, name, size as i64));
    for (index, database) in in_use() {
        reply.bulk(format!("db.{index}").as_bytes());
        reply.map(2);
        integer_field(reply, "overhead.hashtable.main", database.table().overhead() as i64);
        // A deadline lies in its key's record.
        integer_field(reply, "overhead.hashtable.expires", 0);
    }
    percentages.into_iter().for_each(|(name, percentage)| double_field(reply, name, percentage));
    for (ratio_name, excess_name, more, less) in overheads {
        double_field(reply, ratio_name, ratio(*more, *less));
        integer_field(reply, excess_name, excess(*more, *less));
    }
    Ok(())
}

fn double_field(reply: &mut dyn Reply, name: &str, value: f64) {
    reply.bulk(name.as_bytes());
    reply.double(value);
}
