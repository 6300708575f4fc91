//! Keeps the manual's tables of commands and settings equal to the code's. `UPDATE_DOCS=1 cargo test --lib manual`
//! rewrites them.

use std::fs;
use std::path::Path;

use crate::acl::{ABSENT_COMMANDS, Categories};
use crate::commands::Topic;
use crate::config::{Config, Effect, Setting, Traits};
use crate::engine::Engine;

const MARK: &str = "<!-- The rest is generated: UPDATE_DOCS=1 cargo test --lib manual -->\n";

fn check(page: &str, generated: &str) {
    let path = Path::new(env!("CARGO_MANIFEST_DIR")).join(page);
    let text = fs::read_to_string(&path).unwrap();
    let (introduction, rest) = text.split_once(MARK).expect("the page has the mark");
    if std::env::var_os("UPDATE_DOCS").is_some() {
        fs::write(path, [introduction, MARK, generated].concat()).unwrap();
    } else {
        assert!(rest == generated, "{page} is out of date: run UPDATE_DOCS=1 cargo test --lib manual");
    }
}

fn table(title: &str, columns: &[&str], rows: impl Iterator<Item = Vec<String>>) -> String {
    let line = |cells: Vec<String>| format!("| {} |\n", cells.join(" | "));
    let escaped = rows.map(|cells| line(cells.iter().map(|cell| cell.replace('|', "\\|")).collect()));
    format!(
        "\n## {title}\n\n| {} |\n|{}\n{}",
        columns.join(" | "),
        "---|".repeat(columns.len()),
        escaped.collect::<String>()
    )
}

fn code(text: &str) -> String {
    if text.is_empty() { String::new() } else { format!("`{}`", text.trim()) }
}

fn spelled(command: &str) -> String {
    command.replace('|', " ").to_uppercase()
}

#[test]
fn the_commands_page_is_current() {
    let commands = Engine::new(Config::default(), crate::server::specs(true)).table;
    let absent = ABSENT_COMMANDS.iter().map(|(what, names)| {
        let names =
            names.split(' ').inspect(|name| assert!(commands.named(name.as_bytes()).is_none(), "{name} exists"));
        vec![what.to_string(), names.map(|name| code(&spelled(name))).collect::<Vec<_>>().join(", ")]
    });
    let mut page = table("Absent", &["Feature", "Commands"], absent);

    let mut entries: Vec<_> = commands.entries().iter().filter(|entry| entry.own_name() != "help").collect();
    entries.retain(|entry| entry.subcommands.is_empty() || entry.spec.arity.accepts(1));
    entries.sort_by_key(|entry| entry.group);
    for family in entries.chunk_by(|a, b| a.group == b.group) {
        let title = match family[0].group {
            Topic::SortedSets => "Sorted sets".into(),
            Topic::PubSub => "Pub/sub".into(),
            group => format!("{group:?}"),
        };
        let rows = family.iter().map(|entry| {
            let (spec, categories) = (entry.spec, Categories::of(&entry.spec, entry.group).names().collect::<Vec<_>>());
            assert!(!spec.summary.is_empty(), "{} has no help", spec.name);
            vec![code(&format!("{} {}", spelled(spec.name), spec.syntax)), spec.summary.into(), categories.join(", ")]
        });
        page += &table(&title, &["Command", "What it does", "ACL categories"], rows);
    }
    check("docs/commands.md", &page);
}

#[test]
fn the_configuration_page_is_current() {
    let names = |setting: &Setting| setting.names.iter().map(|name| code(name)).collect::<Vec<_>>().join(", ");
    let with_effect = |effect| Setting::all().filter(move |setting| setting.effect == effect);
    let mut page = String::new();
    for (title, settings) in Setting::sections() {
        let rows = settings.iter().map(|it| {
            let is_live = if it.traits.contains(Traits::LIVE) { "yes" } else { "no" };
            vec![names(it), code(it.default), it.allowed_values(), is_live.into(), it.summary.into()]
        });
        page += &table(title, &["Setting", "Default", "Values", "Live", "Meaning"], rows);
    }
    let fixed = with_effect(Effect::Fixed).map(|it| vec![names(it), format!("`{:?}`", it.default), it.summary.into()]);
    page += &table("Accepted at one value only", &["Setting", "Value", "Note"], fixed);
    page += "\n## Stored, with no effect\n\nThese tune parts of Redis that have no counterpart here.\n\n";
    page += &(with_effect(Effect::Stored).map(names).collect::<Vec<_>>().join(", ") + ".\n");
    check("docs/configuration.md", &page);
}
