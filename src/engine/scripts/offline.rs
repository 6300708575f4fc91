//! An engine with no server around it, on a clock that stands still: what specs run against.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::host::{self, UNKNOWN_IN_SCRIPT};
use crate::commands::{Spec, Topic};
use crate::config::Config;
use crate::effects::Encoded;
use crate::engine::gate::WRONG_ARITY_IN_SCRIPT;
use crate::engine::{Caller, Engine, Session, Transaction, upkeep};
use crate::protocol::{Args, Error, Protocol, RespReply};
use crate::scripting::{Alarm, Libraries, RandomState, Vm};

pub struct Offline {
    engine: Engine,
    /// Those that each test starts with.
    libraries: Libraries,
    session: Session,
    unix_micros: u64,
    counts_lines: bool,
    /// That of a new Lua state.
    first_random_state: RandomState,
}

impl Offline {
    /// `frontend_commands` are known, but refused. The libraries are there from the first [`Self::reset`].
    pub fn new(
        frontend_commands: impl Iterator<Item = (Topic, Spec)>,
        libraries: Libraries,
        counts_lines: bool,
    ) -> Self {
        let engine = Engine::new(Config::default(), frontend_commands);
        let (session, first_random_state) = Default::default();
        let mut offline = Self { engine, libraries, session, unix_micros: 0, counts_lines, first_random_state };
        offline.first_random_state = offline.with_vm(Vm::random_state);
        offline
    }

    fn with_transaction<T>(&mut self, work: impl FnOnce(&mut Transaction) -> T) -> T {
        let mut turn = pollster::block_on(self.engine.exclusive());
        let mut tx = turn.transaction(&mut self.session, None);
        tx.worker.clock.pretend(self.unix_micros);
        // Nobody else could wake a command that blocked.
        tx.caller = Caller::Exec;
        tx.begin();
        let result = work(&mut tx);
        drop(turn);
        self.engine.outbox.take(&mut Encoded::default());
        result
    }

    fn with_vm<T>(&mut self, work: impl FnOnce(&mut Vm) -> T) -> T {
        self.with_transaction(|tx| work(tx.worker.interpreter.vm(&tx.engine.scripts, &tx.worker.config)))
    }

    /// Gives the reply in RESP. It runs as a client's command, but an error is worded as for a script.
    pub fn call(&mut self, args: Args, protocol: Protocol) -> Result<Vec<u8>, Error> {
        if self.counts_lines {
            self.with_vm(Vm::count_lines);
        }
        let mut reply = RespReply::new(protocol);
        self.with_transaction(|tx| {
            let entry = tx.engine.table.find(args);
            drop(tx.execute(entry, args, &mut reply));
            match &reply.bytes[..] {
                _ if !entry.ok_or(UNKNOWN_IN_SCRIPT)?.spec.arity.accepts(args.len()) => Err(WRONG_ARITY_IN_SCRIPT),
                [b'-', error @ .., _, _] => Err(Error::new(error)),
                _ => Ok(reply.bytes),
            }
        })
    }

    /// For `redis.acl_check_cmd`.
    pub fn is_allowed(&mut self, args: Args) -> Result<bool, Error> {
        self.with_transaction(|tx| host::is_allowed(tx, args))
    }

    /// Leaves no data, script or local variable and nothing of the session. The libraries and the random numbers start
    /// afresh.
    pub fn reset(&mut self, unix_micros: u64) {
        self.session.leave(&self.engine);
        (self.session, self.unix_micros) = (Session::default(), unix_micros);
        for flush in [&[&b"FLUSHALL"[..]][..], &[b"SCRIPT", b"FLUSH"]] {
            self.call(flush, Protocol::Resp2).expect("a new session may flush");
        }
        pollster::block_on(self.engine.exclusive()).state_mut().catalogue.libraries = self.libraries.clone();
        let random_state = self.first_random_state;
        self.with_vm(|vm| vm.start_afresh(random_state));
        fastrand::seed(0);
    }

    /// The name of a function's library, unless a test has loaded that itself.
    pub fn library_of(&self, function: &[u8]) -> Option<&str> {
        let given = self.libraries.library_of(function)?;
        let mut turn = pollster::block_on(self.engine.exclusive());
        Arc::ptr_eq(given, turn.state_mut().catalogue.libraries.library_of(function)?).then_some(&given.name)
    }

    pub fn unix_micros(&self) -> u64 {
        self.unix_micros
    }

    /// Whatever is then overdue is deleted.
    pub fn set_time(&mut self, unix_micros: u64) {
        self.unix_micros = unix_micros;
        self.with_transaction(|tx| tx.exclusive().iter_mut().for_each(upkeep::expire_all));
    }

    /// Lets another thread end a call.
    pub fn alarm(&mut self) -> Arc<Alarm> {
        self.with_vm(Vm::alarm)
    }

    /// How often each line of a library has run since this was last asked.
    pub fn take_line_counts(&mut self) -> BTreeMap<u32, u64> {
        if self.counts_lines { self.with_vm(Vm::take_line_counts) } else { BTreeMap::new() }
    }
}
