//! The primary's side on a pretend clock.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::time::Duration;

use moonwake_resp::write_request;

use super::*;
use crate::config::Address;

impl StreamEnd for RefCell<Vec<u8>> {
    fn end(&self) -> u64 {
        self.borrow().len() as u64
    }

    fn add(&self, message: &[u8]) -> u64 {
        self.borrow_mut().extend(message);
        self.end()
    }
}

struct Bench {
    primary: Primary,
    stream: RefCell<Vec<u8>>,
    config: Config,
    now: Instant,
}

fn profile(capability: &str) -> Profile {
    let mut introduction = Introduction::default();
    introduction.port = Some(7001);
    introduction.add_capability(capability.as_bytes());
    Profile {
        address: Address { host: "replica".into(), port: 7001 },
        reached_at: None,
        introduction,
        acknowledges: true,
    }
}

impl Bench {
    fn new(settings: &str) -> Self {
        let (config, now) = (Config::from_text(settings.as_bytes(), "test").unwrap(), Instant::now());
        Self { primary: Primary::new(now), stream: RefCell::default(), config, now }
    }

    fn attach(&mut self, capability: &str, phase: Phase) -> (LinkId, CancellationToken) {
        self.primary.attach(profile(capability), phase, self.now)
    }

    fn pass(&mut self, seconds: u32) {
        for _ in 0..(Duration::from_secs(seconds.into()).div_duration_f64(TICK).round() as u32) {
            self.now += TICK;
            self.primary.tick(&self.stream, &self.config, self.now);
        }
    }

    /// A second passes, and then the replica acknowledges.
    fn ack(&mut self, link: LinkId, offset: u64) -> &Replica {
        self.pass(1);
        let replica = self.primary.replica(link).unwrap();
        replica.hear(Feedback { applied: Some(offset), ..Feedback::default() }, self.stream.end(), self.now);
        replica
    }
}

#[test]
fn heartbeats_go_only_into_a_stream_of_our_own_that_somebody_follows() {
    let mut bench = Bench::new("repl-ping-replica-period 10");
    bench.pass(25);
    bench.attach("moonwake", Phase::Online);
    bench.pass(9);
    assert_eq!(bench.stream.end(), 0);
    bench.pass(12);
    assert_eq!(*bench.stream.borrow(), PING.repeat(2));
    assert_eq!(bench.primary.last_write(bench.stream.end()), 0);
    bench.primary.leads = false;
    bench.pass(20);
    assert_eq!(*bench.stream.borrow(), PING.repeat(2));
}

#[test]
fn nothing_is_put_ahead_of_a_promised_offset() {
    let mut bench = Bench::new("repl-ping-replica-period 1");
    bench.attach("moonwake", Phase::Online);
    bench.primary.promise(5);
    bench.pass(3);
    bench.stream.add(b"write");
    bench.pass(1);
    assert_eq!(*bench.stream.borrow(), [b"write", PING].concat());
}

#[test]
fn one_request_for_acks_serves_all_the_writes_before_it() {
    let mut bench = Bench::new("");
    bench.attach("moonwake", Phase::Online);
    let ends = [b"a", b"b"].map(|write| bench.stream.add(write));
    ends.into_iter().for_each(|end| bench.primary.ask_for_acks(&bench.stream, end));
    bench.primary.ask_for_acks(&bench.stream, bench.stream.add(b"c"));
    assert_eq!(*bench.stream.borrow(), [b"ab", GETACK, b"c", GETACK].concat());
}

#[test]
fn silence_ends_a_link_once_it_is_online() {
    let mut bench = Bench::new("repl-timeout 5");
    let (link, dropped) = bench.attach("moonwake", Phase::ReceivingSnapshot);
    bench.pass(60);
    bench.primary.enter(link, Phase::Online, bench.now);
    bench.pass(5);
    assert!(!dropped.is_cancelled());
    bench.pass(1);
    assert!(dropped.is_cancelled() && bench.primary.replicas().is_empty());
}

#[test]
fn a_replica_that_answers_but_applies_nothing_is_not_healthy() {
    let mut bench = Bench::new("min-replicas-to-write 1\nmin-replicas-max-lag 2\nrepl-ping-replica-period 3600");
    assert!(bench.primary.has_too_few(&bench.config, bench.now));
    let (link, _) = bench.attach("moonwake", Phase::Online);
    assert!((0..9).all(|_| !bench.ack(link, 0).is_stalled()), "it has everything");
    bench.stream.add(&[0; 100]);
    assert!((0..9).all(|offset| !bench.ack(link, offset).is_stalled()), "it is getting there");
    assert_eq!([(); 3].map(|()| bench.ack(link, 8).is_stalled()), [false, true, true]);
    assert_eq!(bench.primary.replicas()[0].lag_seconds(bench.now), 3);
    assert!(bench.primary.has_too_few(&bench.config, bench.now));
    assert!(!bench.ack(link, 100).is_stalled());
    assert!(!bench.primary.has_too_few(&bench.config, bench.now));
}

