//! Prints every write that a primary makes, one transaction to a line.
//!
//!     cargo run -p moonwake-replica --example print_effects -- 127.0.0.1:6379 [PASSWORD]

use moonwake_replica::{Command, Credentials, Event, Link, Options};
use tokio::net::TcpStream;

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let mut args = std::env::args().skip(1);
    let address = args.next().ok_or("usage: print_effects HOST:PORT [PASSWORD]")?;
    let credentials = args.next().map(|password| Credentials { user: None, password: password.into() });
    let mut link = Link::new(TcpStream::connect(address).await?, Options { credentials, ..Options::default() });
    loop {
        match link.next().await? {
            Event::SnapshotEnd => eprintln!("Skipped the snapshot; following."),
            Event::Batch(batch) => {
                for transaction in batch.transactions().filter(|transaction| transaction.commands().len() > 0) {
                    let commands: Vec<_> = transaction.commands().map(show).collect();
                    println!("{} {}", transaction.end_offset(), commands.join("; "));
                }
            }
            _ => {}
        }
    }
}

fn show(command: Command) -> String {
    command.args().map(|arg| arg.escape_ascii().to_string()).collect::<Vec<_>>().join(" ")
}
