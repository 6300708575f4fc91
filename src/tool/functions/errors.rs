//! A function's errors as a server keeps them, and the files and lines that they stand for.

use std::fmt;
use std::path::Path;

use anyhow::Result;
use serde::Serialize;
use walkdir::WalkDir;

use super::bundle::Parts;
use super::calls::Calls;
use super::files;
use super::library::{LibraryCode, fetch, home_of};
use super::modules::{Sources, find_module};
use crate::scripting::{LibraryHeader, inspect_library};
use crate::tool::connection::{MapReply, ServerConnection};
use crate::tool::output::{FAINT, printable};

/// How far a library's file is looked for, below the current folder.
const SEARCH_DEPTH: usize = 4;
const SEARCH_ENTRIES: usize = 5000;
const LONGEST_SOURCE: usize = 160;

/// An entry of `FUNCTION ERRORS`.
pub struct ListedError {
    pub function: String,
    pub message: Vec<u8>,
    pub is_crash: bool,
    pub count: u64,
    pub unix_millis: u64,
    /// In the library's code, innermost first.
    pub lines: Vec<u32>,
}

pub fn errors_in(reply: Vec<MapReply>) -> Result<Vec<ListedError>> {
    let parse = |mut entry: MapReply| {
        Ok(ListedError {
            function: entry.take("function")?,
            message: entry.take("error")?,
            is_crash: entry.take("crashed")?,
            count: entry.take("count")?,
            unix_millis: entry.take("unix_ms")?,
            lines: entry.take("traceback")?,
        })
    };
    reply.into_iter().map(parse).collect()
}

/// A crash's error without the places that it names, which are lines of the bundle. A traceback gives the real ones.
pub fn without_places(error: &str) -> String {
    let text = error.rsplit_once(" script: ").filter(|(_, end)| end.contains(", on @")).map_or(error, |(text, _)| text);
    let after_line = text.strip_prefix("ERR user_function:").and_then(|rest| rest.split_once(": "));
    after_line.map_or(text, |(_, cause)| cause).into()
}

/// Where `function` has just raised this error. Nothing if it returned it.
pub fn traceback_of(server: &mut ServerConnection, function: &str, error: &[u8]) -> Vec<Frame> {
    let text = String::from_utf8_lossy(error);
    let Some((_, named)) = text.rsplit_once(", on @") else { return Vec::new() };
    let kept = server.ask(redis::cmd("FUNCTION").arg("ERRORS").arg(function)).and_then(errors_in).unwrap_or_default();
    let lines = kept.into_iter().find(|kept| error.starts_with(&kept.message)).map(|kept| kept.lines);
    // Redis keeps no errors, and this user may not be allowed to see them, but the error itself names one line.
    let named = named.strip_prefix("user_function:").and_then(|line| line.trim_end_matches('.').parse().ok());
    let lines = lines.unwrap_or_else(|| named.into_iter().collect());
    Sources::on_server(server, function).map(|sources| sources.traceback(function, &lines)).unwrap_or_default()
}

/// A line of a traceback.
#[derive(Clone, Serialize)]
pub struct Frame {
    pub file: String,
    pub line: u32,
    pub source: String,
}

impl Frame {
    pub fn new(file: &Path, line: u32, text: &[u8]) -> Self {
        let source =
            text.split(|byte| *byte == b'\n').nth((line as usize).saturating_sub(1)).unwrap_or_default().trim_ascii();
        let source = String::from_utf8_lossy(&source[..source.len().min(LONGEST_SOURCE)]).into();
        Self { file: file.display().to_string(), line, source }
    }

    /// `file:line`
    pub fn place(&self) -> String {
        format!("{}:{}", printable(&self.file), self.line)
    }
}

impl fmt::Display for Frame {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "at {}: {FAINT}{}{FAINT:#}", self.place(), printable(&self.source))
    }
}

impl Sources {
    /// For a server's library. Its file is the one below the current folder that has its name, if there is one.
    pub fn of_loaded(library: &LibraryCode) -> Self {
        let parts = Parts::of(&library.code);
        let is_skipped = |name: &str| name.starts_with('.') || ["node_modules", "target"].contains(&name);
        let entries = WalkDir::new(".").max_depth(SEARCH_DEPTH).sort_by_file_name().into_iter();
        let entries =
            entries.filter_entry(|entry| entry.depth() == 0 || !is_skipped(&entry.file_name().to_string_lossy()));
        let paths = entries
            .take(SEARCH_ENTRIES)
            .flatten()
            .filter(|entry| entry.file_type().is_file())
            .map(walkdir::DirEntry::into_path);
        let namesakes = paths.filter(|path| files::is_lua(path)).filter_map(|path| {
            let source = files::read(&path)
                .ok()
                .filter(|it| LibraryHeader::parse(it).is_ok_and(|it| it.name == library.name))?;
            Some((
                files::comparable(&source) != files::comparable(&parts.library),
                path.strip_prefix(".").ok()?.to_owned(),
            ))
        });
        let file = namesakes.min().map_or(library.file_name().into(), |(_, path)| path);
        let module_file =
            |name: &String| (name.clone(), find_module(files::folder_of(&file), name).unwrap_or_default());
        Self { module_files: parts.modules.keys().map(module_file).collect(), file, parts }
    }

    /// The same, for the library that has this function, if this user may see it.
    pub fn on_server(server: &mut ServerConnection, function: &str) -> Option<Self> {
        home_of(&fetch(server).ok()?, function).map(Self::of_loaded)
    }

    /// None for a line of a bundle's glue.
    pub fn frame(&self, line: u32) -> Option<Frame> {
        let ((file, own_line), module) = (self.place(line)?, self.parts.place(line)?.module);
        Some(Frame::new(file, own_line, module.map_or(&self.parts.library, |name| &self.parts.modules[name])))
    }

    /// Lua forgets a function that ends in a call. The one that was registered is put back, as the code shows it.
    pub fn traceback(&self, function: &str, lines: &[u32]) -> Vec<Frame> {
        let Some(outermost) = lines.last() else { return Vec::new() };
        let (code, name) = (self.parts.join(), function.rsplit('.').next().unwrap_or_default());
        let registered = inspect_library(&code).functions.into_iter().find(|it| it.name.eq_ignore_ascii_case(name));
        let forgotten = registered.map(|it| it.callback_lines).filter(|callback| !callback.contains(outermost));
        let forgotten = forgotten.map(|callback| match Calls::in_source(&code).tail_calls(&callback)[..] {
            [only] => only,
            _ => *callback.start(),
        });
        lines.iter().chain(&forgotten).filter_map(|line| self.frame(*line)).collect()
    }
}
