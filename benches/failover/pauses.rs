//! The longest time between two acknowledged writes, for a client that tries every node in turn.

use std::net::{Ipv4Addr, TcpStream};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::time::{Duration, Instant};

use anyhow::Result;
use indicatif::ProgressBar;

use crate::Options;
use crate::common::median;
use crate::common::support::{Client, EtcdCluster, Server, Shard, Workspace, wait_until};
use crate::common::table::{self, Rows};

const BETWEEN_WRITES: Duration = Duration::from_millis(1);

struct Event {
    name: &'static str,
    strikes_primary: bool,
    strike: fn(&mut Server),
    mend: fn(&mut Server),
}

const EVENTS: [Event; 5] = [
    Event { name: "kill -9 of the primary", strikes_primary: true, strike: Server::kill, mend: Server::start_again },
    Event {
        name: "SIGTERM to the primary",
        strikes_primary: true,
        strike: |it| _ = it.terminate(),
        mend: Server::start_again,
    },
    Event { name: "moonwake failover", strikes_primary: true, strike: hand_over, mend: |_| () },
    Event { name: "kill -9 of a replica", strikes_primary: false, strike: Server::kill, mend: Server::start_again },
    Event { name: "A replica freezes", strikes_primary: false, strike: |it| it.pause(), mend: |it| it.resume() },
];

fn hand_over(primary: &mut Server) {
    Workspace::new().run(format!("failover {}", primary.url())).exits(0);
}

pub fn measure(options: &Options, cores: &[usize], progress: &ProgressBar) -> Result<Rows> {
    let etcd = EtcdCluster::start(3);
    let mut shard = options.shard(&etcd, cores);
    let mut rows = table::heading(&["Event", "Writes stop, median ms", "Longest, ms"]);
    progress.set_length(EVENTS.len() as u64 * u64::from(options.rounds));
    for event in &EVENTS {
        let pauses: Vec<_> =
            (0..options.rounds).map(|_| pause(&mut shard, event)).inspect(|_| progress.inc(1)).collect();
        let longest = pauses.iter().copied().fold(0.0, f64::max);
        rows.push(vec![event.name.into(), table::whole(median(pauses, f64::clone)), table::whole(longest)]);
    }
    Ok(rows)
}

fn pause(shard: &mut Shard, event: &Event) -> f64 {
    let ports: Vec<_> = shard.nodes.iter().map(Server::port).collect();
    let victim = (shard.primary() + usize::from(!event.strikes_primary)) % ports.len();
    let (writes, is_over) = (AtomicU64::new(0), AtomicBool::new(false));
    let wait_for_writes = || {
        let enough = writes.load(Relaxed) + 100;
        wait_until("writes are acknowledged", || writes.load(Relaxed) >= enough);
    };
    let longest = std::thread::scope(|scope| {
        let writer = scope.spawn(|| write_until(&ports, &writes, &is_over));
        wait_for_writes();
        (event.strike)(&mut shard.nodes[victim]);
        wait_for_writes();
        is_over.store(true, Relaxed);
        writer.join().unwrap()
    });
    (event.mend)(&mut shard.nodes[victim]);
    shard.wait_until_whole();
    longest.as_secs_f64() * 1e3
}

fn write_until(ports: &[u16], writes: &AtomicU64, is_over: &AtomicBool) -> Duration {
    let (mut longest, mut last_write) = (Duration::ZERO, None::<Instant>);
    for port in ports.iter().cycle().take_while(|_| !is_over.load(Relaxed)) {
        std::thread::sleep(BETWEEN_WRITES);
        let Ok(mut client) = TcpStream::connect((Ipv4Addr::LOCALHOST, *port)).map(Client::over) else { continue };
        while !is_over.load(Relaxed) && client.try_call("INCR writes").is_ok_and(|reply| !reply.is_error()) {
            longest = longest.max(last_write.replace(Instant::now()).map_or(Duration::ZERO, |last| last.elapsed()));
            writes.fetch_add(1, Relaxed);
            std::thread::sleep(BETWEEN_WRITES);
        }
    }
    longest
}
