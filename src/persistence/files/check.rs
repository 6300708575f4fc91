//! Verifying a data directory, and repairing it. Both load it as a server would, into an engine of their own.

use std::sync::Arc;

use serde::de::IgnoredAny;

use super::dataset::key_count;
use super::directory::keep_copy;
use super::error::InFile;
use super::foreign::SnapshotFile;
use super::libraries::{self, read_libraries};
use super::load::{MAX_NAMED_COMMANDS, read_snapshot_file};
use super::manifest::{self, Manifest, base_name, number_of, segment_name};
use super::recovery::{Origin, Recovery, keep_log, read_manifest};
use super::{Bookmark, Dataset, Disk, FileLoader, LoadProgress, Result, standing};
use crate::config::Config;
use crate::engine::{Conditions, Engine};

const LABEL: &str = "before-repair";

/// What some files hold, or what is wrong with them.
pub type Finding = Result<String>;

fn with_loader<T>(disk: &Arc<dyn Disk>, config: &Config, work: impl FnOnce(FileLoader) -> T) -> T {
    let engine = Engine::new(config.clone(), std::iter::empty());
    engine.status.set(Conditions::LOADING, true);
    work(FileLoader::new(disk, config, Dataset(&engine), &LoadProgress::default()))
}

/// Changes no file.
pub fn check(disk: &Arc<dyn Disk>, config: &Config) -> Vec<Finding> {
    let start = with_loader(disk, config, |loader| check_start(FileLoader { writes: Some(0), ..loader }));
    let mut findings = Vec::from_iter(start.transpose());
    let describe = |sources: Vec<_>| format!("{} (libraries: {})", libraries::FORMAT.file, sources.len());
    let libraries = read_libraries(disk).transpose().map(|sources| sources.map(describe));
    for finding in libraries.into_iter().chain(check_snapshot(disk, config)) {
        let is_repeat = |earlier: &Finding| matches!((earlier, &finding), (Err(a), Err(b)) if a.file == b.file);
        if !findings.iter().any(is_repeat) {
            findings.push(finding);
        }
    }
    findings.extend(standing::ALL.iter().filter_map(|(format, _)| format.read::<IgnoredAny>(disk).err().map(Err)));
    findings
}

/// Describes the log that a server would start from, if there is one.
fn check_start(loader: FileLoader) -> Result<Option<String>> {
    let manifest = read_manifest(loader.disk)?;
    let mut recovery = Recovery::new(loader)?;
    let (names, torn) = match recovery.load(false)? {
        Origin::Log(ending) => {
            (manifest.iter().flat_map(Manifest::log_files).take(8).collect::<Vec<_>>().join(", "), ending.bytes_after)
        }
        Origin::AppendOnly(name) => (name, 0),
        _ => return Ok(manifest.map(|_| format!("{} (no log is in use)", manifest::FORMAT.file))),
    };
    let (keys, writes) = (recovery.loader.dataset.key_count(), recovery.loader.writes.unwrap_or(0));
    let sound =
        format!("{names} (keys: {keys}, transactions: {writes}, replication offset: {})", recovery.bookmark.offset);
    Ok(Some(if torn == 0 {
        sound
    } else {
        format!("{sound}, then a torn tail of {torn} bytes, which start-up will cut")
    }))
}

fn check_snapshot(disk: &Arc<dyn Disk>, config: &Config) -> Option<Finding> {
    let name = &config.dbfilename;
    let loaded = SnapshotFile::find(disk, name).transpose()?.and_then(|_| read_snapshot_file(disk, name, config));
    Some(loaded.map(|it| format!("{name} (keys: {}, libraries: {})", key_count(&it.store), it.libraries.len())))
}

