use proptest::prelude::*;

use super::*;
use crate::commands::families;
use crate::config::{Config, Line};

fn users(config: &Config) -> Users {
    let commands = families().flat_map(|family| family.commands.iter().map(|command| (&command.spec, family.group)));
    let users = Users::new(Catalog::new(commands));
    users.load(config).unwrap();
    users
}

const RULES: &[&str] = &[
    "on",
    "off",
    "nopass",
    ">a",
    "<a",
    "reset",
    "~a*",
    "%R~b",
    "%W~b",
    "%R~*",
    "%W~*",
    "~)",
    "allkeys",
    "resetkeys",
    "&c",
    "allchannels",
    "+@all",
    "-@all",
    "+@read",
    "-@string",
    "+get",
    "-get",
    "+get|a",
    "+set",
    "(",
    ")",
    "(+del ~b)",
    "clearselectors",
    "-object",
    "+object|encoding",
];

const CALLS: &[&str] = &["get a", "get b", "set a 1", "set b 1 get", "del b", "exists c", "object encoding a"];

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: prop::test_runner::RngSeed::Fixed(1), ..ProptestConfig::default() })]

    #[test]
    fn a_saved_user_loads_with_the_same_permissions(rules in prop::collection::vec(prop::sample::select(RULES), 0..24)) {
        let mut config = Config::default();
        let before = users(&config);
        before.set(b"u", &[], &config).unwrap();
        for some in rules.chunks(3) {
            let _ = before.set(b"u", &some.iter().map(|rule| rule.as_bytes()).collect::<Vec<_>>(), &config);
        }
        let unquoted = |words: Vec<Vec<u8>>| words.join(&b' ').split(|byte| *byte == b' ').map(Vec::from).collect();
        config.users = before.lines().into_iter().map(|words| Line { place: String::new(), words: unquoted(words) }).collect();
        let after = users(&config);
        prop_assert_eq!(before.lines(), after.lines());
        for (id, command) in families().flat_map(|family| family.commands).enumerate() {
            for call in CALLS.iter().filter(|call| call.starts_with(&(command.spec.name.replace('|', " ") + " "))) {
                let args: Vec<_> = call.split(' ').map(str::as_bytes).collect();
                let [before, after] = [&before, &after].map(|it| it.get(b"u").unwrap().check(id, &command.spec, &args, Some(0)));
                prop_assert_eq!(before, after);
            }
        }
    }
}

#[test]
fn a_bad_rule_that_may_be_a_password_is_named_by_its_place() {
    let config = Config::from_text(b"user app on secret ~*", "users.conf").unwrap();
    let error = users(&Config::default()).load(&config).unwrap_err();
    assert_eq!(error.to_string(), "users.conf:1: rule 2 after the user's name: Syntax error");
}
