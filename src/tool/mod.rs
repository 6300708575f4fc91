//! The `moonwake` command: a local pair to try things on, function releases, and a view of a running topology.
//!
//! It is an ordinary client, so it works with Redis and Valkey too. Results go to standard output. Trouble is one line
//! on standard error, and never shows a password.

mod call;
mod check_data;
mod cluster;
mod connection;
mod failover;
mod functions;
mod migrate;
mod output;
mod reply;
mod shards;
mod status;
mod topology;
mod up;

use std::ffi::OsString;
use std::process::ExitCode;

use anyhow::Result;
use clap::{CommandFactory, Parser, Subcommand};
pub use cluster::spread;
use output::say;

/// Runs, releases and watches Lua functions on moonwake, Redis and Valkey.
#[derive(Parser)]
#[command(
    name = "moonwake",
    version,
    after_help = "\
Examples:
  moonwake up --load docs/examples
  moonwake call rl_allow user:1 , 2 60
  moonwake functions deploy lua/ redis://staging:6379
  moonwake status --watch

A URL is redis://[user:password@]host[:port][/db], or rediss://... for TLS. To keep a password off the
command line, set MOONWAKE_PASSWORD (or REDISCLI_AUTH) and, if needed, MOONWAKE_USER."
)]
struct Cli {
    #[command(subcommand)]
    command: ToolCommand,
}

#[derive(Subcommand)]
enum ToolCommand {
    Up(up::Up),
    Call(call::Call),
    Status(status::StatusCommand),
    Failover(failover::FailoverOrder),
    #[command(subcommand)]
    Functions(functions::Functions),
    #[command(subcommand)]
    Migrate(migrate::Migrate),
    #[command(subcommand)]
    Cluster(cluster::Cluster),
    CheckData(check_data::CheckData),
    /// Print a completion script for a shell
    #[command(after_help = "Example:\n  source <(moonwake completions bash)")]
    Completions {
        shell: clap_complete::Shell,
    },
}

pub fn run() -> ExitCode {
    let args: Vec<OsString> = std::env::args_os().collect();
    if args.get(1).is_some_and(|first| first == up::SERVE) {
        return up::serve(args[2..].to_vec());
    }
    let _ = crate::server::tls::provider().as_ref().clone().install_default();
    // The parser's messages quote arguments, so they come from a second try without the passwords.
    let cli = Cli::try_parse_from(&args).unwrap_or_else(|error| {
        let masked = args.iter().map(|arg| connection::without_credentials(&arg.to_string_lossy()));
        Cli::try_parse_from(masked).err().unwrap_or(error).exit()
    });
    // As with diff(1), 1 is taken by "they differ".
    let trouble = match cli.command {
        ToolCommand::Functions(functions::Functions::Diff(_))
        | ToolCommand::Migrate(migrate::Migrate::Check(_) | migrate::Migrate::Verify(_)) => 2,
        _ => 1,
    };
    dispatch(cli.command).unwrap_or_else(|error| {
        output::complain(&error);
        ExitCode::from(trouble)
    })
}

fn dispatch(command: ToolCommand) -> Result<ExitCode> {
    match command {
        ToolCommand::Up(up) => up.run(),
        ToolCommand::Call(call) => call.run(),
        ToolCommand::Status(status) => status.run(),
        ToolCommand::Failover(failover) => failover.run(),
        ToolCommand::Functions(functions) => functions.run(),
        ToolCommand::Migrate(migrate) => migrate.run(),
        ToolCommand::Cluster(cluster) => cluster.run(),
        ToolCommand::CheckData(check) => check.run(),
        ToolCommand::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Cli::command(), "moonwake", &mut script);
            say!("{}", String::from_utf8(script)?.trim_end());
            Ok(ExitCode::SUCCESS)
        }
    }
}
