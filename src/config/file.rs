//! Reading settings from config files and the command line.

use std::ffi::{OsStr, OsString};
use std::io::{self, Read, Write};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};
use std::{fs, mem};

use moonwake_resp::{UnbalancedQuotes, split_words};

use super::{Config, Setting};
use crate::text::{glob_matches, without_byte_order_mark};

/// Deeper than any real set-up, so reaching it means that a file includes itself.
const MAX_INCLUDE_DEPTH: usize = 16;

/// One line, naming the place and the cause.
#[derive(Debug, thiserror::Error)]
#[error("{place}: {problem}")]
pub struct LoadError {
    pub place: String,
    pub problem: String,
}

/// A line of a config or ACL file.
#[derive(Clone, PartialEq, Eq)]
pub struct Line {
    /// The file and line, for errors.
    pub place: String,
    pub words: Vec<Vec<u8>>,
}

impl Line {
    pub fn file(&self) -> &str {
        self.place.rsplit_once(':').map_or(&self.place, |(file, _)| file)
    }

    pub fn error(&self, problem: impl Into<String>) -> LoadError {
        LoadError { place: self.place.clone(), problem: problem.into() }
    }
}

impl Config {
    /// Reads `[config-file] [--key value ...]`, without the program's name. The file `-` is standard input.
    pub fn from_args(args: impl IntoIterator<Item = impl Into<OsString>>) -> Result<Self, LoadError> {
        let mut args = args.into_iter().map(|arg| arg.into().into_vec()).peekable();
        let mut loader = Loader::default();
        let failure = |problem: String| LoadError { place: "command line".into(), problem };
        match args.next_if(|arg| !arg.starts_with(b"--")).as_deref() {
            None => {}
            Some(b"-") => {
                let mut text = Vec::new();
                io::stdin().read_to_end(&mut text).map_err(|error| failure(error.to_string()))?;
                loader.read_text(&text, "standard input")?;
            }
            Some(path) => {
                let path = Path::new(OsStr::from_bytes(path));
                loader.read_file(path, "command line")?;
                loader.config.file = Some(std::path::absolute(path).map_err(|error| failure(error.to_string()))?);
            }
        }
        while let Some(option) = args.next() {
            // A whole directive may come as one argument: "--port 6380".
            let option = option.strip_prefix(b"--").unwrap_or(&option);
            let mut words = words_of(option).map_err(|error| failure(error.to_string()))?;
            // The first value may itself start with dashes. Only `--save` can do without one.
            if words.len() == 1 && !option.eq_ignore_ascii_case(b"save") {
                words.extend(args.next());
            }
            words.extend(std::iter::from_fn(|| args.next_if(|arg| !arg.starts_with(b"--"))));
            loader.apply(&words, "command line")?;
            loader.config.is_replicaof_an_argument |=
                Setting::named(&words[0]).is_some_and(|it| it.name() == "replicaof");
        }
        Ok(loader.config)
    }

    /// Reads the text of a config file; `name` stands for it in errors.
    pub fn from_text(text: &[u8], name: &str) -> Result<Self, LoadError> {
        Self::default().reread(text, name)
    }

    /// The same, with relative paths starting where they did for these settings.
    pub(super) fn reread(&self, text: &[u8], name: &str) -> Result<Self, LoadError> {
        let mut loader = Loader::default();
        loader.config.dir.clone_from(&self.started_in);
        loader.read_text(text, name)?;
        Ok(loader.config)
    }
}

#[derive(Default)]
struct Loader {
    config: Config,
    depth: usize,
    /// The first `save` replaces the default, and later ones add to it.
    has_seen_save: bool,
}

impl Loader {
    fn read_file(&mut self, path: &Path, asked_at: &str) -> Result<(), LoadError> {
        let name = printable(path.as_os_str().as_bytes());
        let failure = |problem| LoadError { place: asked_at.into(), problem };
        if self.depth == MAX_INCLUDE_DEPTH {
            return Err(failure(format!("{name} includes itself")));
        }
        let text = fs::read(path).map_err(|error| failure(format!("cannot read {name}: {error}")))?;
        self.depth += 1;
        self.read_text(&text, &name)?;
        self.depth -= 1;
        Ok(())
    }

    fn read_text(&mut self, text: &[u8], name: &str) -> Result<(), LoadError> {
        lines_of_words(text, name, words_of)?.into_iter().try_for_each(|line| self.apply(&line.words, &line.place))
    }

