//! The follower against scripted primaries, on a pretend clock.

use std::time::{Duration, Instant};

use moonwake_replica::{Credentials, Event, Follower, Options, Position};
use moonwake_resp::{Limits, Parser, write_request};

const OLD: &str = "aaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaa";
const NEW: &str = "bbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbb";
const MARK: &str = "0123456789012345678901234567890123456789";
const GREETING: &str = "+PONG\r\n+OK\r\n-ERR Unrecognized REPLCONF option: version\r\n";

fn requests(lines: &[&str]) -> String {
    let mut out = Vec::new();
    for line in lines {
        write_request(&mut out, &line.split(' ').map(str::as_bytes).collect::<Vec<_>>());
    }
    String::from_utf8(out).unwrap()
}

fn text(bytes: &[u8]) -> String {
    String::from_utf8_lossy(bytes).into_owned()
}

fn resuming() -> Options {
    Options { resume: Some(Position { id: OLD.into(), offset: 100 }), ..Options::default() }
}

/// A follower, and what it has reported in a form that does not depend on how the input was split.
struct Session {
    follower: Follower,
    start: Instant,
    events: Vec<String>,
    snapshot: Vec<u8>,
    stream: String,
}

impl Session {
    fn new(options: Options) -> Self {
        let start = Instant::now();
        Self { follower: Follower::new(options, start), start, events: vec![], snapshot: vec![], stream: String::new() }
    }

    fn streaming() -> Self {
        let mut session = Self::new(resuming());
        session.feed(format!("{GREETING}+CONTINUE\r\n"));
        assert_eq!(session.sent().last().unwrap(), "REPLCONF ACK 100");
        session.events.clear();
        session
    }

    fn at(&self, seconds: u64) -> Instant {
        self.start + Duration::from_secs(seconds)
    }

    fn feed(&mut self, bytes: impl AsRef<[u8]>) {
        if self.events.last().is_some_and(|event| event.starts_with("error")) {
            return;
        }
        self.follower.receive(bytes.as_ref(), self.start);
        loop {
            match self.follower.poll() {
                Ok(Some(event)) => self.note(event),
                Ok(None) => return,
                Err(error) => return self.events.push(format!("error: {error}")),
            }
        }
    }

    fn note(&mut self, event: Event) {
        match event {
            Event::Preface(items) => self.events.push(format!("preface {}", text(&items.join(&b' ')))),
            Event::Continue(Position { id, offset }) => self.events.push(format!("continue {id} {offset}")),
            Event::FullResync(Position { id, offset }) => self.events.push(format!("full {id} {offset}")),
            Event::SnapshotStart { len } => self.events.push(format!("length {len:?}")),
            Event::SnapshotChunk(chunk) => self.snapshot.extend(chunk),
            Event::SnapshotEnd => self.events.push(format!("snapshot {}", text(&self.snapshot))),
            Event::Batch(batch) => {
                assert_eq!(batch.transactions().map(|each| each.raw()).collect::<Vec<_>>().concat(), batch.raw());
                assert_eq!(
                    batch.transactions().map(|each| each.commands().len()).sum::<usize>(),
                    batch.commands().len()
                );
                self.stream += &text(batch.raw());
                for transaction in batch.transactions() {
                    let commands: Vec<_> = transaction
                        .commands()
                        .map(|command| text(&command.args().collect::<Vec<_>>().join(&b' ')))
                        .collect();
                    self.events.push(format!("{} [{}]", transaction.end_offset(), commands.join("; ")));
                }
            }
        }
    }

    fn sent(&mut self) -> Vec<String> {
        let mut output = self.follower.output().to_vec();
        self.follower.sent(output.len());
        let (mut lines, mut start, mut args) = (Vec::new(), 0, Vec::new());
        while let Some(end) = Parser::default().parse(&mut output, start, Limits::NONE, &mut args).unwrap() {
            lines.push(args.drain(..).map(|arg| text(&output[arg])).collect::<Vec<_>>().join(" "));
            start = end;
        }
        lines
    }
}

/// Feeds `opening` and a sample stream byte by byte, and in three pieces cut at every place.
fn check_every_split(options: Options, opening: &str, opening_events: &[&str]) {
    let stream =
        requests(&["SELECT 0", "PING", "multi", "SET k \r\n*1", "DEL j", "exec", "REPLCONF GETACK *", "DEL k"]);
    let input = [GREETING, opening, &stream, &requests(&["MULTI", "DEL never"])].concat().into_bytes();
    let expected =
        [opening_events, &["123 [SELECT 0]", "137 []", "216 [SET k \r\n*1; DEL j]", "253 []", "273 [DEL k]"]];
    let check = |pieces: &mut dyn Iterator<Item = &[u8]>| {
        let mut session = Session::new(options.clone());
        pieces.for_each(|piece| session.feed(piece));
        assert_eq!(session.events, expected.concat());
        assert_eq!(session.stream, stream);
    };
    check(&mut input.chunks(1));
    for first in 0..=input.len() {
        for second in (first..=input.len()).step_by(7) {
            check(&mut [&input[..first], &input[first..second], &input[second..]].into_iter());
        }
    }
}

#[test]
fn a_sized_snapshot_and_its_stream_survive_every_split() {
    let opening = format!("\n\n+FULLRESYNC {NEW} 100\r\n\n$8\r\n\nRDB\r\n*1");
    let events = [&format!("full {NEW} 100"), "length Some(8)", "snapshot \nRDB\r\n*1"];
    check_every_split(Options::default(), &opening, &events);
}

#[test]
fn a_marked_snapshot_and_its_stream_survive_every_split() {
    let almost_the_mark = &MARK[..39];
    let opening = format!("+FULLRESYNC {NEW} 100\r\n$EOF:{MARK}\r\n{almost_the_mark}x{MARK}");
    let events = [&format!("full {NEW} 100"), "length None", &format!("snapshot {almost_the_mark}x")];
    check_every_split(resuming(), &opening, &events);
}

