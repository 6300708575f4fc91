//! `PUBLISH` across a cluster: the server where a message is published sends it to each of the others.
//!
//! Each has a queue and a task of its own, so a dead one holds nobody up. One request is on its way at a time, and
//! is sent again until it is answered. Its number lets the receiver deliver it only once.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use moonwake_resp::write_bulk;
use parking_lot::Mutex;
use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc};
use tokio_util::sync::{CancellationToken, DropGuard};
use tracing::warn;

use super::cluster::ShardLink;
use super::{Peer, Server, ServerFn};
use crate::cluster::ShardMember;
use crate::cluster::coordinator::ClusterView;
use crate::commands::Arity::AtLeast;
use crate::commands::{Command, Family, Flags, Topic};
use crate::engine::{Bundle, MAX_RELAY_BYTES, Spread, Transaction, deliver_relayed};
use crate::protocol::{Args, Error, Outcome, Reply, parse};

const REQUEST_BYTES: usize = 256 << 10;
const RETRY_PAUSE: Duration = Duration::from_millis(100);
/// A server that has been out of reach for so long does not get the messages of that time.
const MAX_AGE: Duration = Duration::from_secs(10);
const MAX_SENDERS: usize = 10_000;

pub const FAMILY: Family<ServerFn> = Family {
    group: Topic::Cluster,
    commands: &[Command::new("cluster|relay", receive as ServerFn)
        .arity(AtLeast(6))
        .flags(Flags::ADMIN.union(Flags::NO_SCRIPT).union(Flags::LOADING).union(Flags::STALE))
        .help("run-id number channel message [channel message ...]", "Between servers: delivers published messages.")],
};

/// The number of the latest request from each sender's run.
#[derive(Default)]
pub struct Receipts(Mutex<HashMap<[u8; 40], i64>>);

fn receive(peer: &mut Peer, tx: &mut Transaction, args: Args, reply: &mut dyn Reply) -> Outcome {
    let (Ok(sender), number, (messages, [])) = (args[2].try_into(), parse::integer(args[3])?, args[4..].as_chunks())
    else {
        return Err(Error::SYNTAX);
    };
    let receipts = &mut *peer.server.receipts.0.lock();
    if receipts.get(&sender).is_none_or(|latest| *latest < number) {
        messages.iter().try_for_each(|[channel, payload]| deliver_relayed(tx, channel, payload))?;
        if receipts.len() == MAX_SENDERS {
            receipts.clear();
        }
        receipts.insert(sender, number);
    }
    reply.ok();
    Ok(())
}

struct Queued {
    bundle: Arc<Bundle>,
    since: Instant,
    _room: OwnedSemaphorePermit,
}

/// Another server. Dropping this ends its task.
struct Recipient {
    node: ShardMember,
    is_in_own_shard: bool,
    queue: mpsc::UnboundedSender<Queued>,
    room: Arc<Semaphore>,
    is_overflowing: bool,
    _task: DropGuard,
}

impl Recipient {
    fn new(server: &Arc<Server>, shard: &str, node: ShardMember) -> Self {
        let is_in_own_shard = shard == server.engine.config().shard;
        let ((queue, queued), end) = (mpsc::unbounded_channel(), CancellationToken::new());
        tokio::spawn(end.clone().run_until_cancelled_owned(send_all(
            server.clone(),
            shard.into(),
            node.clone(),
            queued,
        )));
        let room = Arc::new(Semaphore::new(MAX_RELAY_BYTES));
        Self { node, is_in_own_shard, queue, room, is_overflowing: false, _task: end.drop_guard() }
    }

    fn offer(&mut self, bundle: &Arc<Bundle>) {
        if self.is_in_own_shard && bundle.spread == Spread::OtherShards {
            return;
        }
        let bytes = (bundle.arguments.capacity() + size_of::<(Bundle, Queued)>()).min(MAX_RELAY_BYTES);
        let room = self.room.clone().try_acquire_many_owned(bytes as u32);
        if room.is_err() && !self.is_overflowing {
            warn!(
                "Dropping published messages for {}:{}, which does not keep up",
                self.node.host, self.node.ports.port
            );
        }
        self.is_overflowing =
            room.is_err() || self.is_overflowing && self.room.available_permits() < MAX_RELAY_BYTES / 2;
        if let Ok(room) = room {
            let _ = self.queue.send(Queued { bundle: bundle.clone(), since: Instant::now(), _room: room });
        }
    }
}

