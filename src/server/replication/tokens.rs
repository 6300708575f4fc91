//! Read-your-writes: a token names a point in the history, and any server can wait until it has applied that point.

use super::wait::{block, patience};
use super::{command, until};
use crate::commands::Arity::Exactly;
use crate::commands::{Command, Flags, Targets};
use crate::engine::Transaction;
use crate::protocol::{Args, Error, Outcome, Reply};
use crate::replication::{Token, Verdict};
use crate::server::{Peer, Server, ServerFn};

const FLAGS: Flags = Flags::NO_SCRIPT.union(Flags::SHARES).union(Flags::FAST);

pub const REPLTOKEN: Command<ServerFn> = command("repltoken", repltoken)
    .arity(Exactly(1))
    .flags(FLAGS)
    .help("", "Returns a token that covers everything this server has applied.");
pub const WAITTOKEN: Command<ServerFn> = command("waittoken", waittoken)
    .arity(Exactly(3))
    .flags(FLAGS.union(Flags::BLOCKING))
    .help("token timeout", "Waits until this server has applied all that a token covers.");

fn repltoken(peer: &mut Peer, tx: &mut Transaction, _: Args, reply: &mut dyn Reply) -> Outcome {
    tx.publish_effects();
    let unpublished = tx.state()?.effects.encoded.for_target(Targets::REPLICAS).map(<[u8]>::len).sum::<usize>();
    let mut state = peer.server.replication.state.lock();
    let published = tx.engine.outbox.offset();
    let offset = if unpublished > 0 && state.upstream.is_none() {
        // Inside `MULTI`, after a write. Transactions are applied whole, so any offset within this one covers it.
        state.tail.promised = published + unpublished as u64;
        state.tail.promised
    } else {
        // A failover that loses only heartbeats loses nothing.
        state.tail.last_write(published)
    };
    reply.bulk(state.history.token(offset).to_string().as_bytes());
    Ok(())
}

fn waittoken(peer: &mut Peer, tx: &mut Transaction, args: Args, reply: &mut dyn Reply) -> Outcome {
    let token = Token::parse(args[1]).ok_or(Error::fixed("ERR malformed token: expected a reply of REPLTOKEN"))?;
    let patience = patience(tx, args[2])?;
    tx.publish_effects();
    let judge =
        move |server: &Server| server.replication.state.lock().history.judge(token, server.engine.outbox.offset());
    let answer = move |server: &Server, reply: &mut dyn Reply| match judge(server) {
        Verdict::Applied => {
            reply.ok();
            Ok(())
        }
        Verdict::NotYet => Err(Error::fixed("TIMEOUT This server has not applied the token's writes yet")),
        Verdict::Diverged => Err(Error::fixed("DIVERGED A write that the token covers was lost in a failover")),
    };
    if judge(&peer.server) != Verdict::NotYet {
        return answer(&peer.server, reply);
    }
    let server = peer.server.clone();
    let decided = async move {
        until(&server.replication.progress, || (judge(&server) != Verdict::NotYet).then_some(Ok(()))).await
    };
    block(peer, tx, reply, patience, decided, answer)
}
