//! The generator of random calls keeps up with the command table.

use moonwake::commands::{Flags, families};

use crate::support::{Generator, Server};

#[test]
fn every_command_has_a_template() {
    let mut generator = Generator::new(1);
    let names = families().flat_map(|family| family.commands).map(|command| command.spec.name);
    let missing: Vec<_> = names.filter(|name| generator.call_of(name).is_none()).collect();
    assert!(missing.is_empty(), "add these to tests/support/generator/templates.rs: {missing:?}");
}

#[test]
fn every_write_command_can_be_made_to_change_data() {
    let server = Server::start();
    let (mut client, mut generator) = (server.client(), Generator::new(1));
    let specs = families().flat_map(|family| family.commands).map(|command| command.spec);
    let mut writes: Vec<_> = specs.filter(|spec| spec.flags.contains(Flags::WRITE)).map(|spec| spec.name).collect();
    for _ in 0..100 {
        client.call("FLUSHALL");
        client.pipeline(generator.fill()).iter().for_each(|reply| _ = reply.succeeds());
        generator.random.shuffle(&mut writes);
        writes.retain(|name| {
            let before = client.info_int("rdb_changes_since_last_save");
            client.call(generator.call_of(name).expect("no template").args);
            client.info_int("rdb_changes_since_last_save") == before
        });
        if writes.is_empty() {
            return;
        }
    }
    panic!("no generated call of these changed anything: {writes:?}");
}

#[test]
fn no_malformed_call_brings_the_connection_down() {
    let server = Server::start();
    let (mut client, mut generator) = (server.client(), Generator::new(2));
    client.pipeline(generator.fill());
    for command in families().flat_map(|family| family.commands) {
        let mut call = generator.call_of(command.spec.name).expect("no template");
        call.args.truncate(12);
        let mut calls: Vec<_> = (1..call.args.len()).map(|len| call.args[..len].to_vec()).collect();
        for _ in 0..8 {
            generator.spoil(&mut call);
            calls.push(call.args.clone());
        }
        // In a transaction nothing blocks.
        client.pipeline(calls.into_iter().flat_map(|args| [vec!["MULTI".into()], args, vec!["EXEC".into()]]));
        client.call("PING").is("PONG");
    }
}
