//! The files that Redis and Valkey leave in a directory. They are read, and never changed.

use std::cmp::Ordering;
use std::io::{self, Read};
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use bytes::{Buf, BytesMut};
use moonwake_resp::{Limits, Parser, split_words};
use tracing::warn;

use super::disk::File;
use super::error::InFile;
use super::likeness::Likeness;
use super::load::{BATCH_LEN, FileLoader, Unapplied, is_about_the_data, read_snapshot_file};
use super::{Disk, Error, Result};
use crate::config::Config;
use crate::rdb::{self, Reader};

/// How much of each end of a file its fingerprint covers.
const SAMPLE_LEN: u64 = 4096;

/// Tells one version of some files from another, and survives copying them.
pub fn fingerprint<'a>(files: impl IntoIterator<Item = &'a Arc<dyn File>>) -> io::Result<u64> {
    let mut sample = Vec::new();
    for file in files {
        let size = file.size()?;
        sample.extend(size.to_le_bytes());
        for start in [0, size.saturating_sub(SAMPLE_LEN)] {
            file.reader_at(start).take(SAMPLE_LEN).read_to_end(&mut sample)?;
        }
    }
    Ok(super::sealed::checksum(&sample))
}

/// A snapshot file, from whichever server.
pub struct SnapshotFile {
    pub name: String,
    pub file: Arc<dyn File>,
    pub fingerprint: u64,
    pub is_ours: bool,
    /// In seconds since the Unix epoch.
    taken: Option<u64>,
}

impl SnapshotFile {
    pub fn find(disk: &Arc<dyn Disk>, name: &str) -> Result<Option<Self>> {
        let Some(file) = disk.find(name).in_file(name)? else { return Ok(None) };
        Ok(Some(Self {
            name: name.into(),
            fingerprint: fingerprint([&file]).in_file(name)?,
            is_ours: leading_field(&*file, rdb::VERSION_FIELD).is_some(),
            taken: time_taken(&*file),
            file,
        }))
    }
}

fn leading_field(file: &dyn File, name: &str) -> Option<Vec<u8>> {
    let aux = rdb::read_leading_aux(&mut Reader::of_stream(&mut file.reader_at(0)));
    aux.into_iter().find(|(field, _)| field == name.as_bytes()).map(|(_, value)| value)
}

fn time_taken(snapshot: &dyn File) -> Option<u64> {
    seconds(&leading_field(snapshot, "ctime")?)
}

fn seconds(text: &[u8]) -> Option<u64> {
    str::from_utf8(text).ok()?.trim().parse().ok()
}

/// An append-only directory, or the single file of Redis 6.
pub struct AppendOnly {
    pub name: String,
    pub fingerprint: u64,
    parts: Vec<(String, Arc<dyn File>)>,
}

impl AppendOnly {
    pub fn find(disk: &Arc<dyn Disk>, config: &Config) -> Result<Option<Self>> {
        let (folder, single) = (&config.appenddirname, &config.appendfilename);
        let list = format!("{folder}/{single}.manifest");
        let (name, mut names) = match disk.read(&list).in_file(&list)? {
            Some(text) => (folder, listed_parts(text).map_err(|cause| Error::damage(&list, cause))?),
            None if disk.find(single).in_file(single)?.is_some() => (single, Vec::new()),
            None if disk.list(folder).is_ok_and(|names| !names.is_empty()) => {
                let advice = "the file is missing, though its folder is not empty; is 'appendfilename' right?";
                return Err(Error::damage(&list, advice));
            }
            None => return Ok(None),
        };
        names.iter_mut().for_each(|part| *part = format!("{folder}/{part}"));
        names.extend((name == single).then(|| single.clone()));
        let open = |name: String| disk.require(&name).map(|file| (name, file));
        let parts = names.into_iter().map(open).collect::<Result<Vec<_>>>()?;
        let fingerprint = fingerprint(parts.iter().map(|(_, file)| file)).in_file(name)?;
        Ok(Some(Self { name: name.clone(), fingerprint, parts }))
    }

