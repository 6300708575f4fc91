//! Why a call was refused, and how its caller is told.

use crate::protocol::{Args, Error};

/// From the least telling to the most: of several selectors' refusals, the last in this order is reported.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Reason {
    Command,
    Database,
    Key,
    /// `SORT` was given a pattern of keys by a user who may not read every key.
    KeyPattern,
    Channel,
    Auth,
}

impl Reason {
    pub fn name(self) -> &'static str {
        match self {
            Self::Command => "command",
            Self::Database => "database",
            Self::Key | Self::KeyPattern => "key",
            Self::Channel => "channel",
            Self::Auth => "auth",
        }
    }
}

/// Where a call was made.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CallSite {
    TopLevel,
    /// While queueing.
    Multi,
    Exec,
    Script,
}

impl CallSite {
    pub fn name(self) -> &'static str {
        match self {
            Self::TopLevel => "toplevel",
            Self::Multi | Self::Exec => "multi",
            Self::Script => "lua",
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Denial {
    pub reason: Reason,
    /// The argument at fault.
    pub position: usize,
    pub command: &'static str,
}

impl Denial {
    /// The command, key or channel.
    pub fn object<'a>(&self, args: Args<'a>) -> &'a [u8] {
        if matches!(self.reason, Reason::Command | Reason::Database) {
            self.command.as_bytes()
        } else {
            args[self.position]
        }
    }

    /// A sentence that names the user and the object.
    pub fn explanation(&self, user: &[u8], args: Args) -> Vec<u8> {
        if self.reason == Reason::Database {
            return [b"User ", user, b" has no permissions to access this database"].concat();
        }
        let verb = if self.reason == Reason::Command { "run" } else { "access" };
        let (object, kind) = (self.object(args), self.reason.name().as_bytes());
        [b"User ", user, b" has no permissions to ", verb.as_bytes(), b" the '", object, b"' ", kind].concat()
    }

    pub fn error(&self, user: &[u8], args: Args, place: CallSite) -> Error {
        let why = match (self.reason, place) {
            (Reason::KeyPattern, _) => {
                let option = args[self.position - 1].to_ascii_uppercase();
                return Error::quoting("ERR ", &option, " option of SORT denied due to insufficient ACL permissions.");
            }
            (Reason::Database, _) => b"No permissions to access database".into(),
            (Reason::Command, CallSite::Exec) => b"no permission to execute the command or subcommand".into(),
            (Reason::Key, CallSite::Exec) => b"no permission to touch the specified keys".into(),
            (_, CallSite::Exec) => b"no permission to access one of the channels used as arguments".into(),
            (Reason::Command, _) => self.explanation(user, args),
            (reason, _) => format!("No permissions to access a {}", reason.name()).into_bytes(),
        };
        let start = match place {
            CallSite::TopLevel | CallSite::Multi => "NOPERM ",
            CallSite::Script => "ERR ACL failure in script: ",
            CallSite::Exec => {
                "NOPERM ACLs rules changed between the moment the transaction was accumulated and the EXEC call. \
                 This command is no longer allowed for the following reason: "
            }
        };
        Error::quoting(start, &why, "")
    }
}
