//! The clients that are shown every command.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use parking_lot::RwLock;

use super::redacted;
use crate::commands::Flags;
use crate::config::quote;
use crate::engine::{Caller, Client, Entry, Transaction};
use crate::protocol::{Args, Reply};

#[derive(Default)]
pub struct Monitors {
    any: AtomicBool,
    clients: RwLock<Vec<Arc<Client>>>,
}

impl Monitors {
    #[inline]
    pub fn any(&self) -> bool {
        self.any.load(Ordering::Relaxed)
    }

    pub fn set(&self, client: &Arc<Client>, watches: bool) {
        let mut clients = self.clients.write();
        clients.retain(|known| known.id != client.id);
        clients.extend(watches.then(|| client.clone()));
        self.any.store(!clients.is_empty(), Ordering::Relaxed);
    }

    pub(in crate::engine) fn show(&self, tx: &Transaction, entry: &Entry, args: Args) {
        if entry.spec.flags.contains(Flags::ADMIN) {
            return;
        }
        let source = match tx.caller {
            Caller::Script => "lua".into(),
            Caller::Replay => tx.config().replicaof.as_ref().map(ToString::to_string).unwrap_or_default(),
            _ => tx.session.client.details.lock().address.clone(),
        };
        let (seconds, micros) = (tx.unix_micros() / 1_000_000, tx.unix_micros() % 1_000_000);
        let start = format!("{seconds}.{micros:06} [{} {source}]", tx.session.db);
        let line = redacted(entry, args).fold(start, |line, arg| line + " " + &quote(arg));
        for client in self.clients.read().iter() {
            client.send(&tx.config().client_output_buffer_limit.pubsub, 0, |mail| mail.status(line.as_bytes()));
        }
    }
}
