//! Read-your-writes: a token names a point in the history, and any server can wait until it has applied that point.

use super::command;
use super::wait::{block, patience};
use crate::commands::Arity::Exactly;
use crate::commands::{Command, Flags};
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
    reply.bulk(peer.server.replication.token(tx)?.to_string().as_bytes());
    Ok(())
}

fn waittoken(peer: &mut Peer, tx: &mut Transaction, args: Args, reply: &mut dyn Reply) -> Outcome {
    let token = Token::parse(args[1]).ok_or(Error::fixed("ERR malformed token: expected a reply of REPLTOKEN"))?;
    let patience = patience(tx, args[2])?;
    tx.publish_effects();
    let answer = move |server: &Server, reply: &mut dyn Reply| match server.replication.judge(token) {
        Verdict::Applied => {
            reply.ok();
            Ok(())
        }
        Verdict::NotYet => Err(Error::fixed("TIMEOUT This server has not applied the token's writes yet")),
        Verdict::Diverged => Err(Error::fixed("DIVERGED A write that the token covers was lost in a failover")),
    };
    if peer.server.replication.judge(token) != Verdict::NotYet {
        return answer(&peer.server, reply);
    }
    let server = peer.server.clone();
    let decided = async move {
        server.replication.until_decided(token).await;
        Ok(())
    };
    block(peer, tx, reply, patience, decided, answer)
}
