//! Libraries that belong to a cluster. A client's change is only tried here, and made once the cluster has ordered it.

use super::functions::libraries;
use super::swap::replace;
use crate::engine::{Caller, EngineFn, Transaction};
use crate::protocol::{Args, Discard, Error, Outcome, Reply};
use crate::scripting::Libraries;

/// A client's command that changes the libraries.
pub struct LibraryChange {
    handler: EngineFn,
    pub words: Vec<Vec<u8>>,
}

pub(super) fn change(handler: EngineFn, tx: &mut Transaction, args: Args, reply: &mut dyn Reply) -> Outcome {
    match tx.caller {
        _ if !tx.config().has_shards() => handler(tx, args, reply),
        Caller::Replay => handler(tx, args, reply),
        Caller::Client => {
            let frontend = tx.frontend.take().ok_or(Error::fixed("ERR This command needs a client connection"))?;
            frontend
                .change_libraries(tx, LibraryChange { handler, words: args.iter().map(|it| it.to_vec()).collect() });
            tx.frontend = Some(frontend);
            Ok(())
        }
        _ => Err(Error::fixed("ERR Libraries belong to the whole cluster, so they cannot change inside MULTI")),
    }
}

impl LibraryChange {
    /// The libraries as it would leave them. Nothing changes.
    pub fn outcome(&self, tx: &mut Transaction) -> Result<Libraries, Error> {
        let state = tx.state_mut()?;
        let before = state.catalogue.clone();
        state.effects.is_muted = true;
        let outcome = (self.handler)(tx, &Vec::from_iter(self.words.iter().map(Vec::as_slice)), &mut Discard);
        let state = tx.state_mut()?;
        state.effects.is_muted = false;
        let after = std::mem::replace(&mut state.catalogue, before).libraries;
        outcome.map(|()| after)
    }
}

/// Makes the libraries exactly these. They were accepted once, so no limit applies.
pub fn adopt_libraries(tx: &mut Transaction, sources: Vec<Vec<u8>>) -> Outcome {
    tx.exclusive()?.check_writable()?;
    let live = libraries(tx)?.clone();
    tx.caller = Caller::Replay;
    let outcome = replace(tx, live, |_| true, sources);
    tx.caller = Caller::Client;
    tx.commit();
    outcome
}
