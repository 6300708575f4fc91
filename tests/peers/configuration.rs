//! What Redis and Valkey write about themselves starts this server.

use std::fs;

use moonwake::config::{Config, quote};

use crate::support::{Program, Server};

#[test]
fn every_setting_of_a_peer_loads_at_its_default() {
    for peer in Program::PEERS {
        let server = peer.start();
        for (name, value) in server.client().call("CONFIG GET *").pairs() {
            let line = format!("{} {}", name.text(), quote(value.bytes()));
            assert_eq!(
                Config::from_text(line.as_bytes(), &line).err().map(|error| error.to_string()),
                None,
                "{peer:?}"
            );
        }
    }
}

#[test]
fn a_peers_rewritten_config_and_saved_users_load() {
    for peer in Program::PEERS {
        let plain = peer.builder().config("rename-command FLUSHALL \"\"\n").start();
        let with_file = peer.builder().file("users.acl", "").args("--aclfile users.acl").start();
        for (source, save) in [(&plain, "CONFIG REWRITE"), (&with_file, "ACL SAVE")] {
            let mut client = source.client();
            let commands = client.call("COMMAND LIST").texts().into_iter();
            let categories = client.call("ACL CAT").texts().into_iter().map(|name| format!("@{name}"));
            let rules = commands.chain(categories).map(|name| format!(" -{name}")).collect::<String>();
            client.call(format!("ACL SETUSER app on >secret +@all {rules} (+get ~k)")).is("OK");
            client.call(save).is("OK");
        }
        let users = fs::read(with_file.dir().join("users.acl")).unwrap();
        for how in [
            Server::builder().config(fs::read(plain.config_path()).unwrap()),
            Server::builder().file("users.acl", users).args("--aclfile users.acl"),
        ] {
            let server = how.start();
            server.client().pipeline(["AUTH app secret", "GET k"])[1].is("nil");
        }
    }
}
