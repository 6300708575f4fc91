//! Whether a command may run just now, whoever calls it.
//!
//! Each caller gets Redis's checks in Redis's order, which decides the error when several fail.

mod acl;
mod pause;
mod slots;

use std::sync::atomic::Ordering::Relaxed;

pub(super) use self::pause::Pauses;
pub use self::pause::{Pause, PauseCause};
pub use self::slots::SlotUse;
use super::scripts::flags_of_script_call;
use super::{Client, Conditions, Engine, Entry, Frontend, Session, State, Worker};
use crate::acl::{CallSite, User};
use crate::commands::{Flags, Topic};
use crate::protocol::{Args, Error, Outcome, Protocol};
use crate::scripting::ScriptFlags;

pub(super) const READ_ONLY: Error = Error::fixed("READONLY You can't write against a read only replica.");
pub(super) const WRONG_ARITY_IN_SCRIPT: Error =
    Error::fixed("ERR Wrong number of args calling Redis command from script");
const OUT_OF_MEMORY: Error = Error::fixed("OOM command not allowed when used memory > 'maxmemory'.");
const PRIMARY_DOWN: Error =
    Error::fixed("MASTERDOWN Link with MASTER is down and replica-serve-stale-data is set to 'no'.");

pub struct Gate<'g> {
    pub(super) engine: &'g Engine,
    pub(super) worker: &'g Worker,
    /// `None` while a script is busy.
    pub(super) state: Option<&'g State>,
    pub(super) frontend: Option<&'g dyn Frontend>,
    pub(super) over_memory: bool,
}

