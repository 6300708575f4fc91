//! `moonwake call`

mod dry_run;

use std::ffi::OsString;
use std::process::ExitCode;

use anyhow::{Result, anyhow};
use dry_run::DryRun;
use redis::{FromRedisValue, Value};
use serde_json::json;

use super::connection::{DEFAULT_URL, MapReply, ServerConnection, Target, TlsFiles};
use super::functions::Sources;
use super::functions::errors::traceback_of;
use super::output::{complain, say_json};
use super::reply::{print_reply, status_text, to_json};

/// Call a function and print its reply
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  moonwake call rl_allow user:1 , 2 60
  moonwake call --url redis://127.0.0.1:6380 rl_peek user:1
  moonwake call inventory.deduct stock:tea , 3
  moonwake call --trace deduct stock:tea , 3")]
pub struct Call {
    /// The function, as NAME or LIBRARY.NAME
    name: String,
    /// The keys, then a comma with a space on each side, then the arguments
    #[arg(value_name = "KEY... , ARG", allow_negative_numbers = true)]
    words: Vec<OsString>,
    /// The server
    #[arg(long, env = "MOONWAKE_URL", hide_env_values = true, default_value = DEFAULT_URL)]
    url: String,
    /// Show the reply and the writes, and undo them
    #[arg(long)]
    dry_run: bool,
    /// A dry run that also shows each command, with its line, reply and time
    #[arg(long)]
    trace: bool,
    /// Print the reply as JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    tls: TlsFiles,
}

const MAX_REDIRECTIONS: usize = 16;

/// Follows `MOVED` to the server that has the keys.
fn ask_owner(mut target: Target, request: &[u8]) -> Result<(ServerConnection, Value)> {
    for _ in 0..MAX_REDIRECTIONS {
        let mut server = target.connect()?;
        // A function may take as long as it likes.
        server.link.set_read_timeout(None)?;
        let reply = redis::ConnectionLike::req_packed_command(&mut server.link, request);
        let reply = reply.map_err(|error| target.explain(&error))?;
        // Outside a cluster, such an error is the function's own.
        match redirection(&reply, &target).filter(|_| server.info("cluster").ok().is_none_or(|info| info.is_cluster()))
        {
            Some(owner) => target = owner,
            None => return Ok((server, reply)),
        }
    }
    Err(anyhow!("the servers keep sending the call on to each other, last to {target}: see `moonwake status`"))
}

fn redirection(reply: &Value, from: &Target) -> Option<Target> {
    let Value::ServerError(error) = reply else { return None };
    let (host, port) = error.details().filter(|_| error.code() == "MOVED")?.split_once(' ')?.1.rsplit_once(':')?;
    Some(from.sibling(if host.is_empty() { from.host_and_port().0 } else { host }, port.parse().ok()?))
}

impl Call {
    pub fn run(self) -> Result<ExitCode> {
        let mut words: Vec<_> = self.words.iter().map(|word| word.as_encoded_bytes()).collect();
        let keys = words.iter().position(|word| word == b",").unwrap_or(words.len());
        if keys < words.len() {
            words.remove(keys);
        }
        let command = match (self.trace, self.dry_run) {
            (true, _) => "FCALL_TRACE",
            (_, true) => "FCALL_DRYRUN",
            _ => "FCALL",
        };
        let request = redis::cmd(command).arg(&self.name).arg(keys).arg(words).get_packed_command();
        let (mut server, reply) = ask_owner(Target::parse(&self.url, &self.tls)?, &request)?;
        match reply {
            Value::ServerError(error) => {
                let text = status_text(&Value::ServerError(error.clone()));
                let traceback = traceback_of(&mut server, &self.name, text.as_bytes());
                if self.json {
                    say_json(&json!({"error": text, "traceback": traceback}))?;
                }
                complain(&self.explain(&server.target, error));
                traceback.iter().for_each(|frame| anstream::eprintln!("  {frame}"));
                return Ok(ExitCode::FAILURE);
            }
            report if self.trace || self.dry_run => {
                let sources = Sources::on_server(&mut server, &self.name);
                let dry_run =
                    DryRun::read(MapReply::from_redis_value(report)?, self.trace, &self.name, sources.as_ref())?;
                if self.json {
                    say_json(&dry_run.to_json())?
                } else {
                    dry_run.show()?
                }
                return Ok(ExitCode::from(u8::from(dry_run.error.is_some())));
            }
            reply if self.json => say_json(&to_json(&reply))?,
            reply => print_reply(&reply)?,
        }
        Ok(ExitCode::SUCCESS)
    }

    fn explain(&self, target: &Target, error: redis::ServerError) -> anyhow::Error {
        match (error.code(), error.details()) {
            ("ERR", Some("Function not found")) => {
                anyhow!("{target} has no function {}: load its library with `moonwake functions deploy`", self.name)
            }
            ("ERR", Some(detail)) if detail.starts_with("unknown command 'FCALL_") => {
                anyhow!(
                    "{target} cannot undo a call, so nothing was run: that takes a moonwake server with FCALL_DRYRUN"
                )
            }
            ("READONLY", _) => anyhow!("{target} is a replica, and runs only no-writes functions: call its primary"),
            _ => target.explain(&error.into()),
        }
    }
}
