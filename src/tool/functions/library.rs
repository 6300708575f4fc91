//! A library, from a file or a server, and whole sets of them to and from servers.

use std::collections::BTreeMap;

use anyhow::{Context, Result, anyhow};
use sha1::{Digest, Sha1};

use super::files::comparable;
use crate::rdb::payload::dump_libraries;
use crate::scripting::LibraryHeader;
use crate::tool::connection::{MapReply, ServerConnection};

#[derive(Clone)]
pub struct LibraryCode {
    pub name: String,
    pub description: Option<String>,
    pub functions: Vec<String>,
    pub code: Vec<u8>,
}

/// By name.
pub type Libraries = BTreeMap<String, LibraryCode>;

impl LibraryCode {
    pub fn new(code: Vec<u8>, mut functions: Vec<String>) -> Result<Self, crate::protocol::Error> {
        let LibraryHeader { name, description } = LibraryHeader::parse(&code)?;
        let description = description.map(|text| String::from_utf8_lossy(&text).into_owned());
        functions.sort();
        Ok(Self { name, description, functions, code })
    }

    pub fn comparable(&self) -> Vec<u8> {
        comparable(&self.code)
    }

    pub fn file_name(&self) -> String {
        format!("{}.lua", self.name)
    }

    /// For a file with LF line ends and no modules, this is what `sha1sum` prints.
    pub fn hash(&self) -> String {
        hex::encode(Sha1::digest(self.comparable()))
    }
}

/// Which of a server's libraries a release is about: those named, or all if none is.
#[derive(Clone, Default)]
pub struct ReleaseScope(pub Vec<String>);

impl ReleaseScope {
    pub fn covers(&self, library: &str) -> bool {
        self.0.is_empty() || self.0.iter().any(|name| name == library)
    }

    pub fn select(&self, libraries: &Libraries) -> Libraries {
        libraries.iter().filter(|(name, _)| self.covers(name)).map(|(name, it)| (name.clone(), it.clone())).collect()
    }

    /// `live`, with what is in scope made as in `wanted`. A library that differs only in its line ends stays as it is.
    pub fn apply(&self, live: &Libraries, wanted: &Libraries) -> Libraries {
        let mut next = self.select(wanted);
        for (name, library) in live {
            if !self.covers(name) || next.get(name).is_some_and(|new| new.comparable() == library.comparable()) {
                next.insert(name.clone(), library.clone());
            }
        }
        next
    }
}

/// The library of a function, named as `FCALL` takes it.
pub fn home_of<'a>(libraries: &'a Libraries, function: &str) -> Option<&'a LibraryCode> {
    let function = function.rsplit('.').next()?;
    libraries.values().find(|library| library.functions.iter().any(|name| name.eq_ignore_ascii_case(function)))
}

pub fn same(left: &Libraries, right: &Libraries) -> bool {
    left.values().map(LibraryCode::comparable).eq(right.values().map(LibraryCode::comparable))
}

/// As `FUNCTION DUMP` would give them.
pub fn payload<'a>(libraries: impl Iterator<Item = &'a LibraryCode>) -> Vec<u8> {
    dump_libraries(libraries.map(|library| &library.code))
}

pub fn list_command() -> redis::Cmd {
    redis::cmd("FUNCTION").arg("LIST").arg("WITHCODE").clone()
}

pub fn fetch(server: &mut ServerConnection) -> Result<Libraries> {
    let listed = server.ask(&list_command())?;
    from_list(listed).with_context(|| format!("{} lists a library that cannot be read", server.target))
}

/// Reads the reply to [`list_command`].
pub fn from_list(listed: Vec<MapReply>) -> Result<Libraries> {
    let parse = |mut library: MapReply| {
        let functions: Vec<MapReply> = library.take("functions")?;
        let names = functions.into_iter().map(|mut function| function.take("name")).collect::<Result<_>>()?;
        let library = LibraryCode::new(library.take("library_code")?, names).map_err(|error| anyhow!("{error}"))?;
        Ok((library.name.clone(), library))
    };
    listed.into_iter().map(parse).collect()
}
