//! A library, from a file or a server, and whole sets of them to and from servers.

use std::collections::{BTreeMap, HashMap};

use anyhow::{Context, Result};
use redis::{FromRedisValue, Value};
use sha1::{Digest, Sha1};

use super::files::tidy;
use crate::rdb::payload::dump_libraries;
use crate::scripting::Header;
use crate::tool::connection::Connection;

#[derive(Clone)]
pub struct Library {
    pub name: String,
    pub description: Option<String>,
    pub functions: Vec<String>,
    pub code: Vec<u8>,
}

/// By name.
pub type Libraries = BTreeMap<String, Library>;

impl Library {
    pub fn new(code: Vec<u8>, mut functions: Vec<String>) -> Result<Self, crate::protocol::Error> {
        let Header { name, description } = Header::parse(&code)?;
        let description = description.map(|text| String::from_utf8_lossy(&text).into_owned());
        functions.sort();
        Ok(Self { name, description, functions, code })
    }

    /// The code with nothing that an editor or a shell's `$(cat ...)` may have changed: it ends in one LF.
    pub fn comparable(&self) -> Vec<u8> {
        let mut code = tidy(&self.code);
        while code.pop_if(|last| *last == b'\n').is_some() {}
        code.push(b'\n');
        code
    }

    /// For a file with LF line ends, this is what `sha1sum` prints.
    pub fn hash(&self) -> String {
        hex::encode(Sha1::digest(self.comparable()))
    }
}

pub fn same(left: &Libraries, right: &Libraries) -> bool {
    left.values().map(Library::comparable).eq(right.values().map(Library::comparable))
}

pub fn fetch(server: &mut Connection) -> Result<Libraries> {
    type Fields = HashMap<String, Value>;
    fn take<T: FromRedisValue>(fields: &mut Fields, name: &str) -> Result<T> {
        Ok(T::from_redis_value(fields.remove(name).with_context(|| format!("no {name}"))?)?)
    }
    let parse = |mut fields: Fields| {
        let functions: Vec<Fields> = take(&mut fields, "functions")?;
        let names = functions.into_iter().map(|mut function| take(&mut function, "name")).collect::<Result<_>>()?;
        let library =
            Library::new(take(&mut fields, "library_code")?, names).map_err(|error| anyhow::anyhow!("{error}"))?;
        Ok((library.name.clone(), library))
    };
    let listed: Vec<Fields> = server.ask(redis::cmd("FUNCTION").arg("LIST").arg("WITHCODE"))?;
    let libraries = listed.into_iter().map(parse).collect::<Result<_>>();
    libraries.with_context(|| format!("{} lists a library that cannot be read", server.target))
}

pub enum Restore {
    /// The server's other libraries stay.
    Replace,
    /// The server is left with these libraries alone.
    Flush,
}

/// Loads all the libraries in one command, or none.
pub fn restore(server: &mut Connection, libraries: &Libraries, policy: Restore) -> Result<()> {
    let payload = dump_libraries(libraries.values().map(|library| &library.code));
    let policy = match policy {
        Restore::Replace => "REPLACE",
        Restore::Flush => "FLUSH",
    };
    server.ask(redis::cmd("FUNCTION").arg("RESTORE").arg(payload).arg(policy))
}
