//! `moonwake up`

use std::io::{BufRead, BufReader};
use std::net::TcpStream;
use std::process::{Child, ChildStdout, Stdio};

use rustix::process::{Pid, Signal, kill_process};

use crate::support::{Client, Port, Server, Workspace, wait_until};

const EXAMPLES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/docs/examples");

struct Up {
    process: Child,
    _output: BufReader<ChildStdout>,
}

impl Up {
    fn start(work: &Workspace, options: &str) -> Self {
        let mut process = work.command(&format!("up {options}")).stdout(Stdio::piped()).spawn().unwrap();
        let mut output = BufReader::new(process.stdout.take().unwrap());
        let is_ready = (&mut output).lines().any(|line| line.unwrap().starts_with("Ready"));
        let up = Self { process, _output: output };
        assert!(is_ready, "up ended early");
        up
    }

    fn stop(&mut self, signal: Signal) -> Option<i32> {
        kill_process(Pid::from_child(&self.process), signal).unwrap();
        self.process.wait().unwrap().code()
    }
}

impl Drop for Up {
    fn drop(&mut self) {
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}

fn is_closed(port: &Port) -> bool {
    TcpStream::connect(("127.0.0.1", port.number)).is_err()
}

#[test]
fn up_serves_the_examples_and_keeps_its_folder_across_runs() {
    let (work, ports) = (Workspace::new(), Port::reserve_run(3));
    let options = format!("--port {} --replicas 2 --dir data", ports[0].number);
    let call = |port: &Port, line| work.run(format!("call --url redis://127.0.0.1:{} {line}", port.number));

    let mut up = Up::start(&work, &format!("{options} --load '{EXAMPLES}'"));
    for allowed in ["1\n", "1\n", "0\n"] {
        assert_eq!(call(&ports[0], "rl_allow user:1 , 2 600").exits(0).out, allowed);
    }
    for replica in &ports[1..] {
        Client::connect(replica.number).wait_for_reply("FCALL_RO rl_peek 1 user:1", "3");
    }
    call(&ports[1], "inventory.deduct tea , 1").exits(1).says("is a replica");
    assert_eq!(up.stop(Signal::INT), Some(0));
    assert!(ports.iter().all(is_closed));

    let mut up = Up::start(&work, &options);
    assert_eq!(call(&ports[1], "rl_peek user:1").exits(0).out, "3\n");
    assert_eq!(up.stop(Signal::TERM), Some(0));
    assert!(ports.iter().all(is_closed));
}

#[test]
fn no_server_outlives_a_killed_up() {
    let (work, ports) = (Workspace::new(), Port::reserve_run(2));
    Up::start(&work, &format!("--port {} --dir data", ports[0].number)).stop(Signal::KILL);
    wait_until("the servers are gone", || ports.iter().all(is_closed));
}

#[test]
fn a_taken_port_is_one_line_and_its_owner_is_left_alone() {
    let (work, owner) = (Workspace::new(), Server::start());
    let ran = work.run(format!("up --port {} --load '{EXAMPLES}'", owner.port()));
    ran.exits(1).says("the primary did not start").says("--port");
    assert_eq!(ran.err.lines().count(), 1);
    owner.client().call("FUNCTION LIST").is("[]");
}
