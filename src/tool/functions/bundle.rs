//! A library and its modules as one source that any server loads, and back again.
//!
//! The library's own lines keep their numbers, so a server's error messages still point into its file. Each module
//! follows as a function, and the last line says how long each part is. The glue uses no global, as a library that is
//! loading has none.

use std::collections::BTreeMap;

use super::calls::Calls;
use super::files::tidy;

const OPENING: &str = "local require; local chunks = { ";
const CLOSING: &str = "end }
local loaded = {}
function require(name)
  if loaded[name] == nil then
    local value = chunks[name](name)
    loaded[name] = value == nil or value
  end
  return loaded[name]
end
chunks[1]()
";
/// Followed by the library's line count, and `name=count` for each module.
const INDEX: &str = "-- moonwake bundle 1: ";

/// The files that a library's code is made of.
#[derive(Clone)]
pub struct Parts {
    pub library: Vec<u8>,
    /// By the name that `require` is given.
    pub modules: BTreeMap<String, Vec<u8>>,
}

/// A line of a module, or of the library's own file.
#[derive(Clone, Copy)]
pub struct SourceLine<'a> {
    pub module: Option<&'a str>,
    pub line: u32,
}

/// A module's path from its library's folder, if `name` can be a module's.
pub fn module_path(name: &str) -> Option<String> {
    let is_plain = |step: &str| !step.is_empty() && step.chars().all(|it| it.is_alphanumeric() || "_-".contains(it));
    name.split(['.', '/']).all(is_plain).then(|| name.replace('.', "/") + ".lua")
}

fn lines(text: &[u8]) -> impl Iterator<Item = &[u8]> {
    text.trim_ascii_end().split(|byte| *byte == b'\n')
}

fn line_count(text: &[u8]) -> u32 {
    lines(text).count() as u32
}

/// With `...` comes a local named `arg`, which would hide a misspelt `args`.
fn function_head(body: &[u8]) -> &'static str {
    if Calls::in_source(body).uses_chunk_arguments() { "function(...)" } else { "function()" }
}

impl Parts {
    /// Takes a server's code apart. Anything but an untouched bundle is a library with no modules.
    pub fn of(code: &[u8]) -> Self {
        let code = tidy(code);
        let parts = Self::split(&code).filter(|parts| parts.join().trim_ascii_end() == code.trim_ascii_end());
        parts.unwrap_or(Self { library: code, modules: BTreeMap::new() })
    }

    fn split(code: &[u8]) -> Option<Self> {
        let mut index = str::from_utf8(lines(code).last()?).ok()?.strip_prefix(INDEX)?.split(' ');
        let mut rest = code.split_inclusive(|byte| *byte == b'\n');
        let (first, second) = (rest.next()?, rest.next()?.strip_prefix(OPENING.as_bytes())?);
        let second = second.get(memchr::memchr(b')', second)? + 2..)?;
        let mut take = |count| rest.by_ref().take(count).flatten().copied().collect::<Vec<_>>();
        let library = [first, second, &take(index.next()?.parse::<usize>().ok()?.checked_sub(2)?)].concat();
        let module = |entry: &str| {
            let (name, count) = entry.split_once('=').filter(|(name, _)| module_path(name).is_some())?;
            take(1);
            Some((name.to_owned(), take(count.parse().ok()?)))
        };
        Some(Self { library, modules: index.map(module).collect::<Option<_>>()? })
    }

    /// The code for a server. It depends on nothing but the parts' text.
    pub fn join(&self) -> Vec<u8> {
        if self.modules.is_empty() {
            return self.library.clone();
        }
        let (first, body) = self.library.split_at(memchr::memchr(b'\n', &self.library).map_or(0, |end| end + 1));
        let head = format!("{OPENING}{} ", function_head(&self.library));
        let mut code = [first, head.as_bytes(), body.trim_ascii_end(), b"\n"].concat();
        let mut index = format!("{INDEX}{}", line_count(&self.library));
        for (name, source) in &self.modules {
            // Lua 5.1 takes any byte in a string.
            let head = format!("end, ['{name}'] = {}\n", function_head(source));
            code.extend([head.as_bytes(), source.trim_ascii_end(), b"\n"].concat());
            index += &format!(" {name}={}", line_count(source));
        }
        [&code, CLOSING.as_bytes(), index.as_bytes(), b"\n"].concat()
    }

    /// Where a line of the joined code comes from. None for the glue.
    pub fn place(&self, mut line: u32) -> Option<SourceLine<'_>> {
        for (module, source) in self.files() {
            if line <= line_count(source) || self.modules.is_empty() {
                return (line > 0).then_some(SourceLine { module, line });
            }
            line -= line_count(source) + 1;
        }
        None
    }

    /// The library's own file, and then each module by its name.
    pub fn files(&self) -> impl Iterator<Item = (Option<&str>, &[u8])> {
        let modules = self.modules.iter().map(|(name, source)| (Some(name.as_str()), &source[..]));
        [(None, &self.library[..])].into_iter().chain(modules)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_parts_come_back_and_every_line_is_placed() {
        let pieces = ["x", "\n", "\nend, ['a'] = function()\n", "...", ")", " ", INDEX, "-- ", "3 a=1"];
        let mut random = fastrand::Rng::with_seed(1);
        let mut text =
            || (0..random.usize(..8)).map(|_| pieces[random.usize(..pieces.len())]).collect::<String>() + "y\n";
        for _ in 0..2000 {
            let modules = ["a", "b.c"].map(|name| (name.to_owned(), text().into_bytes())).into();
            let parts = Parts { library: format!("#!lua name=x\n{}", text()).into(), modules };
            let (code, mut placed) = (parts.join(), 0);
            assert!(Parts::of(&code).files().eq(parts.files()), "{}", code.escape_ascii());
            for (joined, SourceLine { module, line }) in
                lines(&code).zip(1..).filter_map(|(it, at)| Some((it, parts.place(at)?)))
            {
                let source = module.map_or(&parts.library, |name| &parts.modules[name]);
                assert!(joined.ends_with(lines(source).nth(line as usize - 1).unwrap()));
                placed += 1;
            }
            assert_eq!(placed, parts.files().map(|(_, source)| line_count(source)).sum::<u32>());
        }
    }

    #[test]
    fn an_edited_bundle_is_a_plain_library() {
        let parts =
            Parts { library: b"#!lua name=x\nx()\n".into(), modules: [("a".into(), b"return 1\n".into())].into() };
        let code = String::from_utf8(parts.join()).unwrap();
        for (old, new) in [("return 1", "\nreturn 1"), ("chunks[1]()", "x()"), ("a=1", "../a=1"), ("a=1", "a=99")] {
            assert!(Parts::of(code.replace(old, new).as_bytes()).modules.is_empty(), "{new}");
        }
    }
}
