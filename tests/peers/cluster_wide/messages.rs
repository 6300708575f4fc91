use super::shards;
use crate::support::{Client, EtcdCluster};

fn subscribed(mut client: Client) -> Client {
    client.call("SUBSCRIBE news").succeeds();
    client
}

fn expect(subscriber: &mut Client, payloads: impl Iterator<Item = String>) {
    payloads.for_each(|payload| subscriber.read().is(format!("[message, news, {payload}]")));
}

#[test]
fn a_message_reaches_every_server_once_and_in_order() {
    let etcd = EtcdCluster::start(1);
    let all = shards(&etcd, [2, 2], "--requirepass pw --masterauth pw", Some("AUTH pw"));
    let clients = || all.iter().flat_map(|shard| [shard.client(0), shard.client(1)]);
    let mut subscribers = Vec::from_iter(clients().map(subscribed));
    for (sender, mut publisher) in clients().enumerate() {
        let payloads = || (0..500).map(|n| format!("m{sender}-{n}"));
        publisher.pipeline(payloads().map(|payload| format!("PUBLISH news {payload}")));
        subscribers.iter_mut().for_each(|subscriber| expect(subscriber, payloads()));
    }
    let mut publisher = all[0].client(all[0].primary());
    publisher.eval("#!lua flags=atomic\nredis.call('PUBLISH', 'news', 'undone') error('no')", "0").fails_with("ERR");
    publisher.eval("return redis.call('PUBLISH', 'news', 'last')", "0").is(1);
    subscribers.iter_mut().for_each(|subscriber| expect(subscriber, ["last".into()].into_iter()));
}

#[test]
fn neither_a_frozen_server_nor_a_cut_link_holds_messages_up() {
    let etcd = EtcdCluster::start(1);
    let [a, b, c] = shards(&etcd, [1, 1, 1], "", None);
    let (mut publisher, mut subscriber, mut admin) = (a.client(0), subscribed(c.client(0)), c.client(0));
    b.nodes[0].pause();
    let payloads = || (0..80).map(|n| format!("m{n}-{}", "x".repeat(1 << 20)));
    for (index, payload) in payloads().enumerate() {
        publisher.call(["PUBLISH", "news", &payload]).is(0);
        if index % 10 == 0 {
            admin.call("CLIENT KILL TYPE normal").succeeds();
        }
        assert!(subscriber.read().items()[2].bytes() == payload.as_bytes(), "message {index} is another");
    }
    a.nodes[0].wait_for_log("Dropping published messages");
}