/// A caller, with what the gate has to know about it.
pub(super) enum Applicant<'r, 'p> {
    Client(&'r Session, Protocol),
    /// The command passed when it was queued, but the user's rules may have changed.
    Exec(&'r Session),
    /// Likewise since it blocked, in this database.
    Waiter(&'r Client, &'r User, usize),
    Script(&'r Session, &'r mut ScriptPass<'p>),
    Replay,
}

/// What a running script may do.
pub(super) struct ScriptPass<'r> {
    /// The `EVAL` or `FCALL` itself.
    pub command: Args<'r>,
    declared: ScriptFlags,
    read_only: bool,
    /// Once it has, nothing that happens to the server refuses a write and leaves the script half done.
    has_written: bool,
    slots: SlotUse,
}

pub(super) enum Refusal {
    Error(Error),
    /// A pause holds back calls with these flags. Only a client is ever told so.
    Paused(Flags),
    /// The call's slot is changing hands. Likewise.
    Held,
}

impl From<Error> for Refusal {
    fn from(error: Error) -> Self {
        Self::Error(error)
    }
}

impl From<Refusal> for Error {
    fn from(refusal: Refusal) -> Self {
        match refusal {
            Refusal::Error(error) => error,
            Refusal::Paused(_) => Error::fixed("ERR Clients are paused"),
            Refusal::Held => super::routing::UNSETTLED,
        }
    }
}

impl Gate<'_> {
    #[inline(always)]
    pub(super) fn admit(&self, applicant: Applicant, entry: &Entry, args: Args) -> Result<(), Refusal> {
        let verdict = match applicant {
            Applicant::Client(session, protocol) => self.check_client(session, protocol, entry, args),
            Applicant::Exec(session) => self.check_queued(session, entry, args).map_err(Refusal::Error),
            Applicant::Waiter(client, user, db) => {
                self.worker.slot.set(None);
                self.authorize_waiter(client, user, db, entry, args).map_err(Refusal::Error)
            }
            Applicant::Script(session, pass) => self.check_script(session, pass, entry, args).map_err(Refusal::Error),
            Applicant::Replay => {
                self.worker.slot.set(None);
                entry.check_arity(args).map_err(Refusal::Error)
            }
        };
        if let Err(Refusal::Error(_)) = verdict {
            self.engine.stats_of(self.worker).commands[entry.id].rejected.add(1);
        }
        verdict
    }

    #[inline(always)]
    fn check_client(&self, session: &Session, protocol: Protocol, entry: &Entry, args: Args) -> Result<(), Refusal> {
        entry.check_arity(args)?;
        if entry.is_debug {
            self.check_debug(session)?;
        }
        if session.needs_login && !entry.spec.flags.contains(Flags::NO_AUTH) {
            return Err(Error::fixed("NOAUTH Authentication required.").into());
        }
        if session.multi.is_open() && entry.spec.flags.contains(Flags::NO_MULTI) {
            return Err(Error::fixed("ERR Command not allowed inside a transaction").into());
        }
        self.authorize(session, CallSite::TopLevel, entry, args)?;
        let is_unusual = self.over_memory
            || !self.engine.status.conditions().is_empty()
            || session.is_subscribed()
            || self.worker.config.cluster_enabled && !slots::is_plainly_here(self, entry)
            || self.state.is_none();
        if is_unusual { self.check_conditions(session, protocol, entry, args) } else { Ok(()) }
    }

    #[inline(always)]
    fn check_queued(&self, session: &Session, entry: &Entry, args: Args) -> Outcome {
        self.authorize(session, CallSite::Exec, entry, args)?;
        if self.worker.config.cluster_enabled { slots::check_queued(self, entry, args) } else { Ok(()) }
    }

    fn check_conditions(
        &self,
        session: &Session,
        protocol: Protocol,
        entry: &Entry,
        args: Args,
    ) -> Result<(), Refusal> {
        let (flags, status) = (self.flags_of_call(session, entry, args), &self.engine.status);
        if self.worker.config.cluster_enabled {
            slots::check_client(self, session, entry, flags)?;
        }
        if self.over_memory && flags.contains(Flags::DENY_OOM) {
            return Err(OUT_OF_MEMORY.into());
        }
        if flags.contains(Flags::WRITE) {
            self.check_writable()?;
        }
        if session.is_subscribed() && protocol == Protocol::Resp2 && !flags.contains(Flags::SUBSCRIBED) {
            return Err(Refusal::Error(Error::new(format!(
                "ERR Can't execute '{}': only (P|S)SUBSCRIBE / (P|S)UNSUBSCRIBE / PING / QUIT / RESET are allowed in \
                 this context",
                entry.spec.name
            ))));
        }
        let is_ping = flags.contains(Flags::SUBSCRIBED) && status.has(Conditions::NOT_SERVING);
        if self.is_stale() && !flags.contains(Flags::STALE) && !is_ping {
            return Err(self.stale_error().into());
        }
        if status.has(Conditions::LOADING) && !flags.contains(Flags::LOADING) {
            return Err(Error::fixed("LOADING Redis is loading the dataset in memory").into());
        }
        if self.state.is_none() && !flags.contains(Flags::ALLOW_BUSY) {
            return Err(status.busy_error().into());
        }
        // A script that is busy can be killed, pause or no pause.
        if status.has(Conditions::WRITES_PAUSED) && self.state.is_some() && self.engine.holds_back(flags) {
            return Err(Refusal::Paused(flags));
        }
        Ok(())
    }

    /// Lets a script start. One that declares its flags is judged by them now, whatever its body does.
    #[inline(always)]
    pub(super) fn admit_script<'r>(
        &self,
        command: Args<'r>,
        declared: ScriptFlags,
        read_only: bool,
    ) -> Result<ScriptPass<'r>, Error> {
        let writes = !declared.intersects(ScriptFlags::NO_WRITES | ScriptFlags::UNDECLARED);
        if writes {
            if self.over_memory && !declared.contains(ScriptFlags::ALLOW_OOM) {
                return Err(OUT_OF_MEMORY);
            }
            self.check_writable()?;
        }
        if !declared.contains(ScriptFlags::ALLOW_STALE) && self.is_stale() {
            return Err(self.stale_error());
        }
        if declared.contains(ScriptFlags::NO_CLUSTER) && self.worker.config.cluster_enabled {
            return Err(Error::fixed("ERR Can not run script on cluster, 'no-cluster' flag is set."));
        }
        if writes && read_only {
            return Err(Error::fixed("ERR Can not execute a script with write flag using *_ro command."));
        }
        let read_only = read_only || declared.contains(ScriptFlags::NO_WRITES);
        Ok(ScriptPass { command, declared, read_only, has_written: false, slots: self.worker.call_slots.get() })
    }

    #[inline(always)]
    fn check_script(&self, session: &Session, pass: &mut ScriptPass, entry: &Entry, args: Args) -> Outcome {
        let flags = entry.spec.flags;
        if !entry.spec.arity.accepts(args.len()) {
            return Err(WRONG_ARITY_IN_SCRIPT);
        }
        if flags.contains(Flags::NO_SCRIPT) && !self.lets_test_scripts_call(session, entry) {
            return Err(Error::fixed("ERR This Redis command is not allowed from script"));
        }
        self.authorize(session, CallSite::Script, entry, args)?;
        if pass.declared.contains(ScriptFlags::ALLOW_STALE) && !flags.contains(Flags::STALE) && self.is_stale() {
            return Err(Error::fixed("ERR Can not execute the command on a stale replica"));
        }
        if pass.read_only && flags.intersects(Flags::WRITE | Flags::MAY_REPLICATE) {
            return Err(Error::fixed("ERR Write commands are not allowed from read-only scripts."));
        }
        if flags.contains(Flags::WRITE) && !pass.has_written {
            self.check_writable()?;
            if self.over_memory && flags.contains(Flags::DENY_OOM) && pass.declared.contains(ScriptFlags::UNDECLARED) {
                return Err(OUT_OF_MEMORY);
            }
            pass.has_written = true;
        }
        if self.worker.config.cluster_enabled { slots::check_script(self, session, pass, entry, args) } else { Ok(()) }
    }

    /// The switch for tests never allows a script or a transaction inside a script.
    #[cold]
    fn lets_test_scripts_call(&self, session: &Session, entry: &Entry) -> bool {
        self.engine.scripts.allow_all_commands.load(Relaxed)
            && !entry.spec.flags.intersects(Flags::RUNS_SCRIPT | Flags::NOT_QUEUED)
            && entry.group != Topic::Scripting
            && (!entry.is_debug || self.check_debug(session).is_ok())
    }

    #[cold]
    fn check_debug(&self, session: &Session) -> Outcome {
        if session.is_permitted(self.worker.config.enable_debug_command) {
            return Ok(());
        }
        Err(Error::fixed(
            "ERR DEBUG command not allowed. Start the server with enable-debug-command set to \"yes\", or to \"local\" \
             and connect from this machine.",
        ))
    }

    /// A command's flags, adjusted for what this call of it will run.
    pub(super) fn flags_of_call(&self, session: &Session, entry: &Entry, args: Args) -> Flags {
        match entry.spec.flags {
            flags if flags.contains(Flags::RUNS_SCRIPT) => flags_of_script_call(self.state, self.worker, entry, args),
            flags if entry.is_exec() => session.multi.flags_for_exec(flags),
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
            if self.worker.config.replica_read_only { Err(READ_ONLY) } else { Ok(()) }
        } else if conditions.contains(Conditions::TOO_FEW_REPLICAS) {
            Err(Error::fixed("NOREPLICAS Not enough good replicas to write."))
        } else {
            Ok(())
        }
    }

    /// Whether the log could take the open transaction as it stands.
    #[inline]
    pub(super) fn check_log_room(&self) -> Outcome {
        match self.state {
            Some(state) if state.effects.any() => self.engine.outbox.check_room(state.effects.encoded.bytes.len()),
            _ => Ok(()),
        }
    }

    /// Whether this server is out of touch with its primary or its shard, and must not serve its data.
    #[inline]
    fn is_stale(&self) -> bool {
        let conditions = self.engine.status.conditions();
        conditions.intersects(Conditions::LINK_DOWN | Conditions::NOT_SERVING)
            && (conditions.contains(Conditions::NOT_SERVING) || !self.worker.config.replica_serve_stale_data)
    }

    #[cold]
    fn stale_error(&self) -> Error {
        match (self.engine.status.has(Conditions::NOT_SERVING), self.worker.config.cluster_enabled) {
            (true, true) => Error::fixed("CLUSTERDOWN This server may no longer be the primary of its shard"),
            (true, false) => Error::fixed("MASTERDOWN This server may no longer be the primary. See INFO replication"),
            (false, _) => PRIMARY_DOWN,
        }
    }
}
