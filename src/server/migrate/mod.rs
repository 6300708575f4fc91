//! `MIGRATE`, which holds up only its own connection.
//!
//! A key is deleted here only if it is still what was sent. Any that were written meanwhile are sent again, with
//! writes paused for a moment, so that even a busy key moves and no write is lost.

mod target;

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::Mutex;
use tokio::time::Instant;

use self::target::{KeyCopy, MigrateTarget};
use super::net::Answer;
use super::{Peer, ServerFn};
use crate::commands::Arity::AtLeast;
use crate::commands::{Command, Family, Flags, KeyAccess, Keys, Topic, WriteTx};
use crate::engine::{Caller, Conditions, Engine, ExclusiveTurn, Pause, PauseCause, Transaction};
use crate::protocol::{Args, Error, Keyword, Outcome, Reply, parse};
use crate::store::EventClasses;

/// The longest that writes wait for the second sending.
const LONGEST_PAUSE: Duration = Duration::from_secs(1);

pub const FAMILY: Family<ServerFn> = Family {
    group: Topic::Keys,
    commands: &[Command::new("migrate", migrate as ServerFn)
        .arity(AtLeast(6))
        .keys(&[Keys::Found(find_keys)])
        .flags(Flags::WRITE.union(Flags::DANGEROUS))
        .help(
            "host port key index timeout-ms [COPY] [REPLACE] [AUTH password | AUTH2 username password] \
             [KEYS key [key ...]]",
            "Moves keys to another server. With KEYS, leave the first key empty.",
        )],
};

#[derive(Default)]
struct MigrateOptions<'a> {
    copies: bool,
    replaces: bool,
    login: Args<'a>,
    /// The position of the first key after `KEYS`.
    keys_from: Option<usize>,
}

impl<'a> MigrateOptions<'a> {
    fn parse(args: Args<'a>) -> Result<Self, Error> {
        let (mut options, mut at) = (Self::default(), 6);
        while let Some(option) = args.get(at).filter(|_| options.keys_from.is_none()) {
            at += 1;
            match &*Keyword::new(option) {
                b"COPY" => options.copies = true,
                b"REPLACE" => options.replaces = true,
                option @ (b"AUTH" | b"AUTH2") => {
                    options.login = args.get(at..at + if option == b"AUTH" { 1 } else { 2 }).ok_or(Error::SYNTAX)?;
                    at += options.login.len();
                }
                b"KEYS" if args[3].is_empty() => options.keys_from = Some(at),
                b"KEYS" => {
                    return Err(Error::fixed(
                        "ERR When using MIGRATE KEYS option, the key argument must be set to the empty string",
                    ));
                }
                _ => return Err(Error::SYNTAX),
            }
        }
        Ok(options)
    }

    fn key_positions(&self, args: Args) -> std::ops::Range<usize> {
        self.keys_from.map_or(3..4, |first| first..args.len())
    }
}

fn find_keys(args: Args, visit: &mut dyn FnMut(usize, KeyAccess)) {
    MigrateOptions::parse(args).unwrap_or_default().key_positions(args).for_each(|at| visit(at, KeyAccess::ReadWrite));
}

fn migrate(peer: &mut Peer, tx: &mut Transaction, args: Args, _: &mut dyn Reply) -> Outcome {
    let options = MigrateOptions::parse(args)?;
    let (millis, index) = (parse::integer(args[5])?, parse::integer(args[4])?);
    if tx.caller != Caller::Client {
        return Err(Error::fixed(
            "ERR MIGRATE is not allowed in a transaction or a script: the server would have to wait",
        ));
    }
    let (db, mut keys) = (tx.session.db, args[options.key_positions(args)].to_vec());
    keys.sort_unstable();
    keys.dedup();
    let keys = keys.into_iter().map(Box::from).collect();
    let target = MigrateTarget {
        host: String::from_utf8_lossy(args[1]).into_owned(),
        port: parse::integer(args[2])?.try_into().or(Err(Error::NOT_AN_INTEGER))?,
        tls: tx.config().tls_cluster.then(|| peer.server.admin.tls.load_full()),
        login: options.login.iter().map(|word| word.to_vec()).collect(),
        db: index,
        patience: Duration::from_millis(if millis > 0 { millis as u64 } else { 1000 }),
        dialect: tx.config().rdb_dialect.into(),
    };
    let transfer = KeyMigration { engine: peer.server.engine.clone(), db, target, copies: options.copies };
    // A task of its own, so that the keys do not stay on both servers when the client hangs up.
    let task = tokio::spawn(transfer.run(keys, options.replaces));
    peer.suspend_writer(tx, async {
        let outcome = task.await.unwrap_or(Err(Error::fixed("ERR MIGRATE was cut short")));
        Box::new(|reply: &mut dyn Reply| outcome.map(|status| reply.status(status))) as Answer
    });
    Ok(())
}

