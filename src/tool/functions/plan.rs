//! What differs between two sets of libraries.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::fmt;
use std::time::Duration;

use serde::Serialize;

use super::bundle::{Parts, module_path};
use super::files::comparable;
use super::library::{Libraries, LibraryCode};
use crate::tool::output::{BAD, GOOD, NOTICE, printable};

/// After this, a diff is correct but not the shortest.
const DIFF_TIME: Duration = Duration::from_secs(2);

/// One library that is not the same on both sides.
pub struct Difference<'a> {
    pub name: &'a str,
    pub old: Option<&'a LibraryCode>,
    pub new: Option<&'a LibraryCode>,
}

impl Difference<'_> {
    /// As a unified diff between two places, file by file.
    pub fn patch(&self, from: &str, to: &str) -> String {
        let [old, new] = [self.old, self.new].map(|library| library.map(|library| Parts::of(&library.code)));
        let mut pairs = BTreeMap::<_, [String; 2]>::new();
        for (side, parts) in [&old, &new].into_iter().enumerate() {
            for (module, source) in parts.iter().flat_map(Parts::files) {
                pairs.entry(module).or_default()[side] = String::from_utf8_lossy(&comparable(source)).into_owned();
            }
        }
        let patch = |(module, [old, new]): (Option<&str>, [String; 2])| {
            let module = module.and_then(module_path).map(|path| format!("{path} of ")).unwrap_or_default();
            let [from, to] = [from, to].map(|place| format!("{module}{} in {place}", self.name));
            let diff = similar::TextDiff::configure().timeout(DIFF_TIME).diff_lines(&old, &new);
            diff.unified_diff().header(&from, &to).to_string()
        };
        pairs.into_iter().map(patch).collect()
    }
}

/// A patch's lines, ready for a terminal.
pub fn coloured(patch: &str) -> impl Iterator<Item = String> {
    patch.lines().map(|line| {
        let style = match line.as_bytes().first() {
            Some(b'+') => GOOD,
            Some(b'-') => BAD,
            _ => anstyle::Style::new(),
        };
        format!("{style}{}{style:#}", printable(line))
    })
}

pub fn differences<'a>(old: &'a Libraries, new: &'a Libraries) -> Vec<Difference<'a>> {
    let names: BTreeSet<_> = old.keys().chain(new.keys()).collect();
    let all = names.into_iter().map(|name| Difference { name, old: old.get(name), new: new.get(name) });
    all.filter(|pair| pair.old.map(LibraryCode::comparable) != pair.new.map(LibraryCode::comparable)).collect()
}

/// What a deploy does to one library.
#[derive(Serialize)]
pub struct PlannedChange {
    pub library: String,
    /// `add`, `update` or `remove`.
    pub action: &'static str,
    pub added_functions: Vec<String>,
    /// These leave the server.
    pub removed_functions: Vec<String>,
    /// These leave for another library, so only calls as `library.function` break.
    pub moved_functions: Vec<String>,
    /// In a dry run.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub diff: Option<String>,
}

impl fmt::Display for PlannedChange {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let style = match self.action {
            "add" => GOOD,
            "remove" => BAD,
            _ => NOTICE,
        };
        let lists = [
            ("adds", &self.added_functions),
            ("removes", &self.removed_functions),
            ("hands over", &self.moved_functions),
        ];
        let lists = lists.iter().filter(|(_, names)| !names.is_empty());
        let details: String = lists.map(|(verb, names)| format!("; {verb} {}", printable(&names.join(", ")))).collect();
        write!(f, "{style}{:<6}{style:#} {}{}", self.action, self.library, details.replacen(';', ":", 1))
    }
}

pub fn changes(old: &Libraries, new: &Libraries) -> Vec<PlannedChange> {
    let [old_homes, new_homes] = [old, new].map(homes);
    let change = |Difference { name, old, new }| {
        let away = |library: Option<&LibraryCode>, homes: &HashMap<String, &str>| -> Vec<String> {
            let functions = library.iter().flat_map(|library| &library.functions);
            functions.filter(|function| homes.get(&function.to_lowercase()) != Some(&name)).cloned().collect()
        };
        let (moved_functions, removed_functions) =
            away(old, &new_homes).into_iter().partition(|function| new_homes.contains_key(&function.to_lowercase()));
        let action = match (old, new) {
            (None, _) => "add",
            (_, None) => "remove",
            _ => "update",
        };
        PlannedChange {
            library: name.to_owned(),
            action,
            added_functions: away(new, &old_homes),
            removed_functions,
            moved_functions,
            diff: None,
        }
    };
    differences(old, new).into_iter().map(change).collect()
}

/// The library of each function. Servers ignore the case of a function's name.
fn homes(libraries: &Libraries) -> HashMap<String, &str> {
    let functions =
        libraries.values().flat_map(|library| library.functions.iter().map(move |function| (function, library)));
    functions.map(|(function, library)| (function.to_lowercase(), library.name.as_str())).collect()
}
