//! `CONFIG REWRITE`: bringing the config file in line with the running settings.
//!
//! Comments and the lines of unchanged settings stay as they are. Included files are never written.

use std::{fs, io};

use super::file::{lines, quote, replace_file, words_of};
use super::{Config, Line, LoadError, Setting};

const HEADING: &str = "# Written by CONFIG REWRITE";

impl Config {
    /// Rewrites the file that the server was started with.
    pub fn rewrite_file(&self) -> io::Result<()> {
        let path = self.file.as_ref().ok_or_else(|| io::Error::other("The server is running without a config file"))?;
        let old = match fs::read(path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Vec::new(),
            other => other?,
        };
        replace_file(path, &self.rewritten(&old, &path.to_string_lossy()).map_err(io::Error::other)?)
    }

    /// The text of a config file, changed so that it gives these settings.
    pub fn rewritten(&self, old: &[u8], name: &str) -> Result<Vec<u8>, LoadError> {
        let line_end = if old.ends_with(b"\r\n") { "\r\n" } else { "\n" };
        let changed = self.differences(&self.reread(old, name)?);
        let (mut text, mut replaced) = (Vec::new(), Vec::new());
        for line in lines(old) {
            let directive = words_of(line).unwrap_or_default().into_iter().next().unwrap_or_default();
            match Setting::named(&directive).filter(|setting| changed.iter().any(|it| it.name() == setting.name())) {
                Some(setting) if replaced.contains(&setting.name()) => {}
                Some(setting) => {
                    replaced.push(setting.name());
                    text.extend((self.line_for(setting) + line_end).bytes());
                }
                None if directive.eq_ignore_ascii_case(b"user") => {}
                None => text.extend([line.trim_ascii_end(), line_end.as_bytes()].concat()),
            }
        }

        // What still differs is absent from the file, or overridden by one that it includes.
        let so_far = self.reread(&text, name)?;
        let is_deleted = |line: &&Line| self.users.iter().all(|user| user.words[0] != line.words[0]);
        if let Some(line) = so_far.users.iter().find(is_deleted) {
            return Err(line.error("this user was deleted, but an included file is never written: remove the line"));
        }
        let mut added = Vec::new();
        for setting in self.differences(&so_far) {
            if setting.name() == "save" && !self.save.is_empty() {
                added.push("save \"\"".to_owned());
            }
            added.push(self.line_for(setting));
        }
        added.extend(self.users.iter().map(|user| line_of("user", user.words.iter().map(Vec::as_slice))));
        if !added.is_empty() && memchr::memmem::find(&text, HEADING.as_bytes()).is_none() {
            added.insert(0, HEADING.to_owned());
        }
        text.extend(added.into_iter().flat_map(|line| (line + line_end).into_bytes()));
        Ok(text)
    }

    pub fn differences(&self, other: &Self) -> Vec<&'static Setting> {
        Setting::all().filter(|setting| setting.value(self) != setting.value(other)).collect()
    }

    pub fn line_for(&self, setting: &Setting) -> String {
        line_of(setting.name(), setting.value(self).split(|byte| setting.is_list && *byte == b' '))
    }
}

/// A line of a config file.
pub fn line_of<'a>(name: &str, words: impl Iterator<Item = &'a [u8]>) -> String {
    words.fold(name.to_owned(), |line, word| {
        let is_plain = !word.is_empty() && word.iter().all(|byte| byte.is_ascii_graphic() && !b"\"'\\".contains(byte));
        format!("{line} {}", if is_plain { String::from_utf8_lossy(word).into_owned() } else { quote(word) })
    })
}
