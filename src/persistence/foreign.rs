//! The files that Redis and Valkey leave in a directory. They are read, and never changed.

use std::io::{self, Read};
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use bytes::{Buf, BytesMut};
use moonwake_resp::{Limits, Parser, split_words};
use tracing::warn;

use super::disk::File;
use super::error::InFile;
use super::load::{BATCH_LEN, apply_all, install, read_snapshot};
use super::{Disk, Error, Progress, Result, Sink};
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
    taken: Option<SystemTime>,
}

impl SnapshotFile {
    pub fn find(disk: &Arc<dyn Disk>, name: &str) -> Result<Option<Self>> {
        let Some(file) = disk.find(name).in_file(name)? else { return Ok(None) };
        let aux = rdb::read_leading_aux(&mut Reader::of_stream(&mut file.reader_at(0)));
        let field = |name: &str| aux.iter().find(|(field, _)| field == name.as_bytes()).map(|(_, value)| value);
        let seconds = field("ctime").and_then(|text| str::from_utf8(text).ok()?.parse().ok());
        Ok(Some(Self {
            name: name.into(),
            fingerprint: fingerprint([&file]).in_file(name)?,
            is_ours: field(rdb::VERSION_FIELD).is_some(),
            taken: seconds.and_then(|seconds| SystemTime::UNIX_EPOCH.checked_add(Duration::from_secs(seconds))),
            file,
        }))
    }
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
            Some(text) => (folder, listed_parts(text).in_file(&list)?),
            None if disk.find(single).in_file(single)?.is_some() => (single, Vec::new()),
            None if disk.list(folder).is_ok_and(|names| !names.is_empty()) => {
                let advice = "the file is missing, though its folder is not empty; is 'appendfilename' right?";
                return Err(Error::new(&list, advice));
            }
            None => return Ok(None),
        };
        names.iter_mut().for_each(|part| *part = format!("{folder}/{part}"));
        names.extend((name == single).then(|| single.clone()));
        let open = |name: String| match disk.find(&name).in_file(&name)? {
            Some(file) => Ok((name, file)),
            None => Err(Error::new(&name, "the file is missing")),
        };
        let parts = names.into_iter().map(open).collect::<Result<Vec<_>>>()?;
        let fingerprint = fingerprint(parts.iter().map(|(_, file)| file)).in_file(name)?;
        Ok(Some(Self { name: name.clone(), fingerprint, parts }))
    }

    /// Whether the snapshot was taken after the last write here, as when Redis's log had been switched off.
    ///
    /// Copying can only make these files look newer, so the snapshot never wins by mistake.
    pub fn is_older_than(&self, snapshot: &SnapshotFile) -> bool {
        let is_older = |file: &Arc<dyn File>| file.modified().is_ok_and(|modified| Some(modified) < snapshot.taken);
        self.parts.iter().all(|(_, file)| is_older(file))
    }

    pub fn load(&self, config: &Config, dataset: &mut dyn Sink, progress: &Progress) -> Result<()> {
        for (name, file) in &self.parts {
            progress.expect(file.size().in_file(name)?);
        }
        for (index, (name, file)) in self.parts.iter().enumerate() {
            let (mut magic, mut start) = (Vec::new(), 0);
            file.reader_at(0).take(5).read_to_end(&mut magic).in_file(name)?;
            if index == 0 && matches!(&magic[..], b"REDIS" | b"VALKE") {
                let (loaded, end) = read_snapshot(&**file, name, config, progress)?;
                install(dataset, loaded, name)?;
                start = end;
            }
            let (end, size) = (replay(&**file, name, start, dataset, progress)?, file.size().in_file(name)?);
            if end < size && index + 1 < self.parts.len() {
                return Err(Error::new(name, "it ends inside a transaction, and is not the last file").at(end));
            } else if end < size {
                warn!("{name} ends in a torn transaction: leaving out {} bytes from offset {end}", size - end);
            }
        }
        Ok(())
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

/// Applies the commands from `start` on, and returns where the last whole transaction ends.
fn replay(file: &dyn File, name: &str, start: u64, dataset: &mut dyn Sink, progress: &Progress) -> Result<u64> {
    let (mut input, mut parser, mut args) = (file.reader_at(start), Parser::default(), Vec::new());
    let (mut unparsed, mut commands, mut chunk) = (BytesMut::new(), BytesMut::new(), vec![0; BATCH_LEN]);
    // The file offsets up to which it is parsed, and up to which it is whole transactions.
    let (mut parsed, mut whole, mut in_multi, mut db) = (start, start, false, 0);
    loop {
        let count = input.read(&mut chunk).in_file(name)?;
        if count == 0 {
            return Ok(whole);
        }
        progress.advance(count);
        unparsed.extend_from_slice(&chunk[..count]);
        let (applied, mut whole_len) = (whole, 0);
        while let Some(&first) = unparsed.first() {
            let damaged =
                |why: &dyn std::fmt::Display| Error::new(name, format!("the file is damaged: {why}")).at(parsed);
            args.clear();
            let len = match first {
                b'*' => parser.parse(&mut unparsed, 0, Limits::NONE, &mut args).map_err(|error| damaged(&error))?,
                // An annotation, such as a timestamp.
                b'#' => memchr::memchr(b'\n', &unparsed).map(|end| end + 1),
                _ => return Err(damaged(&"a command should start here")),
            };
            let Some(len) = len else { break };
            if let Some(command) = args.first().map(|span| &unparsed[span.clone()]) {
                in_multi = command.eq_ignore_ascii_case(b"multi") || in_multi && !command.eq_ignore_ascii_case(b"exec");
                commands.extend_from_slice(&unparsed[..len]);
            }
            unparsed.advance(len);
            parsed += len as u64;
            if !in_multi {
                (whole, whole_len) = (parsed, commands.len());
            }
        }
        apply_all(dataset, &mut db, &mut commands.split_to(whole_len)).map_err(|why| {
            Error::new(name, format!("a transaction from here on cannot be applied: {why}")).at(applied)
        })?;
    }
}
