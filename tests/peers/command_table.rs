//! `COMMAND` says what Redis says, since drivers and proxies route by it.

use std::collections::BTreeMap;

use crate::support::{Program, Server, Value};

/// Flags for a state that this server is never in, or that say where it is more lenient on purpose.
const OWN_FLAGS: &[(&str, &str)] = &[
    ("no_async_loading", "*"),
    ("allow_busy", "watch"),
    ("loading", "asking memory|purge memory|stats module|list"),
    ("stale", "asking cluster|reset function|kill memory|purge memory|stats module|list script|kill"),
];

/// Each command's row, without its subcommands and Redis's notes.
fn table(server: &Server) -> BTreeMap<String, String> {
    let commands = server.client3().call("COMMAND");
    let rows = commands.items().iter().flat_map(|row| [row].into_iter().chain(row.items()[9].items()));
    let describe = |row: &Value| {
        let (name, row) = (row.items()[0].text(), row.items());
        let is_own = |flag: &String| {
            OWN_FLAGS.iter().any(|(own, of)| own == flag && of.split(' ').any(|it| it == "*" || it == name))
        };
        let flags: Vec<_> = row[2].texts().into_iter().filter(|flag| !is_own(flag)).collect();
        let keys =
            row[8].items().iter().map(|spec| ["flags", "begin_search", "find_keys"].map(|it| spec.field(it).text()));
        let (arity, rest) = (row[1].text(), row[3..8].iter().map(Value::text).collect::<Vec<_>>());
        (name, format!("{arity} {flags:?} {rest:?} {:?}", keys.collect::<Vec<_>>()))
    };
    rows.map(describe).collect()
}

#[test]
fn every_command_that_both_have_is_described_alike() {
    let (ours, redis) = (table(&Server::start()), table(&Program::Redis.start()));
    let shared = ours.iter().filter_map(|(name, row)| Some((name, row, redis.get(name)?)));
    let differences: Vec<_> = shared.clone().filter(|(_, ours, theirs)| ours != theirs).collect();
    assert!(differences.is_empty(), "{differences:#?}");
    assert!(shared.count() > 300);
}

#[test]
fn commands_date_from_the_same_versions() {
    let versions = |server: Server| -> BTreeMap<_, _> {
        let part = |docs: &Value, name: &str| docs.pairs().into_iter().find(|it| it.0.text() == name).map(|it| it.1);
        let mut all = server.client3().call("COMMAND DOCS").pairs();
        all.extend(all.clone().iter().filter_map(|(_, docs)| part(docs, "subcommands")).flat_map(|it| it.pairs()));
        all.iter().filter_map(|(name, docs)| Some((name.text(), part(docs, "since")?.text()))).collect()
    };
    let (ours, redis) = (versions(Server::start()), versions(Program::Redis.start()));
    ours.iter().for_each(|(name, version)| assert_eq!(redis.get(name), Some(version), "{name}"));
    assert!(ours.len() > 300);
}