fn pack(tx: &mut WriteTx, keys: Vec<Box<[u8]>>) -> Vec<KeyCopy> {
    keys.into_iter().map(|key| KeyCopy { record: tx.open(&key).record().cloned(), key }).collect()
}

struct KeyMigration {
    engine: Arc<Engine>,
    db: usize,
    target: MigrateTarget,
    copies: bool,
}

impl KeyMigration {
    async fn run(self, keys: Vec<Box<[u8]>>, replaces: bool) -> Result<&'static [u8], Error> {
        /// One would take a key that another has moved for a deleted one, and delete it on the target too.
        static ONE_AT_A_TIME: Mutex<()> = Mutex::const_new(());

        let _alone = ONE_AT_A_TIME.lock().await;
        let mut parcels = self.write(self.engine.exclusive().await, |tx| pack(tx, keys)).await?;
        parcels.retain(|parcel| parcel.record.is_some());
        if parcels.is_empty() { Ok(b"NOKEY") } else { self.deliver(parcels, replaces).await.map(|()| &b"OK"[..]) }
    }

    async fn deliver(&self, parcels: Vec<KeyCopy>, replaces: bool) -> Outcome {
        let mut link = self.target.connect().await?;
        let (taken, outcome) = link.send(parcels, replaces).await;
        let changed = if self.copies { Vec::new() } else { self.remove_unchanged(taken, true).await? };
        if changed.is_empty() {
            return outcome;
        }
        let parcels = {
            let mut turn = self.engine.exclusive().await;
            let until = Some(Instant::now() + self.target.patience.min(LONGEST_PAUSE));
            self.engine.pause(PauseCause::Migration, Pause { all: false, until });
            let mut sole = turn.begin();
            let parcels = sole.write(self.db, |mut tx| pack(&mut tx, changed));
            sole.commit();
            parcels
        };
        let (taken, second) = link.send(parcels, true).await;
        let changed = self.remove_unchanged(taken, false).await?;
        match changed.first() {
            Some(key) => {
                Err(Error::quoting("TRYAGAIN '", key, "' kept changing. It stays here, and the target has an old copy"))
            }
            None => outcome.and(second),
        }
    }

    /// Deletes the keys that are still as they were sent, and returns the others.
    async fn remove_unchanged(&self, sent: Vec<KeyCopy>, is_first_round: bool) -> Result<Vec<Box<[u8]>>, Error> {
        let turn = self.engine.exclusive().await;
        if !is_first_round {
            self.engine.unpause(PauseCause::Migration);
        }
        self.write(turn, |tx| {
            let is_changed = |KeyCopy { key, record }: &KeyCopy| {
                let mut opened = tx.open(key);
                // The parcel shares the record, so any write has had to copy it.
                if opened.record().map(|it| it.key().as_ptr()) != record.as_ref().map(|it| it.key().as_ptr()) {
                    return true;
                }
                if opened.remove() {
                    opened.notify(EventClasses::GENERIC, "del");
                    tx.effect(&[b"DEL", key]);
                }
                false
            };
            sent.into_iter().filter(is_changed).map(|parcel| parcel.key).collect()
        })
        .await
    }

    async fn write<'e, T>(
        &'e self,
        mut turn: ExclusiveTurn<'e>,
        change: impl FnOnce(&mut WriteTx) -> T,
    ) -> Result<T, Error> {
        // A failover or an operator that has paused writes counts on there being none.
        while self.engine.status.has(Conditions::WRITES_PAUSED) {
            drop(turn);
            self.engine.until_released(Flags::WRITE).await;
            turn = self.engine.exclusive().await;
        }
        let mut sole = turn.begin();
        sole.check_writable()?;
        let result = sole.write(self.db, |mut tx| change(&mut tx));
        sole.commit();
        Ok(result)
    }
}
