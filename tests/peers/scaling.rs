//! What `docs/scaling.md` recommends: cluster clients that read from replicas.

use crate::support::{Pair, Server, run_app, wait_caught_up, wait_until};

const GREET: &str = "#!lua name=greet
redis.register_function{function_name = 'greet', flags = {'no-writes'},
  callback = function(keys) return redis.call('GET', keys[1]) end}";

#[test]
fn cluster_clients_send_reads_to_the_replicas() {
    let Pair { primary, replica } = Pair::with("--cluster-enabled yes");
    let replicas = [replica, Server::builder().args("--cluster-enabled yes").replica_of(&primary).start()];
    let mut client = primary.client();
    client.load(GREET);
    client.call("SET greeting hello").is("OK");
    wait_until("all are listed", || replicas[0].client().call("CLUSTER NODES").text().lines().count() == 3);
    for app in ["cluster_reads.py", "cluster_reads.js"] {
        for replica in &replicas {
            wait_caught_up(&mut client, &mut replica.client());
            replica.client().call("CONFIG RESETSTAT").is("OK");
        }
        run_app(app, [replicas[0].port()]);
        for replica in &replicas {
            for command in ["cmdstat_get", "cmdstat_fcall_ro"] {
                let stats = replica.client().try_info(command).unwrap_or_default();
                assert!(stats.starts_with("calls=") && !stats.starts_with("calls=0"), "{app} {command}: {stats}");
            }
        }
    }
    client.call("MGET python").is("['1']");
}