#[test]
fn signs_of_life_keep_a_link_but_are_no_progress() {
    let mut bench = Bench::new("repl-timeout 2");
    let (link, _) = bench.attach("moonwake", Phase::Online);
    for _ in 0..5 {
        bench.pass(1);
        bench.primary.replica(link).unwrap().hear(Feedback::default(), 0, bench.now);
    }
    let replica = &bench.primary.replicas()[0];
    assert_eq!((replica.is_stalled(), replica.lag_seconds(bench.now)), (true, 5));
}

#[test]
fn replicas_gather_until_the_delay_is_over_or_there_are_enough() {
    let mut bench = Bench::new("repl-diskless-sync-delay 5\nrepl-diskless-sync-max-replicas 2");
    let is_due = |bench: &mut Bench| bench.primary.end_gathering(&bench.config, bench.now);
    let (first, _) = bench.attach("moonwake", Phase::Gathering);
    bench.pass(4);
    assert!(!is_due(&mut bench));
    bench.pass(1);
    assert_eq!([is_due(&mut bench), is_due(&mut bench)], [true, false]);
    bench.primary.enter(first, Phase::Online, bench.now);
    let due = [(); 2].map(|()| (bench.attach("moonwake", Phase::Gathering), is_due(&mut bench)).1);
    assert_eq!(due, [false, true]);
}

#[test]
fn the_backlog_is_needed_until_its_time_after_the_last_replica() {
    let mut bench = Bench::new("repl-backlog-ttl 10");
    let (link, _) = bench.attach("moonwake", Phase::Online);
    bench.pass(30);
    bench.primary.detach(link);
    bench.pass(10);
    assert!(bench.primary.needs_backlog(&bench.config, bench.now));
    bench.pass(1);
    assert!(!bench.primary.needs_backlog(&bench.config, bench.now));
}

#[test]
fn a_library_of_our_own_kind_drops_only_stock_replicas_and_bars_their_way_back() {
    let (mut bench, history) = (Bench::new(""), History::new(ReplicationId::random()));
    let links = ["moonwake", "rdb-channel-repl"].map(|capability| bench.attach(capability, Phase::Online).1);
    assert_eq!(bench.primary.stock_replicas(), StockServers::REDIS_8);
    let obstacle = StockObstacle { servers: StockServers::all(), reason: "it is atomic".into() };
    bench.primary.note_obstacles(&mut vec![obstacle], 100);
    assert_eq!(links.map(|dropped| dropped.is_cancelled()), [false, true]);
    let may_resume = |capability, from| bench.primary.may_resume(&profile(capability), &history, (history.id(), from));
    assert_eq!([may_resume("moonwake", 99), may_resume("eof", 99), may_resume("eof", 100)], [true, false, true]);
}

#[test]
fn members_are_announced_when_they_change() {
    let mut bench = Bench::new("cluster-enabled yes\nport 7000\ntls-port 7443");
    bench.attach("moonwake", Phase::Online);
    (0..2).for_each(|_| bench.primary.announce_members(&bench.stream, &bench.config, "me"));
    let members = ShardMember::announced_by(&bench.stream.borrow()).unwrap();
    assert_eq!(*bench.stream.borrow(), ShardMember::announce(&members));
    let ports: Vec<_> = members.iter().map(|member| (member.ports.port, member.ports.tls_port)).collect();
    assert_eq!(ports, [(7000, Some(7443)), (7001, None)]);
}

#[test]
fn a_screen_passes_whole_transactions_that_its_server_can_run() {
    let passes = |server, line: &str| {
        let mut stream = Vec::new();
        for line in ["MULTI", "SET a 1", line, "EXEC"] {
            write_request(&mut stream, &line.split(' ').map(str::as_bytes).collect::<Vec<_>>());
        }
        let (mut screen, mut passed) = (Screen::new(server, 0), Vec::new());
        let outcome = stream.chunks(7).try_for_each(|piece| {
            let mut pieces = VecDeque::from([piece.to_vec().into()]);
            screen.pass(&mut pieces).map(|()| passed.extend(pieces.into_iter().flatten()))
        });
        assert_eq!(passed, if outcome.is_ok() { &stream[..] } else { &[] });
        outcome.is_ok()
    };
    let servers = [StockServers::REDIS_7, StockServers::REDIS_8, StockServers::VALKEY_8, StockServers::VALKEY_9_1];
    for (line, expected) in [
        ("SET IFEQ IFNE", [true; 4]),
        ("XADD s MAXLEN = 5 1-1 ACKED DELREF", [true; 4]),
        ("XADD s MAXLEN = 5 acked 1-1 f v", [false; 4]),
        ("XTRIM s MAXLEN 0 KEEPREF", [false; 4]),
        ("BITOP DIFF d a b", [false; 4]),
        ("HPEXPIREAT h 1 FIELDS 1 f", [true, true, false, true]),
        ("HSETEX h KEEPTTL FIELDS 1 f v", [false, true, false, true]),
        ("HSETEX h FIELDS 1 f v KEEPTTL", [false; 4]),
    ] {
        assert_eq!(servers.map(|server| passes(server, line)), expected, "{line}");
    }
}
