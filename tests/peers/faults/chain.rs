//! A primary, a replica and a chained replica on three hosts, with no coordinator, through a partition and its healing.

use std::net::TcpStream;

use super::nemesis::{Direction, partition};
use super::network::{Host, isolate};
use super::node::Node;
use crate::support::{Client, Server};

#[test]
fn replicas_serve_through_a_partition_and_then_catch_up() {
    isolate("chain::replicas_serve_through_a_partition_and_then_catch_up", [1], |trial| {
        let mut nodes = Vec::<Node>::new();
        let [mut primary, mut replica, mut last] = [0, 1, 2].map(|number| {
            let upstream = nodes.last().map(|it| format!("--replicaof {} {}", it.host.ip(), it.server.port()));
            let server =
                Server::builder().args("--requirepass secret --masterauth secret --repl-ping-replica-period 1");
            let node = nodes.push_mut(Node::new(
                Host::plug_in(number),
                server.args(&upstream.unwrap_or_default()),
                &trial.folder,
            ));
            node.revive();
            node.server.wait_for_log("Ready to accept");
            let mut client = Client::over(TcpStream::connect(node.address()).unwrap());
            client.call("AUTH secret").is("OK");
            client
        });
        primary.load(include_str!("../../../docs/examples/ratelimit.lua"));
        primary.call("FCALL rl_allow 1 ada 10 600").is(1);
        last.wait_for_reply("FCALL_RO rl_peek 1 ada", "1");

        partition(nodes[0].host, &[nodes[1].host], Direction::Both);
        primary.call("FCALL rl_allow 1 ada 10 600").is(1);
        // Short only meanwhile, so that a busy machine cannot break a sound link.
        replica.call("CONFIG SET repl-timeout 2").is("OK");
        replica.wait_for_info("master_link_status", "down");
        replica.call("CONFIG SET repl-timeout 60").is("OK");
        assert_eq!(replica.call("FCALL_RO rl_peek 1 ada").int(), 1);

        nodes.iter().for_each(|node| node.host.listen_to_all());
        last.wait_for_reply("FCALL_RO rl_peek 1 ada", "2");
        assert_eq!([primary.info("sync_full"), primary.info("sync_partial_ok")], ["1", "1"]);
        "resumed".into()
    });
}
