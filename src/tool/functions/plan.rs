//! What differs between two sets of libraries.

use std::collections::{BTreeSet, HashMap};

use serde::Serialize;

use super::library::{Libraries, Library};

/// One library that is not the same on both sides.
pub struct Difference<'a> {
    pub name: &'a str,
    pub old: Option<&'a Library>,
    pub new: Option<&'a Library>,
}

pub fn differences<'a>(old: &'a Libraries, new: &'a Libraries) -> Vec<Difference<'a>> {
    let names: BTreeSet<_> = old.keys().chain(new.keys()).collect();
    let all = names.into_iter().map(|name| Difference { name, old: old.get(name), new: new.get(name) });
    all.filter(|pair| pair.old.map(Library::comparable) != pair.new.map(Library::comparable)).collect()
}

/// What a deploy does to one library.
#[derive(Serialize)]
pub struct Change {
    pub library: String,
    /// `add`, `update` or `remove`.
    pub action: &'static str,
    pub added_functions: Vec<String>,
    /// These leave the server.
    pub removed_functions: Vec<String>,
    /// These leave for another library, so only calls as `library.function` break.
    pub moved_functions: Vec<String>,
}

pub fn changes(old: &Libraries, new: &Libraries) -> Vec<Change> {
    let [old_homes, new_homes] = [old, new].map(homes);
    let change = |Difference { name, old, new }| {
        let away = |library: Option<&Library>, homes: &HashMap<String, &str>| -> Vec<String> {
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
        Change {
            library: name.to_owned(),
            action,
            added_functions: away(new, &old_homes),
            removed_functions,
            moved_functions,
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
