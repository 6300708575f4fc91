//! Commands and scripts generated from a grammar get the same replies here as on Redis.
//!
//! A grammar's line is a rule's name, then its choices with ` | ` between them. `$name` in a choice is expanded in turn.

use std::collections::HashMap;

use crate::support::{Client, Program, Reply, Server};

const PROBES: usize = 20_000;

struct Grammar(HashMap<&'static str, Vec<&'static str>>);

impl Grammar {
    fn new(text: &'static str) -> Self {
        let mut rules = HashMap::<_, Vec<_>>::new();
        for line in text.lines().filter(|line| !line.is_empty() && !line.starts_with('#')) {
            let (name, choices) = line.split_once(' ').unwrap();
            rules.entry(name).or_default().extend(choices.split(" | "));
        }
        Self(rules)
    }

    fn expand(&self, text: &str, random: &mut fastrand::Rng) -> String {
        let Some((before, after)) = text.split_once('$') else { return text.into() };
        let longest_name = self.0.keys().filter(|name| after.starts_with(*name)).max_by_key(|name| name.len());
        let (expansion, rest) = match longest_name {
            Some(name) => (self.expand(random.choice(&self.0[name]).unwrap(), random), &after[name.len()..]),
            None => ("$".into(), after),
        };
        format!("{before}{expansion}{}", self.expand(rest, random))
    }
}

fn assert_same_replies(grammar: &'static str, send: impl Fn(&mut Client, &str) -> Reply) {
    let servers = [Program::Redis.start(), Server::start()];
    let mut clients = servers.each_ref().map(Server::client);
    let (grammar, mut random) = (Grammar::new(grammar), fastrand::Rng::with_seed(1));
    for _ in 0..PROBES {
        let probe = grammar.expand("$probe", &mut random);
        let [expected, actual] = clients.each_mut().map(|client| send(client, &probe).raw.escape_ascii().to_string());
        assert_eq!(actual, expected, "{probe}");
    }
}

fn run_probe(client: &mut Client, probe: &str) -> Reply {
    client.eval(&include_str!("show.lua").replace("error('no probe')", probe), "0")
}

#[test]
fn lua_libraries() {
    assert_same_replies(include_str!("lua_library.txt"), run_probe);
}

#[test]
fn lua_numbers() {
    assert_same_replies(include_str!("lua_numbers.txt"), run_probe);
}

#[test]
fn bitmaps_hyperloglogs_and_lcs() {
    assert_same_replies(include_str!("bits.txt"), |client, probe| client.call(probe));
}
