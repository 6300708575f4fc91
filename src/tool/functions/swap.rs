//! Changing a server's libraries in one step, and only from those that were seen.

use anyhow::Result;
use redis::Cmd;

use super::library::{Libraries, LibraryCode, ReleaseScope, fetch, from_list, list_command, payload, same};
use super::plan::differences;
use crate::engine::swap_digest;
use crate::tool::connection::{MapReply, ServerConnection};

#[derive(Clone, Copy, PartialEq)]
pub enum LibrarySwap {
    Done,
    /// Someone else has changed the libraries. Theirs stay.
    Overtaken,
}

fn restore_command<'a>(libraries: impl Iterator<Item = &'a LibraryCode>, policy: &str) -> Cmd {
    redis::cmd("FUNCTION").arg("RESTORE").arg(payload(libraries)).arg(policy).clone()
}

/// Makes the libraries in `scope` those `wanted`, if they are those `seen`.
pub fn swap(
    server: &mut ServerConnection,
    scope: &ReleaseScope,
    seen: &Libraries,
    wanted: &Libraries,
) -> Result<LibrarySwap> {
    let digest = swap_digest(seen.values().map(|library| &library.code[..]));
    match restore_command(wanted.values(), "SWAP").arg(digest).arg(&scope.0).exec(&mut server.link) {
        Ok(()) => Ok(LibrarySwap::Done),
        Err(error) if error.code() == Some("CHANGED") => Ok(LibrarySwap::Overtaken),
        Err(error) if error.detail().is_some_and(|detail| detail.starts_with("unknown subcommand")) => {
            swap_or_put_back(server, scope, seen, wanted)
        }
        Err(error) => Err(server.target.explain(&error)),
    }
}

/// For Redis and Valkey, where nothing can make a change of libraries conditional.
fn swap_or_put_back(
    server: &mut ServerConnection,
    scope: &ReleaseScope,
    seen: &Libraries,
    wanted: &Libraries,
) -> Result<LibrarySwap> {
    let live = fetch(server)?;
    if !same(&scope.select(&live), seen) {
        return Ok(LibrarySwap::Overtaken);
    }
    let next = scope.apply(&live, wanted);
    let changes = differences(&live, &next);
    let removes = changes.iter().any(|change| change.new.is_none());
    let restore = match removes {
        true => restore_command(next.values(), "FLUSH"),
        false => restore_command(changes.iter().filter_map(|change| change.new), "REPLACE"),
    };
    let displaced = list_and_run(server, restore)?;
    let overwritten = if removes { &ReleaseScope::default() } else { scope };
    if same(&overwritten.select(&displaced), &overwritten.select(&live)) {
        return Ok(LibrarySwap::Done);
    }
    server.ask::<()>(&restore_command(displaced.values(), "FLUSH"))?;
    Ok(LibrarySwap::Overtaken)
}

/// Gives the libraries as they were just before `command`.
fn list_and_run(server: &mut ServerConnection, command: Cmd) -> Result<Libraries> {
    let mut both = redis::pipe();
    both.add_command(list_command()).add_command(command);
    // A user who may not use transactions still has the two sent together.
    let replies = match redis::cmd("MULTI").exec(&mut server.link) {
        Ok(()) => both.cmd("EXEC").query(&mut server.link).map(|((), (), replies)| replies),
        Err(_) => both.query(&mut server.link),
    };
    let (listed, ()): (Vec<MapReply>, ()) = replies.map_err(|error| server.target.explain(&error))?;
    from_list(listed)
}