    /// Loads these files, and returns whether they are the data. They are not if `rival` is the newer.
    pub fn load(&self, loader: &mut FileLoader, rival: Option<&SnapshotFile>) -> Result<bool> {
        let mut import = Import { loader, likeness: None, latest_time: time_taken(&*self.parts[0].1) };
        let Some(rival) = rival.filter(|rival| rival.taken.is_none() || import.latest_time <= rival.taken) else {
            return import.load(&self.parts).map(|()| true);
        };
        import.likeness =
            read_snapshot_file(import.loader.disk, &rival.name, import.loader.config).ok().map(Likeness::to);
        // A server that was only tried out here does not stand in the way of moving in.
        let is_trial = rival.is_ours && import.likeness.as_ref().is_some_and(|likeness| likeness.key_count() == 0);
        import.load(&self.parts)?;
        let Import { loader, likeness, latest_time } = import;
        let order = latest_time.zip(rival.taken).map(|(log, dump)| log.cmp(&dump));
        if is_trial || order == Some(Ordering::Greater) || likeness.as_ref().is_some_and(|it| it.was_reached) {
            return Ok(true);
        }
        if let Some(likeness) = likeness {
            // The log never held what the snapshot does, so that was taken before the log began or after it ended.
            let has_ended = likeness.is_searching() && self.was_last_touched_before(rival);
            match (loader.dataset.with_state(|state| likeness.overlap(state)), order == Some(Ordering::Less)) {
                ((true, true), _) | ((true, _), true) => return Ok(false),
                _ if has_ended => return Ok(false),
                ((_, true), false) => return Ok(true),
                _ => {}
            }
        }
        let (log, dump) = (&self.name, &rival.name);
        let cause = format!(
            "{dump} holds other data, and their content does not show which is the newer. \
             To load {dump}, move {log} away; to load {log}, move {dump} away"
        );
        loader.give_up(Error::damage(log, cause), format!("what only {dump} holds")).map(|()| true)
    }

    fn was_last_touched_before(&self, snapshot: &SnapshotFile) -> bool {
        let taken = snapshot.taken.and_then(|taken| SystemTime::UNIX_EPOCH.checked_add(Duration::from_secs(taken)));
        self.parts.iter().all(|(_, file)| file.modified().is_ok_and(|modified| Some(modified) < taken))
    }
}

/// The base, then the increments, from lines such as `file appendonly.aof.1.base.rdb seq 1 type b`.
fn listed_parts(mut text: Vec<u8>) -> Result<Vec<String>, String> {
    let mut parts = Vec::new();
    for (line, number) in text.split_mut(|byte| *byte == b'\n').zip(1..) {
        if line.starts_with(b"#") || line.trim_ascii().is_empty() {
            continue;
        }
        let (mut words, invalid) = (Vec::new(), || format!("line {number} does not name a file and its type"));
        split_words(line, 0..line.len(), &mut words).map_err(|_| invalid())?;
        let field = |name: &str| {
            let [_, value] = words.as_chunks().0.iter().find(|[key, _]| line[key.clone()] == *name.as_bytes())?;
            str::from_utf8(&line[value.clone()]).ok()
        };
        match (field("file").filter(|name| !name.contains('/')), field("type")) {
            (Some(name), Some("b")) => parts.insert(0, name.to_owned()),
            (Some(name), Some("i")) => parts.push(name.to_owned()),
            (Some(_), Some("h")) => {}
            _ => return Err(invalid()),
        }
    }
    if parts.is_empty() { Err("it names no file".into()) } else { Ok(parts) }
}

struct Import<'i, 'a> {
    loader: &'i mut FileLoader<'a>,
    likeness: Option<Likeness>,
    /// The latest time that the files mention, in seconds since the Unix epoch.
    latest_time: Option<u64>,
}

