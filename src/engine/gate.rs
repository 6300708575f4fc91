//! Whether a command may run just now. The checks come in Redis's order, which decides the error when several fail.

use super::{Access, Conditions, Entry, Transaction};
use crate::acl::Place;
use crate::commands::Flags;
use crate::protocol::{Args, Error, Outcome, Protocol, Reply};

pub const READ_ONLY: Error = Error::fixed("READONLY You can't write against a read only replica.");
pub const OUT_OF_MEMORY: Error = Error::fixed("OOM command not allowed when used memory > 'maxmemory'.");
pub const TOO_FEW_REPLICAS: Error = Error::fixed("NOREPLICAS Not enough good replicas to write.");
pub const LOADING: Error = Error::fixed("LOADING Redis is loading the dataset in memory");
pub const PRIMARY_DOWN: Error =
    Error::fixed("MASTERDOWN Link with MASTER is down and replica-serve-stale-data is set to 'no'.");

impl<'a> Transaction<'a> {
    #[inline]
    pub(super) fn admit(
        &mut self,
        entry: Option<&'a Entry>,
        args: Args,
        protocol: Protocol,
    ) -> Result<&'a Entry, Error> {
        let entry = entry.ok_or_else(|| self.engine.table.unknown(args))?;
        self.session.latest_command = Some(entry.spec.name);
        entry.check_arity(args)?;
        if self.session.needs_login && !entry.spec.flags.contains(Flags::NO_AUTH) && self.still_needs_login() {
            return Err(Error::fixed("NOAUTH Authentication required."));
        }
        if self.session.multi.is_open() && entry.spec.flags.contains(Flags::NO_MULTI) {
            return Err(Error::fixed("ERR Command not allowed inside a transaction"));
        }
        self.authorize(entry, args, Place::TopLevel)?;
        self.over_memory = self.config().maxmemory != 0 && !self.make_room();
        let is_unusual = self.over_memory
            || !self.engine.status.conditions().is_empty()
            || self.session.is_subscribed()
            || self.config().cluster_enabled
            || matches!(self.access, Access::None);
        if is_unusual {
            self.check_conditions(entry, args, protocol)?;
        }
        Ok(entry)
    }

    fn check_conditions(&mut self, entry: &Entry, args: Args, protocol: Protocol) -> Outcome {
        let flags = self.flags_of_call(entry, args);
        if self.config().cluster_enabled {
            self.check_slot(entry, args, flags)?;
        }
        if self.over_memory && flags.contains(Flags::DENY_OOM) {
            return Err(OUT_OF_MEMORY);
        }
        if flags.contains(Flags::WRITE) {
            self.check_writable()?;
        }
        if self.session.is_subscribed() && protocol == Protocol::Resp2 && !flags.contains(Flags::SUBSCRIBED) {
            return Err(Error::new(format!(
                "ERR Can't execute '{}': only (P|S)SUBSCRIBE / (P|S)UNSUBSCRIBE / PING / QUIT / RESET are allowed in \
                 this context",
                entry.spec.name
            )));
        }
        if self.is_stale() && !flags.contains(Flags::STALE) {
            return Err(PRIMARY_DOWN);
        }
        if self.engine.status.has(Conditions::LOADING) && !flags.contains(Flags::LOADING) {
            return Err(LOADING);
        }
        if matches!(self.access, Access::None) && !flags.contains(Flags::ALLOW_BUSY) {
            return Err(self.engine.status.busy_error());
        }
        // A script that is busy can be killed, pause or no pause.
        if self.engine.status.has(Conditions::WRITES_PAUSED) && self.state().is_ok() && self.engine.holds_back(flags) {
            (self.session.held_back, self.session.ends_turn) = (Some(flags), true);
            return Err(Error::fixed("ERR Clients are paused"));
        }
        Ok(())
    }

    /// A command's flags, adjusted for what this call of it will run.
    pub fn flags_of_call(&mut self, entry: &Entry, args: Args) -> Flags {
        match entry.spec.flags {
            flags if flags.contains(Flags::RUNS_SCRIPT) => self.flags_of_script_call(entry, args),
            flags if entry.is_exec() => self.session.multi.flags_for_exec(flags),
            flags => flags,
        }
    }

    /// Whether the disk, the replicas and the role allow a write.
    #[inline]
    pub fn check_writable(&self) -> Outcome {
        let conditions = self.engine.status.conditions();
        if conditions.is_empty() {
            Ok(())
        } else if conditions.contains(Conditions::DISK_FAILED) {
            Err(self.engine.status.disk_error())
        } else if conditions.contains(Conditions::REPLICA) {
            if self.config().replica_read_only { Err(READ_ONLY) } else { Ok(()) }
        } else if conditions.contains(Conditions::TOO_FEW_REPLICAS) {
            Err(TOO_FEW_REPLICAS)
        } else {
            Ok(())
        }
    }

    /// Whether this is a replica that has lost its primary and must not serve its data.
    #[inline]
    pub fn is_stale(&self) -> bool {
        self.engine.status.conditions().contains(Conditions::REPLICA | Conditions::LINK_DOWN)
            && !self.config().replica_serve_stale_data
    }

    /// Answers a command that was not admitted. That dooms an open `MULTI`.
    #[cold]
    pub(super) fn reject(&mut self, entry: Option<&Entry>, mut error: Error, reply: &mut dyn Reply) {
        if self.session.held_back.is_some() {
            return;
        }
        if let Some(entry) = entry {
            self.stats().commands[entry.id].rejected.add(1);
        }
        if entry.is_some_and(Entry::is_exec) {
            self.discard();
            // Cluster clients act on these two codes.
            if !matches!(error.code(), b"CROSSSLOT" | b"MOVED") {
                let reason = error.text().strip_prefix(b"ERR ").unwrap_or(error.text());
                error = Error::quoting("EXECABORT Transaction discarded because of: ", reason, "");
            }
        }
        self.session.multi.doom();
        self.answer_error(&error, reply);
    }
}