#[test]
fn a_partial_resync_with_a_preface_survives_every_split() {
    let opening = format!("\n{}\n+CONTINUE {NEW}\r\n", requests(&["one two"]));
    check_every_split(resuming(), &opening, &["preface one two", &format!("continue {NEW} 100")]);
}

#[test]
fn the_handshake_goes_in_three_rounds() {
    let mut session = Session::new(Options {
        credentials: Some(Credentials { user: Some("ann".into()), password: "secret".into() }),
        announced_port: Some(7000),
        announced_host: Some("replica.test".into()),
        capabilities: vec!["extra".into()],
        failover: true,
        ..resuming()
    });
    assert_eq!(session.sent(), ["PING"]);
    session.feed("-NOAUTH Authentication required.\r\n");
    let introduction = [
        "AUTH ann secret",
        "REPLCONF listening-port 7000",
        "REPLCONF ip-address replica.test",
        "REPLCONF capa eof capa psync2 capa extra",
        "REPLCONF version 9.0.0",
    ];
    assert_eq!(session.sent(), introduction);
    session.feed("+OK\r\n".repeat(4));
    assert!(session.sent().is_empty());
    session.feed("+OK\r\n");
    assert_eq!(session.sent(), [format!("PSYNC {OLD} 101 FAILOVER")]);
}

#[test]
fn a_refusal_or_nonsense_names_its_cause() {
    let credentials = Some(Credentials { user: None, password: "wrong".into() });
    let full = format!("{GREETING}+FULLRESYNC {NEW} 0\r\n");
    for (options, input, error) in [
        (resuming(), "-LOADING wait\r\n".into(), "the primary refused PING: LOADING wait"),
        (
            Options { credentials, ..resuming() },
            "+PONG\r\n-WRONGPASS\r\n".into(),
            "the primary refused AUTH: WRONGPASS",
        ),
        (resuming(), format!("{GREETING}-NOMASTERLINK\r\n"), "the primary refused PSYNC: NOMASTERLINK"),
        (resuming(), "HTTP/1.1 \x1b400\r\n".into(), "expected a status line from the primary, got \"HTTP/1.1  400\""),
        (resuming(), "+".repeat(70_000), "expected a line end"),
        (Options::default(), format!("{GREETING}+CONTINUE\r\n"), "expected a resync"),
        (resuming(), format!("{GREETING}+FULLRESYNC short 0\r\n"), "expected a resync"),
        (resuming(), format!("{GREETING}+FULLRESYNC {NEW} -1\r\n"), "expected a resync"),
        (resuming(), format!("{full}$-1\r\n"), "expected a snapshot"),
        (resuming(), format!("{full}$EOF:short\r\n"), "expected a snapshot"),
        (resuming(), format!("{full}-ERR no room\r\n"), "the primary refused the snapshot: ERR no room"),
    ] {
        let mut session = Session::new(options);
        session.feed(&input);
        let last = session.events.last().unwrap();
        assert!(last.starts_with(&format!("error: {error}")), "{last}");
    }
}

#[test]
fn transactions_before_a_fault_are_delivered() {
    for fault in ["+OK\r\n".into(), "*1\r\n:1\r\n".into(), requests(&["EXEC"]), requests(&["MULTI", "DEL a", "MULTI"])]
    {
        let mut session = Session::streaming();
        session.feed(requests(&["DEL k"]) + &fault);
        assert!(matches!(&session.events[..], [good, bad] if good == "120 [DEL k]" && bad.starts_with("error")));
    }
}

#[test]
fn only_what_was_dealt_with_is_acknowledged() {
    let mut session = Session::streaming();
    session.follower.receive(requests(&["DEL k", "REPLCONF GETACK *"]).as_bytes(), session.start);
    assert!(matches!(session.follower.poll(), Ok(Some(Event::Batch(_)))));
    assert!(session.sent().is_empty());
    session.follower.tick_while_busy(session.at(1));
    assert_eq!(session.sent(), ["REPLCONF ACK 100"]);
    session.follower.set_durable(Some(120));
    session.feed("");
    assert_eq!(session.sent(), ["REPLCONF ACK 157 FACK 120"]);
    session.feed(requests(&["DEL k"]));
    assert!(session.sent().is_empty());
}

#[test]
fn a_loading_replica_sends_line_feeds_and_then_an_ack() {
    let mut session = Session::new(Options::default());
    session.feed(format!("{GREETING}+FULLRESYNC {NEW} 7\r\n$1\r\n"));
    session.sent();
    session.follower.receive(b"x", session.start);
    assert!(matches!(session.follower.poll(), Ok(Some(Event::SnapshotChunk(_)))));
    assert!(matches!(session.follower.poll(), Ok(Some(Event::SnapshotEnd))));
    session.follower.tick_while_busy(session.at(500));
    assert_eq!(session.sent(), [""]);
    assert!(matches!(session.follower.poll(), Ok(None)));
    assert_eq!(session.sent(), ["REPLCONF ACK 7"]);
    session.follower.tick(session.at(501)).expect("time spent loading is not the primary's silence");
}

#[test]
fn silence_ends_the_link_and_any_byte_defers_that() {
    let mut session = Session::streaming();
    session.follower.receive(b"*", session.at(30));
    session.follower.tick(session.at(90)).unwrap();
    assert_eq!(session.sent(), ["REPLCONF ACK 100"]);
    assert_eq!(session.follower.deadline(), session.at(91));
    assert!(matches!(session.follower.tick(session.at(91)), Err(moonwake_replica::Error::Timeout)));
}
