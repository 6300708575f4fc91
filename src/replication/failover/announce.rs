//! The address that a server gives to the rest of its shard, and so to clients.

use std::net::IpAddr;

use tracing::{info, warn};

use crate::cluster::etcd::Etcd;
use crate::cluster::{Ports, ShardMember};
use crate::config::Config;

pub async fn myself(config: &Config, id: &str, etcd: &Etcd) -> ShardMember {
    let route = etcd.local_address().await;
    let given = config.cluster_announce_ip.clone().or(config.replica_announce_ip.clone());
    let host = given.unwrap_or_else(|| choose_host(config, route));
    let (ports, is_hidden) = (Ports::for_replication(config), !config.replica_announced);
    let me = ShardMember { id: id.into(), host, ports, is_hidden, offset: 0 };
    info!("This is node {id} of the shard {}, and others reach it at {}", config.shard, me.address());
    if me.host.parse().is_ok_and(|ip: IpAddr| ip.is_loopback()) && route.is_some_and(|route| !route.is_loopback()) {
        warn!(
            "etcd is on another network, from which no server can reach that address. Set bind or replica-announce-ip"
        );
    }
    me
}

/// `route` is the address by which this machine reaches etcd, and so probably the others too.
fn choose_host(config: &Config, route: Option<IpAddr>) -> String {
    let bound: Vec<_> = config.bind.iter().filter_map(|bind| bind.resolve(0).ok()).map(|it| it.ip()).collect();
    let listens_on =
        |ip: &IpAddr| bound.iter().any(|it| it == ip || it.is_unspecified() && it.is_ipv4() == ip.is_ipv4());
    let route = route.filter(listens_on);
    let mut named = bound.iter().copied().filter(|ip| !ip.is_unspecified());
    let public = route.into_iter().chain(named.clone()).find(|ip| !ip.is_loopback());
    public.or(route).or(named.next()).map_or("127.0.0.1".into(), |ip| ip.to_string())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_host_is_one_that_the_server_listens_on_and_others_can_reach() {
        for (bind, route, host) in [
            ("127.0.0.1 -::1", "127.0.0.1", "127.0.0.1"),
            ("127.0.0.1 -::1", "10.0.0.5", "127.0.0.1"),
            ("127.0.0.2", "127.0.0.1", "127.0.0.2"),
            ("* -::*", "10.0.0.5", "10.0.0.5"),
            ("* -::*", "127.0.0.1", "127.0.0.1"),
            ("127.0.0.1 10.1.0.5", "127.0.0.1", "10.1.0.5"),
            ("10.1.0.5 10.0.0.5", "10.0.0.5", "10.0.0.5"),
        ] {
            let config = Config::from_text(format!("bind {bind}").as_bytes(), "test").unwrap();
            assert_eq!(choose_host(&config, route.parse().ok()), host, "{bind} by {route}");
        }
    }
}
