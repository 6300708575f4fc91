//! Random calls of every command give the same replies, keyspace events and data here as on Redis.
//!
//! `DIFFERENTIAL_SEEDS=1000..2000` runs other seeds than the usual ones.

use std::collections::BTreeMap;
use std::ops::Range;
use std::time::Instant;

use moonwake::commands::{Flags, families};

use crate::support::{
    Answer, Call, Client, Generator, Pair, Program, Reply, Request, Server, Value, dataset, wait_caught_up,
};

const CALLS_PER_SEED: usize = 150;
/// Unix times in milliseconds, from 2020 to well past any deadline that the generator sets.
const TIMESTAMPS: Range<u64> = 1_600_000_000_000..5_000_000_000_000;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Way {
    Direct,
    Multi,
    Lua,
}

/// One of the two servers.
struct Side {
    client: Client,
    events: Client,
    reader: Client,
    is_resp3: bool,
}

impl Side {
    fn new(server: &Server, is_resp3: bool) -> Self {
        let mut events = server.client();
        events.call("PSUBSCRIBE *").succeeds();
        let client = if is_resp3 { server.client3() } else { server.client() };
        Self { client, events, reader: server.client(), is_resp3 }
    }

    /// The reply, and the events that the call raised.
    fn run(&mut self, call: &Call, way: Way) -> (Reply, Vec<String>) {
        let script = format!("redis.setresp({}) return redis.pcall(unpack(ARGV))", 2 + u8::from(self.is_resp3));
        let mut requests = match way {
            Way::Direct => vec![call.args.clone()],
            Way::Multi => vec!["MULTI".into_args(), call.args.clone(), "EXEC".into_args()],
            Way::Lua => vec![[["EVAL", &script, "0"].into_args(), call.args.clone()].concat()],
        };
        requests.push("PUBLISH end end".into_args());
        let mut replies = self.client.pipeline(requests);
        replies.pop();
        // If the call could not be queued, that is the error to compare.
        let mut reply =
            replies.swap_remove(replies.iter().position(|reply| reply.is_error()).unwrap_or(replies.len() - 1));
        if let (Way::Multi, Value::Array(items)) = (way, &mut reply.value) {
            reply.value = items.remove(0);
        }
        let events = std::iter::repeat_with(|| self.events.read().texts()[2..].join(" "));
        (reply, events.take_while(|event| event != "end end").collect())
    }
}

fn is_blocking(call: &Call) -> bool {
    let mut specs = families().flat_map(|family| family.commands).map(|command| command.spec);
    specs.any(|spec| spec.name == call.name && spec.flags.contains(Flags::BLOCKING))
}

fn sorted<T: Ord>(mut items: Vec<T>) -> Vec<T> {
    items.sort();
    items
}

/// Keeps a reply's types and lengths.
fn shape(value: &Value) -> Value {
    match value {
        Value::Bulk(_) => Value::Bulk(Vec::new()),
        Value::Int(_) => Value::Int(0),
        Value::Double(_) => Value::Double(String::new()),
        Value::Array(items) => Value::Array(items.iter().map(shape).collect()),
        Value::Set(items) => Value::Set(items.iter().map(shape).collect()),
        other => other.clone(),
    }
}

/// Leaves out of a stream's description the idle times and the layout.
fn without_incidentals(value: &Value) -> Value {
    let is_incidental = |name: &Value| {
        let starts = ["idle", "inactive", "radix-tree-"];
        starts.iter().any(|start| name.text().starts_with(start))
    };
    match value {
        // A row of XPENDING.
        Value::Array(row) if matches!(row[..], [Value::Bulk(_), Value::Bulk(_), Value::Int(_), Value::Int(_)]) => {
            Value::Array([&row[..2], &row[3..]].concat())
        }
        Value::Array(items) if !items.first().is_some_and(|first| matches!(&*first.text(), "name" | "length")) => {
            Value::Array(items.iter().map(without_incidentals).collect())
        }
        Value::Array(_) | Value::Map(_) => {
            let kept = value.pairs().into_iter().filter(|(name, _)| !is_incidental(name));
            Value::Map(sorted(kept.map(|(name, value)| (name, without_incidentals(&value))).collect()))
        }
        other => other.clone(),
    }
}

/// Which numbers come from a server's clock, and how far apart two servers' may be.
struct Slack {
    times: Range<u64>,
    most: u64,
}

impl Slack {
    /// Two readings for one call are no further apart than the time since the first call.
    fn for_timestamps(start: Instant) -> Self {
        Self { times: TIMESTAMPS, most: start.elapsed().as_millis() as u64 + 2 }
    }

