//! Measures the server's CPU for work that takes more than a request and its reply. See `benches/README.md`.

#[path = "../common/mod.rs"]
mod common;

use std::time::{Duration, Instant};

use clap::Parser;
use common::contender::{Field, settled_cpu_time};
use common::os;
use common::report::{self, Row, Sample};
use common::support::{Server, fill_with_every_type};

/// Sets an exchange up, and gives what runs it once.
type Exchange = fn(&Server) -> Box<dyn FnMut() + '_>;

const EXCHANGES: [(&str, Exchange); 10] = [
    ("connect-ask-close", |server| Box::new(|| _ = server.client().call("GET key").succeeds())),
    ("publish-to-100", |server| publish(server, 1)),
    ("publish-16-to-100", |server| publish(server, 16)),
    ("hand-jobs-to-20-workers", hand_jobs_over),
    ("info", |server| ask_for_info(server, "INFO", 50)),
    ("info-900-clients", |server| ask_for_info(server, "INFO", 900)),
    ("info-everything", |server| ask_for_info(server, "INFO everything", 50)),
    ("info-memory", |server| ask_for_info(server, "INFO memory", 50)),
    ("info-stats", |server| ask_for_info(server, "INFO stats", 50)),
    ("info-replication", |server| ask_for_info(server, "INFO replication", 50)),
];

/// Compares moonwake with Redis and Valkey, each pinned to one core.
#[derive(Parser)]
#[command(bin_name = "cargo bench --bench exchanges --")]
struct Options {
    /// Run only the rows whose name contains one of these
    filters: Vec<String>,
    #[arg(long, default_value_t = 1.0)]
    seconds: f64,
    #[command(flatten)]
    field: Field,
}

fn main() {
    if !common::is_wanted() {
        return;
    }
    let (Options { filters, seconds, field }, cores) = (Options::parse(), os::pin_to_last_core());
    println!("{}.\n", field.conditions(cores.len()));
    let measure = |(name, exchange): (&str, Exchange)| {
        let samples = field.servers.iter().map(|&contender| {
            let server = field.builder(contender, &cores[..1]).start();
            let (mut once, mut count) = (exchange(&server), 0.0);
            let (before, end) = (settled_cpu_time(&server), Instant::now() + Duration::from_secs_f64(seconds));
            while Instant::now() < end {
                once();
                count += 1.0;
            }
            let cost = (settled_cpu_time(&server) - before).as_nanos() as f64 / count;
            (contender, Sample { cost, per_second: Some(count / seconds), latency: None })
        });
        Row { name: name.into(), samples: samples.collect() }
    };
    let rows = EXCHANGES.into_iter().filter(|(name, _)| common::is_selected(name, &filters)).map(measure);
    print!("{}", report::group(&Vec::from_iter(rows), &field.servers));
}

fn publish(server: &Server, messages: usize) -> Box<dyn FnMut() + '_> {
    let (mut sender, mut subscribers) = (server.client(), Vec::from_iter((0..100).map(|_| server.client())));
    subscribers.iter_mut().for_each(|subscriber| _ = subscriber.call("SUBSCRIBE prices").succeeds());
    let request = format!("PUBLISH prices {}", "x".repeat(100));
    Box::new(move || {
        sender.pipeline(std::iter::repeat_n(request.clone(), messages));
        subscribers.iter_mut().for_each(|subscriber| (0..messages).for_each(|_| drop(subscriber.read())));
    })
}

fn hand_jobs_over(server: &Server) -> Box<dyn FnMut() + '_> {
    let (mut producer, mut workers) = (server.client(), Vec::from_iter((0..20).map(|_| server.client())));
    Box::new(move || {
        workers.iter_mut().for_each(|worker| worker.send("BRPOP jobs 5"));
        workers.iter().for_each(|_| drop(producer.call("LPUSH jobs send-the-welcome-mail")));
        workers.iter_mut().for_each(|worker| _ = worker.read().succeeds());
    })
}

/// From a server that has other clients, data, and figures for a dozen commands.
fn ask_for_info<'s>(server: &'s Server, request: &'static str, clients: usize) -> Box<dyn FnMut() + 's> {
    let mut clients = Vec::from_iter((0..clients).map(|_| server.client()));
    clients.iter_mut().for_each(|client| _ = client.call("PING").succeeds());
    fill_with_every_type(&mut clients[0]);
    clients[0].call("FCALL hello 0").is("hi");
    Box::new(move || _ = clients[0].call(request).succeeds())
}
