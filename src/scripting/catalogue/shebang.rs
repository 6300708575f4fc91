//! The `#!lua` line that starts a library, and may start a script.

use moonwake_resp::split_words;

use crate::protocol::Error;
use crate::scripting::ScriptFlags;
use crate::text::without_byte_order_mark;

pub(in crate::scripting) const BAD_NAME: &str =
    "ERR Library names can only contain letters, numbers, or underscores(_) and must be at least one character long";

/// What a library's first line says.
pub struct LibraryHeader {
    pub name: String,
    pub description: Option<Vec<u8>>,
}

/// The Lua in `source`. It starts with the first line's break, so that line numbers hold.
pub(in crate::scripting) fn body(source: &[u8]) -> &[u8] {
    split(source).1
}

fn split(source: &[u8]) -> (Option<&[u8]>, &[u8]) {
    let source = without_byte_order_mark(source);
    if !source.starts_with(b"#!") {
        return (None, source);
    }
    let end = memchr::memchr(b'\n', source).or_else(|| memchr::memchr(b'\r', source));
    let (line, body) = source.split_at(end.unwrap_or(source.len()));
    (Some(line), body)
}

/// `None` for unbalanced quotes.
fn words(line: &[u8]) -> Option<Vec<Vec<u8>>> {
    let (mut buffer, mut spans) = (line.to_vec(), Vec::new());
    split_words(&mut buffer, 0..line.len(), &mut spans).ok()?;
    Some(spans.into_iter().map(|span| buffer[span].to_vec()).collect())
}

pub(in crate::scripting) fn valid_name(name: &[u8]) -> Option<&str> {
    let valid = !name.is_empty() && name.iter().all(|byte| byte.is_ascii_alphanumeric() || *byte == b'_');
    str::from_utf8(name).ok().filter(|_| valid)
}

impl ScriptFlags {
    /// What a script's first line declares.
    pub fn of_script(source: &[u8]) -> Result<ScriptFlags, Error> {
        let (Some(line), body) = split(source) else { return Ok(ScriptFlags::UNDECLARED) };
        if body.is_empty() {
            return Err(Error::fixed("ERR Invalid script shebang"));
        }
        let words = words(line).ok_or(Error::fixed("ERR Invalid engine in script shebang"))?;
        if words[0] != b"#!lua" {
            return Err(Error::quoting("ERR Unexpected engine in script shebang: ", &words[0], ""));
        }
        let mut flags = ScriptFlags::empty();
        for option in &words[1..] {
            let names = option.strip_prefix(b"flags=");
            let names = names.ok_or_else(|| Error::quoting("ERR Unknown lua shebang option: ", option, ""))?;
            for name in names.split(|byte| *byte == b',').filter(|_| !names.is_empty()) {
                let unknown = || Error::quoting("ERR Unexpected flag in script shebang: ", name, "");
                flags |= ScriptFlags::named(name).ok_or_else(unknown)?;
            }
        }
        Ok(flags)
    }
}

impl LibraryHeader {
    pub fn parse(source: &[u8]) -> Result<Self, Error> {
        if source.starts_with(b"\xff\xfe") || source.starts_with(b"\xfe\xff") {
            return Err(Error::fixed("ERR Missing library metadata: the source is UTF-16, save it as UTF-8"));
        }
        let (Some(line), body) = split(source) else { return Err(Error::fixed("ERR Missing library metadata")) };
        let words = words(line).filter(|_| !body.is_empty()).ok_or(Error::fixed("ERR Invalid library metadata"))?;
        let (mut name, mut description) = (None, None);
        for option in &words[1..] {
            let invalid = || Error::quoting("ERR Invalid metadata value given: ", option, "");
            let (key, value) = option.split_at(memchr::memchr(b'=', option).ok_or_else(invalid)?);
            let key = key.to_ascii_lowercase();
            let slot = match &*key {
                b"name" => &mut name,
                b"description" => &mut description,
                _ => return Err(invalid()),
            };
            if slot.replace(&value[1..]).is_some() {
                return Err(Error::quoting("ERR Invalid metadata value, ", &key, " argument was given multiple times"));
            }
        }
        let name = name.ok_or(Error::fixed("ERR Library name was not given"))?;
        let name = valid_name(name).ok_or(Error::fixed(BAD_NAME))?.to_owned();
        let engine = words[0].strip_prefix(b"#!").unwrap_or_default();
        if !engine.eq_ignore_ascii_case(b"lua") {
            return Err(Error::quoting("ERR Engine '", engine, "' not found"));
        }
        Ok(Self { name, description: description.map(<[u8]>::to_vec) })
    }
}
