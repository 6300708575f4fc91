//! `moonwake status`, starting from a stock Sentinel.

use crate::support::{Pair, Program, Server, Workspace, wait_until};

#[test]
fn status_finds_the_servers_through_a_sentinel() {
    for (program, own_password) in [(Program::Redis, None), (Program::Valkey, Some("other"))] {
        let (mut pair, lone, work) = (Pair::start(), Server::start(), Workspace::new());
        for server in [&pair.primary, &pair.replica, &lone] {
            server.client().call("CONFIG SET masterauth secret requirepass secret").is("OK");
        }
        let watch = |name, server: &Server| {
            format!("sentinel monitor {name} 127.0.0.1 {} 2\nsentinel auth-pass {name} secret\n", server.port())
        };
        let config = format!("bind 127.0.0.1\n{}{}", watch("main", &pair.primary), watch("lone", &lone));
        let sentinel = program.builder().config(config).args("--sentinel").start();
        let mut client = sentinel.client();
        wait_until("the Sentinel knows the replica", || client.call("SENTINEL REPLICAS main").items().len() == 1);
        let mut status = format!("status --json redis://:secret@127.0.0.1:{}", sentinel.port());
        if let Some(password) = own_password {
            client.call(format!("ACL SETUSER default >{password}")).is("OK");
            status += &format!(" --sentinel-password {password}");
        }
        let servers = |options: &str, code| {
            let report = work.run(format!("{status} {options}")).exits(code).json();
            let describe = |it: &serde_json::Value| format!("{} {}", it["role"], it["address"]).replace('"', "");
            report["servers"].as_array().unwrap().iter().map(describe).collect::<Vec<_>>()
        };
        let main = [("primary", &pair.primary), ("replica", &pair.replica)]
            .map(|(role, server)| format!("{role} 127.0.0.1:{}", server.port()));

        assert_eq!(servers("--master main", 0), main);
        assert_eq!(servers("", 0).len(), 3);
        work.run(format!("{status} --master typo")).exits(1).says("watches no primary but").says("lone");
        pair.primary.kill();
        assert_eq!(servers("--master main", 1), main);
        assert_eq!(servers("--master lone", 0).len(), 1);
    }
}