impl Import<'_, '_> {
    fn load(&mut self, parts: &[(String, Arc<dyn File>)]) -> Result<()> {
        for (name, file) in parts {
            self.loader.progress.expect(file.size().in_file(name)?);
        }
        for (index, (name, file)) in parts.iter().enumerate() {
            let (mut magic, size) = (Vec::new(), file.size().in_file(name)?);
            file.reader_at(0).take(5).read_to_end(&mut magic).in_file(name)?;
            let has_base = index == 0 && matches!(&magic[..], b"REDIS" | b"VALKE");
            let start = if has_base { self.loader.load_base(name)?.unwrap_or(size) } else { 0 };
            self.compare();
            let damage = match self.replay(&**file, name, start)? {
                (end, None) if end == size => continue,
                (end, None) if index + 1 == parts.len() => {
                    warn!("{name} ends in a torn transaction: leaving out {} bytes from offset {end}", size - end);
                    continue;
                }
                (end, None) => Error::damage(name, "it ends inside a transaction, and is not the last file").at(end),
                (_, Some(damage)) => damage,
            };
            let bytes = size - damage.offset.unwrap_or(0);
            return self.loader.give_up(damage, format!("{bytes} bytes from there on, and any later file"));
        }
        Ok(())
    }

    fn compare(&mut self) {
        if let Some(likeness) = self.likeness.as_mut().filter(|likeness| likeness.is_searching()) {
            self.loader.dataset.with_state(|state| likeness.compare(state));
        }
    }

    /// Applies the commands from `start` on. Returns where the last whole transaction ends, and any damage after it.
    fn replay(&mut self, file: &dyn File, name: &str, start: u64) -> Result<(u64, Option<Error>)> {
        let (mut input, mut parser, mut args) = (file.reader_at(start), Parser::default(), Vec::new());
        let (mut unparsed, mut chunk, mut commands) = (BytesMut::new(), vec![0; BATCH_LEN], Unapplied::default());
        commands.file = name.into();
        commands.is_excused = Some(is_about_the_data);
        // The file offset up to which it is parsed, and where whole transactions end, in the file and in `commands`.
        let (mut parsed, mut whole, mut whole_len, mut in_multi) = (start, start, 0, false);
        let fault = loop {
            args.clear();
            let len = match unparsed.first() {
                Some(b'*') => match parser.parse(&mut unparsed, 0, Limits::NONE, &mut args) {
                    Ok(len) => len,
                    Err(error) => break Some(error.to_string()),
                },
                // An annotation, such as a timestamp.
                Some(b'#') => memchr::memchr(b'\n', &unparsed).map(|end| end + 1),
                Some(_) => break Some("a command should start here".into()),
                None => None,
            };
            let Some(len) = len else {
                let count @ 1.. = input.read(&mut chunk).in_file(name)? else { break None };
                self.loader.progress.advance(count);
                unparsed.extend_from_slice(&chunk[..count]);
                continue;
            };
            if let Some(command) = args.first().map(|span| &unparsed[span.clone()]) {
                in_multi = command.eq_ignore_ascii_case(b"multi") || in_multi && !command.eq_ignore_ascii_case(b"exec");
                commands.push(&unparsed[..len], parsed);
            }
            self.latest_time = self.latest_time.max(unparsed[..len].strip_prefix(b"#TS:").and_then(seconds));
            unparsed.advance(len);
            parsed += len as u64;
            if !in_multi {
                let compares =
                    self.likeness.as_mut().is_some_and(|it| it.may_be_reached_by(&commands.bytes[whole_len..]));
                if compares || commands.bytes.len() >= BATCH_LEN {
                    self.loader.apply(&mut commands)?;
                }
                if compares {
                    self.compare();
                }
                (whole, whole_len) = (parsed, commands.bytes.len());
            }
        };
        commands.bytes.truncate(whole_len);
        self.loader.apply(&mut commands)?;
        Ok((whole, fault.map(|fault| Error::damage(name, format!("the file is damaged: {fault}")).at(parsed))))
    }
}