    fn for_reply(call: &Call, start: Instant) -> Self {
        let Self { times, most } = Self::for_timestamps(start);
        match &*call.name {
            "pttl" | "hpttl" | "pexpiretime" | "hpexpiretime" => Self { times: 1..u64::MAX, most },
            "ttl" | "httl" | "expiretime" | "hexpiretime" => Self { times: 1..u64::MAX, most: most.div_ceil(1000) },
            _ => Self { times, most },
        }
    }
}

fn agree_but_for_the_clock(ours: &str, theirs: &str, slack: &Slack) -> bool {
    let is_numeric = |byte: &u8| byte.is_ascii_digit() || *byte == b'-';
    let pieces = |text| <[u8]>::chunk_by(text, |a, b| is_numeric(a) == is_numeric(b));
    let time = |piece| str::from_utf8(piece).ok()?.parse::<u64>().ok().filter(|time| slack.times.contains(time));
    let (ours, theirs) = (pieces(ours.as_bytes()), pieces(theirs.as_bytes()));
    ours.clone().count() == theirs.clone().count()
        && ours
            .zip(theirs)
            .all(|(a, b)| a == b || time(a).zip(time(b)).is_some_and(|(a, b)| a.abs_diff(b) <= slack.most))
}

fn replies_agree(call: &Call, ours: &Reply, theirs: &Reply, start: Instant) -> bool {
    if ours.raw == theirs.raw || ours.is_error() || theirs.is_error() {
        return ours.value == theirs.value;
    }
    let same_type = std::mem::discriminant(&ours.value) == std::mem::discriminant(&theirs.value);
    let both = |view: fn(&Value) -> Value| same_type && view(ours) == view(theirs);
    match call.answer {
        // A map that has been a Lua table is in no order.
        Answer::Exact if matches!(ours.value, Value::Map(_)) => both(|value| Value::Map(sorted(value.pairs()))),
        Answer::Exact | Answer::Unrepeatable => false,
        Answer::Unordered => both(|value| Value::Array(sorted(value.items().to_vec()))),
        Answer::Pairs => both(|value| Value::Map(sorted(value.pairs()))),
        Answer::Scan => {
            let start = &call.args[1 + usize::from(call.name != "scan")];
            let is_partial = start != b"0" || [ours, theirs].iter().any(|reply| reply.items()[0].text() != "0");
            is_partial || both(|value| Value::Array(sorted(value.items()[1].items().to_vec())))
        }
        Answer::Timed => {
            let [ours, theirs] = [ours, theirs].map(|reply| without_incidentals(reply).typed());
            same_type && agree_but_for_the_clock(&ours, &theirs, &Slack::for_reply(call, start))
        }
        Answer::Shape | Answer::Popped => both(shape),
    }
}

/// Two texts, from a little before they part.
fn side_by_side(ours: &str, theirs: &str) -> String {
    let start = ours.chars().zip(theirs.chars()).take_while(|(a, b)| a == b).count().saturating_sub(80);
    let [ours, theirs] = [ours, theirs].map(|text| String::from_iter(text.chars().skip(start).take(300)));
    format!("    ours: {ours}\n  theirs: {theirs}")
}

/// The first key or library that differs.
fn difference(ours: &mut Client, theirs: &mut Client, start: Instant) -> Option<String> {
    let (ours, theirs) = (dataset(ours), dataset(theirs));
    ours.keys().chain(theirs.keys()).find_map(|name| {
        let [ours, theirs] = [&ours, &theirs].map(|side| side.get(name).map_or("(missing)", String::as_str));
        let agree = agree_but_for_the_clock(ours, theirs, &Slack::for_timestamps(start));
        (!agree).then(|| format!("{name}\n{}", side_by_side(ours, theirs)))
    })
}

/// Runs one seed up to its first disagreement, and returns that with the command at fault.
fn run_seed(seed: u64, servers: [&Server; 2], checks_data_after_each_call: bool) -> Result<(), (String, String)> {
    let (mut generator, start) = (Generator::new(seed), Instant::now());
    let fillers = generator.fill();
    servers.iter().for_each(|server| server.client().call("FLUSHALL").is("OK"));
    servers.iter().for_each(|server| drop(server.client().pipeline(fillers.clone())));
    let mut sides = servers.map(|server| Side::new(server, seed % 2 == 1));
    for step in 1..=CALLS_PER_SEED {
        let mut call = generator.call();
        let mut way = [Way::Direct, Way::Direct, Way::Multi, Way::Lua][generator.random.usize(..4)];
        if generator.random.u8(..4) == 0 {
            generator.spoil(&mut call);
            // A spoilt timeout might wait for ever.
            if way == Way::Direct && is_blocking(&call) {
                way = Way::Multi;
            }
        }
        if call.answer == Answer::Unrepeatable {
            continue;
        }
        let fault =
            |what: String| Err((call.name.clone(), format!("seed {seed}, call {step}, {way:?}: {call}\n{what}")));
        let [(ours, our_events), (theirs, their_events)] = sides.each_mut().map(|side| side.run(&call, way));
        if !replies_agree(&call, &ours, &theirs, start) {
            let [ours, theirs] =
                [ours, theirs].map(|reply| reply.raw.escape_ascii().to_string().replace("\\r\\n", " "));
            return fault(side_by_side(&ours, &theirs));
        }
        // For MSETEX alone, Redis announces a key's `expire` before its `set`.
        let [our_events, their_events] =
            [our_events, their_events].map(|events| if call.name == "msetex" { sorted(events) } else { events });
        if our_events != their_events {
            return fault(format!("    our events: {our_events:?}\n  their events: {their_events:?}"));
        }
        if call.answer == Answer::Popped && !ours.is_error() {
            remove_both_picks(&mut sides, &call, [&ours, &theirs]);
        }
        if checks_data_after_each_call
            && let [ours, theirs] = &mut sides
            && let Some(difference) = difference(&mut ours.reader, &mut theirs.reader, start)
        {
            return fault(difference);
        }
    }
    let [ours, theirs] = &mut sides;
    match difference(&mut ours.reader, &mut theirs.reader, start) {
        // Again, slowly, to find the call at fault.
        Some(difference) => Err(run_seed(seed, servers, true).err().unwrap_or(("data".into(), difference))),
        None => Ok(()),
    }
}

