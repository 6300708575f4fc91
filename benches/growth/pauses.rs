//! The longest wait that a client sees while the server does work in proportion to its data.

use std::time::{Duration, Instant, SystemTime};

use anyhow::{Context, Result, ensure};

use crate::Options;
use crate::common::generator::{Pace, Until};
use crate::common::load::{fill, generator, longest_wait, usual_wait};
use crate::common::support::{Server, wait_until};
use crate::common::table::{Rows, heading, whole};
use crate::common::template::Order;

const SET: &str = "SET key:<key> <text:24>";
const HEAP: &str = include_str!("heap.lua");
const STORE_IN_LUA: &str = "FCALL heap_write 0 <key>";
/// Reads a second from a client that only looks on.
const RATE: f64 = 5_000.0;
/// Short enough that a batch takes far less than a millisecond.
const BATCH: Pace = Pace::Pipeline(100);

/// The longest waits, in milliseconds.
struct Waits {
    usual: f64,
    during: f64,
}

type Event = fn(&Server, u64) -> Result<Waits>;

const EVENTS: [(&str, u64, &str, Event); 8] = [
    ("table-growth", 10_000_000, "keys", |server, keys| sweep(server, SET, keys)),
    ("deletion", 3_000_000, "keys", deletion),
    ("expiry", 3_000_000, "keys", expiry),
    ("flush", 3_000_000, "keys", |server, keys| drop_at_once(server, SET, keys, "FLUSHALL ASYNC")),
    ("unlink", 1_000_000, "members", |server, size| drop_at_once(server, "ZADD big <rand> <key>", size, "UNLINK big")),
    ("lua-heap-growth", 1_000_000, "tables", heap_growth),
    ("lua-heap-read", 1_000_000, "tables", |server, tables| collection(server, "FCALL heap_read 0 <key>", tables)),
    ("lua-heap-write", 1_000_000, "tables", |server, tables| collection(server, STORE_IN_LUA, tables)),
];

pub fn measure(options: &Options, cores: &[usize]) -> Result<Rows> {
    let mut rows = heading(&["Event", "Server", "Usual longest wait, ms", "During it, ms"]);
    for (name, size, unit, event) in EVENTS.into_iter().filter(|(name, ..)| options.wants(&format!("pause/{name}"))) {
        let size = options.scaled(size);
        for &contender in &options.field.servers {
            let server = options.field.without_compaction(contender, cores).start();
            let Waits { usual, during } = event(&server, size).context(name)?;
            let title = format!("{name}: {} {unit}", whole(size as f64));
            rows.push(vec![title, contender.name().into(), format!("{usual:.1}"), format!("{during:.1}")]);
        }
    }
    Ok(rows)
}

/// The longest wait of one connection that sends a batch at a time.
fn slowest_batch(server: &Server, line: &str, keys: u64, order: Order, until: Until) -> Result<f64> {
    Ok(generator(server, 1, &[line], keys, order)?.run(BATCH, until)?.longest_millis())
}

/// Sends `line` for each key. The usual wait is that of as many writes to one key.
fn sweep(server: &Server, line: &str, keys: u64) -> Result<Waits> {
    let usual = slowest_batch(server, "SET usual <text:24>", 1, Order::Random, Until::Sent(keys))?;
    Ok(Waits { usual, during: slowest_batch(server, line, keys, Order::Sweep, Until::Sent(keys))? })
}

fn deletion(server: &Server, keys: u64) -> Result<Waits> {
    fill(server, SET, keys)?;
    sweep(server, "DEL key:<key>", keys)
}

/// The waits of a client that only reads, before `event` and during it.
fn look_on(server: &Server, event: impl FnOnce() + Send) -> Result<Waits> {
    let mut reads = generator(server, 10, &["GET absent"], 1, Order::Random)?;
    Ok(Waits { usual: usual_wait(&mut reads, RATE)?, during: longest_wait(&mut reads, RATE, event)? })
}

fn expiry(server: &Server, keys: u64) -> Result<Waits> {
    let start = Instant::now();
    fill(server, SET, keys)?;
    // Late enough to give each key the deadline, and then to measure the usual wait.
    let deadline = SystemTime::now() + start.elapsed() * 2 + Duration::from_secs(6);
    let millis = deadline.duration_since(SystemTime::UNIX_EPOCH)?.as_millis();
    fill(server, &format!("PEXPIREAT key:<key> {millis}"), keys)?;
    let mut was_in_time = false;
    let waits = look_on(server, || {
        was_in_time = SystemTime::now() < deadline;
        server.client().wait_for_reply("DBSIZE", "0");
        wait_until_freed(server);
    })?;
    ensure!(was_in_time, "the keys fell due too soon");
    Ok(waits)
}

fn drop_at_once(server: &Server, line: &str, size: u64, command: &str) -> Result<Waits> {
    fill(server, line, size)?;
    look_on(server, || {
        server.client().call(command).succeeds();
        wait_until_freed(server);
    })
}

/// Waits for the background freeing, and then for the allocator, which hands memory back after a delay.
fn wait_until_freed(server: &Server) {
    let mut client = server.client();
    wait_until("all is freed", || client.call("INFO memory").text().contains("lazyfree_pending_objects:0"));
    std::thread::sleep(Duration::from_secs(2));
}

fn heap_growth(server: &Server, tables: u64) -> Result<Waits> {
    server.client().load(HEAP);
    sweep(server, STORE_IN_LUA, tables)
}

/// Calls that make garbage while the library holds `tables` tables. The usual wait is with one table.
fn collection(server: &Server, call: &str, tables: u64) -> Result<Waits> {
    server.client().load(HEAP);
    let [usual, during] = [1, tables].map(|tables| {
        fill(server, STORE_IN_LUA, tables)?;
        slowest_batch(server, call, tables, Order::Random, Until::Elapsed(Duration::from_secs(4)))
    });
    Ok(Waits { usual: usual?, during: during? })
}
