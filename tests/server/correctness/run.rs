//! One seed's writes, faults and checks.

use std::time::Duration;

use super::auditor::Auditor;
use super::chain::Chain;
use crate::support::{Client, assert_same_data};

const LIBRARY: &str = include_str!("chaos.lua");

/// Longer than the short lifetimes in the library.
const SHORT_LIVES_END: Duration = Duration::from_millis(25);

/// An acknowledged `SADD marks N`, where N is its place in the list, and the token taken after it.
struct Mark {
    token: String,
    fate: Fate,
}

#[derive(Clone, Copy, PartialEq)]
enum Fate {
    /// Not yet known to be on every server. Only a promotion may lose it.
    Unconfirmed,
    MaybeLost,
    Safe,
}

pub struct Run {
    rng: fastrand::Rng,
    auditors: Vec<Auditor>,
    chain: Chain,
    marks: Vec<Mark>,
}

impl Run {
    pub fn start(seed: u64, rewrites: &[(&str, &str)]) -> Self {
        println!("seed {seed}");
        let mut rng = fastrand::Rng::with_seed(seed);
        let chain = Chain::start(&mut rng, rewrites);
        chain.client(0).load(LIBRARY);
        chain.wait_in_step();
        let auditors = chain.0.iter().map(|node| Auditor::watch(node.server.port())).collect();
        Self { rng, auditors, chain, marks: Vec::new() }
    }

    pub fn play(mut self, rounds: usize) {
        for round in 1..=rounds {
            let mut primary = self.chain.client(0);
            for _ in 0..3 {
                self.write(&mut primary);
                self.mark(&mut primary);
            }
            // These are still on their way when the fault strikes.
            self.requests().into_iter().for_each(|request| primary.send(request));
            self.strike();
            drop(primary);
            if round % 6 == 0 || round == rounds {
                self.check_in_step();
            }
        }
        self.auditors.into_iter().for_each(Auditor::assert_saw_only_whole_transfers);
    }

    fn requests(&mut self) -> Vec<Vec<String>> {
        let mut requests = Vec::new();
        for _ in 0..self.rng.usize(1..25) {
            let seed = self.rng.u32(..1 << 30).to_string();
            let call = |name| vec!["FCALL", name, "0", &seed];
            let library = LIBRARY.replace("version = 0", &format!("version = {seed}"));
            let extra = format!("#!lua name=extra\nredis.register_function('extra', function() return {seed} end)");
            let commands = match self.rng.u32(..100) {
                0..40 => vec![call("churn")],
                40..80 => vec![call("transfer")],
                80..85 => vec![call("fail_and_keep")],
                85..90 => vec![call("fail_and_undo")],
                90..96 => vec![vec!["MULTI"], call("transfer"), vec!["SPOP", "set:1"], call("churn"), vec!["EXEC"]],
                96 => vec![vec!["SWAPDB", "1", "2"]],
                97 => vec![vec!["FUNCTION", "LOAD", "REPLACE", &library]],
                98 => vec![vec!["FUNCTION", "LOAD", "REPLACE", &extra]],
                _ => vec![vec!["FUNCTION", "DELETE", "extra"]],
            };
            requests.extend(commands.iter().map(|words| words.iter().map(|word| word.to_string()).collect()));
        }
        requests
    }

    fn write(&mut self, primary: &mut Client) {
        for reply in primary.pipeline(self.requests()) {
            let is_planned = ["planned", "Library not found"].iter().any(|cause| reply.text().contains(cause));
            assert!(is_planned || !reply.is_error(), "{reply:?}");
        }
    }

    /// Writes a mark, and looks for it and for an older one on some server.
    fn mark(&mut self, primary: &mut Client) {
        let replies = primary.pipeline([format!("SADD marks {}", self.marks.len()), "REPLTOKEN".into()]);
        replies[0].is(1);
        self.marks.push(Mark { token: replies[1].succeeds().text(), fate: Fate::Unconfirmed });
        let (place, numbers) = (self.rng.usize(..3), [self.marks.len() - 1, self.rng.usize(..self.marks.len())]);
        self.read_marks(place, &numbers, false);
    }

    /// Checks the promise of these marks' tokens on one server.
    fn read_marks(&self, place: usize, numbers: &[usize], is_in_step: bool) {
        let requests = numbers.iter().flat_map(|number| {
            let wait = format!("WAITTOKEN {} 2", self.marks[*number].token);
            // The second wait rules out a resync that drops a lost write between the first and the read.
            [wait.clone(), format!("SISMEMBER marks {number}"), wait]
        });
        let replies = self.chain.client(place).pipeline(requests);
        for (number, [before, is_there, after]) in numbers.iter().zip(replies.as_chunks().0) {
            let may_be_lost = self.marks[*number].fate == Fate::MaybeLost;
            if !before.is_error() {
                let is_kept = is_there.int() == 1 || may_be_lost && after.is_error();
                assert!(is_kept, "a server honoured a token without having mark {number}");
            } else if before.text().contains("DIVERGED") {
                assert!(may_be_lost, "mark {number} was lost without cause");
            } else {
                before.fails_with("TIMEOUT");
                assert!(may_be_lost || !is_in_step, "mark {number} has not arrived");
            }
        }
    }

    fn strike(&mut self) {
        let (place, coin) = (self.rng.usize(..3), self.rng.bool());
        match self.rng.u32(..10) {
            0..2 => {
                println!("  cut the link from server {place}");
                self.chain.0[place].proxy.cut();
            }
            2..6 => {
                let is_crash = coin || self.rng.bool();
                println!("  {} server {place}", if is_crash { "kill" } else { "restart" });
                self.chain.stop_node(place, is_crash);
                if place > 0 {
                    self.write(&mut self.chain.client(0));
                }
                self.chain.start_node(place);
            }
            6..8 => {
                println!("  promote server {}{}", place.max(1), if coin { " after killing the primary" } else { "" });
                for mark in self.marks.iter_mut().filter(|mark| mark.fate == Fate::Unconfirmed) {
                    mark.fate = Fate::MaybeLost;
                }
                self.chain.promote(place.max(1), coin);
            }
            8 => {
                println!("  fail over");
                self.chain.fail_over();
            }
            _ => {
                println!("  compact the log of server {place}");
                self.chain.client(place).call("BGREWRITEAOF");
            }
        }
    }

    fn check_in_step(&mut self) {
        println!("  compare");
        let mut primary = self.chain.client(0);
        // A writer that was left behind may still have requests in the server's buffers.
        primary.call("CLIENT KILL TYPE normal").succeeds();
        std::thread::sleep(SHORT_LIVES_END);
        self.chain.wait_in_step();
        for place in 0..3 {
            self.read_marks(place, &Vec::from_iter(0..self.marks.len()), true);
            self.chain.assert_applied_everything(place);
        }
        (1..3).for_each(|place| assert_same_data(&self.chain.0[0].server, &self.chain.0[place].server));
        for mark in self.marks.iter_mut().filter(|mark| mark.fate == Fate::Unconfirmed) {
            mark.fate = Fate::Safe;
        }
    }
}