fn remove_both_picks(sides: &mut [Side; 2], call: &Call, picks: [&Value; 2]) {
    let mut removal = Call::clone(call);
    removal.args = vec![b"SREM".to_vec(), call.args[1].clone(), b"no such member".to_vec()];
    for picks in picks {
        match picks {
            Value::Nil => {}
            Value::Bulk(member) => removal.args.push(member.clone()),
            several => removal.args.extend(several.items().iter().map(|member| member.bytes().to_vec())),
        }
    }
    sides.iter_mut().for_each(|side| drop(side.run(&removal, Way::Direct)));
}

fn seeds() -> Range<u64> {
    let Ok(range) = std::env::var("DIFFERENTIAL_SEEDS") else { return 0..120 };
    let (first, end) = range.split_once("..").expect("DIFFERENTIAL_SEEDS is a range such as 0..100");
    first.parse().unwrap()..end.parse().unwrap()
}

#[test]
fn random_calls_agree_with_redis() {
    const SETTINGS: &str = "--notify-keyspace-events EAn --databases 2 --save \"\"";
    let ours = Server::with(SETTINGS);
    // Redis looks at timeouts only this often.
    let redis = Program::Redis.builder().args(SETTINGS).args("--hz 500").start();
    let mut faults = BTreeMap::<_, Vec<_>>::new();
    for seed in seeds() {
        if let Err((command, fault)) = run_seed(seed, [&ours, &redis], false) {
            faults.entry(command).or_default().push(fault);
        }
    }
    let report: Vec<_> = faults.values().flat_map(|faults| faults.iter().take(3).cloned()).collect();
    assert!(report.is_empty(), "{} seeds disagree:\n{}", faults.values().flatten().count(), report.join("\n"));
}

#[test]
fn random_calls_leave_replicas_equal() {
    let [ours, redis] = [Server::builder, || Program::Redis.builder()].map(|make| move || make().args("--databases 2"));
    for (primary, is_ours) in [(ours(), true), (redis(), false)] {
        let pair = Pair::of(primary, ours());
        let redis_replica = redis().replica_of(&pair.primary).start();
        let ((mut primary, mut replica), mut redis_replica) = (pair.clients(), redis_replica.client());
        wait_caught_up(&mut primary, &mut redis_replica);
        for seed in seeds().step_by(4) {
            let (mut generator, start) = (Generator::new(seed), Instant::now());
            let mut requests = [vec!["FLUSHALL".into_args()], generator.fill()].concat();
            for _ in 0..CALLS_PER_SEED {
                let call = generator.call();
                // Redis does not pass on a consumer that was made by claiming nothing.
                if call.name.ends_with("claim") {
                    requests.push([&"XGROUP CREATECONSUMER".into_args(), &call.args[1..4]].concat());
                }
                requests.extend(match generator.random.bool() || is_blocking(&call) {
                    true => vec!["MULTI".into_args(), call.args, "EXEC".into_args()],
                    false => vec![call.args],
                });
            }
            primary.pipeline(requests);
            wait_caught_up(&mut primary, &mut replica);
            wait_caught_up(&mut primary, &mut redis_replica);
            assert_eq!(difference(&mut replica, &mut redis_replica, start), None, "seed {seed}, between the replicas");
            // A Redis primary does not tell its replicas of every consumer that it creates.
            if is_ours {
                assert_eq!(difference(&mut replica, &mut primary, start), None, "seed {seed}, from the primary");
            }
        }
        assert_eq!(primary.info_int("sync_full"), 2, "a replica had to start over");
    }
}