    fn apply(&mut self, words: &[Vec<u8>], place: &str) -> Result<(), LoadError> {
        let failure = |problem| LoadError { place: place.into(), problem };
        let Some((name, values)) = words.split_first() else { return Err(failure("a setting has no name".into())) };
        match (&name.to_ascii_lowercase()[..], values) {
            (b"include", [pattern]) => {
                let paths = expand(&self.config.dir.join(OsStr::from_bytes(pattern)));
                paths.iter().try_for_each(|path| self.read_file(path, place))
            }
            (b"user", [_, ..]) => {
                self.config.users.push(Line { place: place.into(), words: values.to_vec() });
                Ok(())
            }
            (b"rename-command", [_, _]) => {
                self.config.renames.push(Line { place: place.into(), words: values.to_vec() });
                Ok(())
            }
            (b"include" | b"user" | b"rename-command", _) => {
                Err(failure(format!("'{}': wrong number of arguments", printable(name))))
            }
            (b"loadmodule", _) => Err(failure("'loadmodule': modules are not supported".into())),
            _ => {
                let setting =
                    Setting::named(name).ok_or_else(|| failure(format!("unknown setting '{}'", printable(name))))?;
                self.set(setting, values).map_err(|reason| failure(format!("'{}': {reason}", setting.name())))
            }
        }
    }

    fn set(&mut self, setting: &Setting, values: &[Vec<u8>]) -> Result<(), String> {
        let is_save = setting.name() == "save";
        self.config.is_bind_given |= setting.name() == "bind";
        match values {
            [] if !is_save => return Err("a value is missing".into()),
            [_, _, ..] if !setting.is_list => {
                return Err("takes one value: quote it if it has spaces, and put comments on their own lines".into());
            }
            _ => {}
        }
        let mut text = values.join(&b' ');
        if is_save && mem::replace(&mut self.has_seen_save, true) && !text.is_empty() {
            text = [setting.value(&self.config), text].join(&b' ');
        }
        (setting.read)(&mut self.config, &text)
    }
}

/// The files that a path names when its last part may hold wildcards, in order of name.
fn expand(path: &Path) -> Vec<PathBuf> {
    let pattern = path.file_name().unwrap_or_default().as_bytes();
    let Some(folder) = path.parent().filter(|_| pattern.iter().any(|byte| b"*?[".contains(byte))) else {
        return vec![path.to_owned()];
    };
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    let is_wanted = |name: &[u8]| glob_matches(pattern, name) && !name.starts_with(b".");
    let mut paths: Vec<_> = entries.filter(|it| is_wanted(it.file_name().as_bytes())).map(|it| it.path()).collect();
    paths.sort();
    paths
}

/// Each line with its end, which may be LF, CRLF or CR.
pub(super) fn lines(text: &[u8]) -> impl Iterator<Item = &[u8]> {
    without_byte_order_mark(text).chunk_by(|byte, next| *byte != b'\n' && (*byte != b'\r' || *next == b'\n'))
}

/// Splits a file into its lines that are neither blank nor comments, and those into words.
pub fn lines_of_words(
    text: &[u8],
    name: &str,
    split: impl Fn(&[u8]) -> Result<Vec<Vec<u8>>, UnbalancedQuotes>,
) -> Result<Vec<Line>, LoadError> {
    if text.contains(&0) {
        return Err(LoadError { place: name.into(), problem: "this is not UTF-8 text (is it UTF-16?)".into() });
    }
    let mut found = Vec::new();
    for (line, number) in lines(text).zip(1..).filter(|(line, _)| !line.trim_ascii_start().starts_with(b"#")) {
        let place = format!("{name}:{number}");
        match split(line) {
            Ok(words) if words.is_empty() => {}
            Ok(words) => found.push(Line { place, words }),
            Err(error) => return Err(LoadError { place, problem: error.to_string() }),
        }
    }
    Ok(found)
}

pub(super) fn words_of(line: &[u8]) -> Result<Vec<Vec<u8>>, UnbalancedQuotes> {
    let (mut buffer, mut spans) = (line.to_vec(), Vec::new());
    split_words(&mut buffer, 0..line.len(), &mut spans)?;
    Ok(spans.into_iter().map(|span| buffer[span].to_vec()).collect())
}

fn printable(bytes: &[u8]) -> String {
    String::from_utf8_lossy(bytes).escape_debug().to_string()
}

/// Writes any bytes as one word in double quotes, in ASCII.
pub fn quote(word: &[u8]) -> String {
    let mut quoted = String::from('"');
    for byte in word {
        match byte {
            b'\'' => quoted.push('\''),
            0x07 => quoted.push_str("\\a"),
            0x08 => quoted.push_str("\\b"),
            _ => quoted.extend(byte.escape_ascii().map(char::from)),
        }
    }
    quoted + "\""
}

/// Replaces a file whole or not at all, keeping its permissions. A new file is readable only by its owner.
pub fn replace_file(path: &Path, contents: &[u8]) -> io::Result<()> {
    // Write through a symbolic link, not over it.
    let path = fs::canonicalize(path).or_else(|_| std::path::absolute(path))?;
    let folder = path.parent().unwrap_or(&path);
    let mut file = tempfile::NamedTempFile::new_in(folder)?;
    file.write_all(contents)?;
    if let Ok(old) = fs::metadata(&path) {
        file.as_file().set_permissions(old.permissions())?;
    }
    file.as_file().sync_all()?;
    file.persist(&path)?;
    fs::File::open(folder)?.sync_all()
}