/// Leaves a directory that a server can start from, and says what that cost.
pub fn repair(disk: &Arc<dyn Disk>, config: &Config, say: &mut dyn FnMut(String)) -> Result<()> {
    let mut manifest = match read_manifest(disk) {
        Err(error) if error.is_damage => rebuild_manifest(disk, say)?,
        manifest => manifest?.unwrap_or_default(),
    };
    if read_libraries(disk).is_err_and(|error| error.is_damage) {
        set_aside(disk, libraries::FORMAT.file, say)?;
        say(match manifest.log {
            Some(_) => "With it nothing is lost, as the log holds the libraries too".into(),
            None => "The libraries go back to those in the snapshot, if there is one".into(),
        });
    }
    for (format, consequence) in &standing::ALL {
        if format.read::<IgnoredAny>(disk).is_err_and(|error| error.is_damage) {
            if format.file == standing::SHARD.file {
                become_new_node(disk, say)?;
            }
            set_aside(disk, format.file, say)?;
            say((*consequence).into());
        }
    }
    let snapshot = check_snapshot(disk, config);
    // A whole snapshot is a state that the data once had, which a part of a base is not.
    if let (Some(numbers), Some(Ok(snapshot))) = (&manifest.log, &snapshot)
        && let Some(error) = read_snapshot_file(disk, &base_name(*numbers.start()), config).err()
        && error.is_damage
    {
        say(format!("{error}. Dropped the log, and so every write since {snapshot} was saved"));
        say(format!("Kept {}", keep_log(disk, &manifest, LABEL)?.join(", ")));
        become_new_node(disk, say)?;
        manifest.log = None;
        manifest::FORMAT.write(disk, &manifest)?;
    }
    with_loader(disk, config, |loader| salvage(FileLoader { losses: Some(Vec::new()), ..loader }, &manifest, say))?;
    if let Some(Err(error)) = snapshot.filter(|finding| finding.as_ref().is_err_and(|error| error.is_damage)) {
        set_aside(disk, &error.file, say)?;
    }
    Ok(())
}

/// If anything has to be dropped, starts a new log on the rest. It has no replication history, as it is new data.
fn salvage(loader: FileLoader, manifest: &Manifest, say: &mut dyn FnMut(String)) -> Result<()> {
    let mut recovery = Recovery::new(loader)?;
    recovery.load(false)?;
    let Some(losses) = recovery.loader.losses.take().filter(|losses| !losses.is_empty()) else { return Ok(()) };
    losses.into_iter().for_each(&mut *say);
    if let Some(more @ 1..) = recovery.loader.failed_commands.checked_sub(MAX_NAMED_COMMANDS) {
        say(format!("Dropped {more} more commands that failed"));
    }
    if manifest.log.is_some() {
        say(format!("Kept {}", keep_log(recovery.loader.disk, manifest, LABEL)?.join(", ")));
    }
    become_new_node(recovery.loader.disk, say)?;
    recovery.bookmark = Bookmark::default();
    recovery.arrange_files(Origin::Nothing, &Arc::default(), true)?;
    say(format!("Started a new log on the {} keys that are left", recovery.loader.dataset.key_count()));
    Ok(())
}

/// Takes the newest base, or else the oldest segment, and the segments that follow it without a gap.
fn rebuild_manifest(disk: &Arc<dyn Disk>, say: &mut dyn FnMut(String)) -> Result<Manifest> {
    let names = disk.list(".").in_file(".")?;
    let numbers = || names.iter().filter_map(|name| number_of(name));
    let first = numbers().filter(|number| names.contains(&base_name(*number))).max().or(numbers().min());
    let last = |first: u64| (first + 1..).take_while(|number| names.contains(&segment_name(*number))).last();
    let manifest = Manifest { log: first.map(|first| first..=last(first).unwrap_or(first)), ..Manifest::default() };
    keep_copy(disk, manifest::FORMAT.file, LABEL)?;
    manifest::FORMAT.write(disk, &manifest)?;
    say(format!("Rebuilt {} from the files that are there", manifest::FORMAT.file));
    Ok(manifest)
}

/// A shard counts on its members to have all that they have confirmed, so one that has lost some must not pass as itself.
fn become_new_node(disk: &Arc<dyn Disk>, say: &mut dyn FnMut(String)) -> Result<()> {
    let [node, shard] = [standing::NODE.file, standing::SHARD.file];
    if disk.find(shard).in_file(shard)?.is_some() && disk.find(node).in_file(node)?.is_some() {
        say(format!("{node} is now {}: the server joins its shard as a new node", move_away(disk, node)?));
    }
    Ok(())
}

fn set_aside(disk: &Arc<dyn Disk>, name: &str, say: &mut dyn FnMut(String)) -> Result<()> {
    say(format!("{name} is damaged, and is now {}", move_away(disk, name)?));
    Ok(())
}

fn move_away(disk: &Arc<dyn Disk>, name: &str) -> Result<String> {
    let aside = disk.free_name(name, LABEL)?;
    disk.rename(name, &aside).and_then(|()| disk.sync()).in_file(name)?;
    Ok(aside)
}