/// Hands the published messages to the other servers' queues, for the life of the server.
pub async fn run(server: Arc<Server>) {
    let Some(coordinator) = &server.coordinator else { return };
    let (mut known, mut recipients) = (Arc::<ClusterView>::default(), HashMap::<String, Recipient>::new());
    loop {
        let mut backlog = server.engine.relay.take().await;
        if backlog.lost > 0 {
            warn!("{} published messages came too fast to go to the other servers", backlog.lost);
        }
        // As for subscribers here, a message must not speak of a write that could yet be lost.
        let is_of_primary = |bundle: &Bundle| bundle.spread == Spread::OtherShards;
        if backlog.bundles.iter().any(is_of_primary) && server.replication.until_confirmed().await.is_err() {
            backlog.bundles.retain(|bundle| !is_of_primary(bundle));
        }
        let view = coordinator.view();
        if !Arc::ptr_eq(&view, &known) {
            recipients = enlist(&server, &view, recipients);
            known = view;
        }
        for bundle in backlog.bundles.into_iter().map(Arc::new) {
            recipients.values_mut().for_each(|recipient| recipient.offer(&bundle));
        }
    }
}

fn enlist(server: &Arc<Server>, view: &ClusterView, mut old: HashMap<String, Recipient>) -> HashMap<String, Recipient> {
    let members = view.shards.values().flat_map(|shard| shard.members.iter().map(move |member| (shard, &member.node)));
    let others = members.filter(|(_, node)| node.id != server.node_id);
    others
        .map(|(shard, node)| {
            let kept = old.remove(&node.id).filter(|it| (&it.node.host, it.node.ports) == (&node.host, node.ports));
            (node.id.clone(), kept.unwrap_or_else(|| Recipient::new(server, &shard.name, node.clone())))
        })
        .collect()
}

async fn send_all(server: Arc<Server>, shard: String, node: ShardMember, mut queue: mpsc::UnboundedReceiver<Queued>) {
    let (mut link, mut trouble, mut next) = (None, None, Vec::<Queued>::new());
    while let Some(first) = queue.recv().await {
        next.push(first);
        let mut bytes = 0;
        while let Some(last) = next.last().filter(|_| bytes < REQUEST_BYTES) {
            bytes += last.bundle.arguments.len();
            let Ok(more) = queue.try_recv() else { break };
            next.push(more);
        }
        let is_fresh = |queued: &Queued| queued.since.elapsed() < MAX_AGE;
        if trouble.is_some() {
            next.retain(is_fresh);
        }
        let request = request(&server.admin.run_id, &next);
        while next.last().is_some_and(|last| trouble.is_none() || is_fresh(last)) {
            let was_linked = link.is_some();
            let send = async {
                let mut open = match link.take() {
                    Some(open) => open,
                    None => ShardLink::to_member(&shard, &node, server.engine.config()).await?,
                };
                open.call_encoded(&request).await.map(|_| open)
            };
            match send.await {
                Ok(open) => (link, trouble, next) = (Some(open), None, Vec::new()),
                // It may only have been closed as idle.
                Err(_) if was_linked => {}
                Err(error) => {
                    let cause = format!("{error:#}");
                    if trouble.replace(cause.clone()).as_ref() != Some(&cause) {
                        warn!("Cannot pass published messages on to {}:{}: {cause}", node.host, node.ports.port);
                    }
                    tokio::time::sleep(RETRY_PAUSE).await;
                }
            }
        }
        next.clear();
    }
}

fn request(run_id: &str, queued: &[Queued]) -> Vec<u8> {
    static NUMBER: AtomicU64 = AtomicU64::new(1);
    let count: usize = queued.iter().map(|it| it.bundle.count).sum();
    let (mut request, number) = (format!("*{}\r\n", 4 + 2 * count).into_bytes(), NUMBER.fetch_add(1, Relaxed));
    ["CLUSTER", "RELAY", run_id, &number.to_string()].iter().for_each(|word| write_bulk(&mut request, word.as_bytes()));
    queued.iter().for_each(|it| request.extend_from_slice(&it.bundle.arguments));
    request
}
