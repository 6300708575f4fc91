//! `moonwake functions wrap`
//!
//! A script becomes the body of a function whose parameters are named `KEYS` and `ARGV`. It is not indented, since
//! that would change its long strings.

use std::collections::HashMap;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Result, anyhow, bail, ensure};

use super::calls::Calls;
use super::files;
use super::project::Project;
use crate::scripting::{LibraryHeader, Program, ScriptFlags};
use crate::tool::output::NOTICE;

/// Turn EVAL scripts into a library, and print it
#[derive(clap::Args)]
#[command(after_help = "\
Example:
  moonwake functions wrap legacy scripts/take-token.lua scripts/unlock.lua > lua/legacy.lua

Each function is named after its file, and takes the script's keys and arguments:
  EVALSHA <sha> 1 bucket 5   becomes   FCALL take_token 1 bucket 5")]
pub struct Wrap {
    /// The library's name
    name: String,
    /// The scripts, or folders of them
    #[arg(required = true, value_name = "SCRIPT.lua")]
    scripts: Vec<PathBuf>,
}

/// What only EVAL has in its `redis` table, and a stand-in that does what it does outside the debugger.
const EVAL_ONLY: [(&str, &str); 3] =
    [("replicate_commands", "return true"), ("breakpoint", "return false"), ("debug", "return")];

impl Wrap {
    pub fn run(self) -> Result<ExitCode> {
        let first_line = format!("#!lua name={}\n", self.name);
        let is_valid = LibraryHeader::parse(first_line.as_bytes()).is_ok_and(|header| header.name == self.name);
        ensure!(is_valid, "a library's name has only letters, digits and underscores, unlike {:?}", self.name);
        let paths = files::find(&self.scripts)?;
        ensure!(!paths.is_empty(), "there are no .lua files in {}", self.scripts[0].display());

        let (mut library, mut origins) = (first_line.clone().into_bytes(), HashMap::new());
        for path in &paths {
            let stem = path.file_stem().unwrap_or_default().to_string_lossy();
            let name = stem.replace(|letter: char| !letter.is_ascii_alphanumeric(), "_");
            if let Some(other) = origins.insert(name.to_lowercase(), path) {
                bail!("{} and {} would both become function {name}: rename one", other.display(), path.display());
            }
            let function = WrappedScript::new(&name, &files::read(path)?)
                .map_err(|error| anyhow!("{}: {error}", path.display()))?;
            function.check(&first_line, path)?;
            library.extend(function.code);
        }
        std::io::stdout().write_all(&library)?;
        Ok(ExitCode::SUCCESS)
    }
}

struct WrappedScript {
    code: Vec<u8>,
    /// The lines of `code` before the script's first.
    lead: u32,
    script_lines: u32,
}

impl WrappedScript {
    fn new(name: &str, script: &[u8]) -> Result<Self> {
        ensure!(!script.starts_with(b"#!lua name="), "this is a library already");
        let mut flags = Program::script(script).map_err(|error| anyhow!("{error}"))?.flags;
        let calls = Calls::in_source(script);
        if flags.contains(ScriptFlags::UNDECLARED) {
            // Such a script may touch any slot, and runs on a replica as long as it does not write.
            flags = ScriptFlags::ALLOW_CROSS_SLOT_KEYS;
            flags.set(ScriptFlags::NO_WRITES, calls.surely_only_reads());
        }
        let all = || 0..calls.tokens.len();
        let through_globals = |at| {
            let field = String::from_utf8_lossy(calls.text(at + 2));
            calls.text(at) == b"_G" && matches!(field.trim_matches(['"', '\'']), "KEYS" | "ARGV")
        };
        ensure!(!all().any(through_globals), "functions have no _G.KEYS or _G.ARGV: write KEYS and ARGV");

        let flags: Vec<_> = flags.names().map(|flag| format!("'{flag}'")).collect();
        let dots = if calls.uses_chunk_arguments() { ", ..." } else { "" };
        let mut head =
            format!("\nredis.register_function{{ function_name = '{name}', flags = {{ {} }},\n", flags.join(", "));
        head += &format!("callback = function(KEYS, ARGV{dots})\n");
        for table in ["redis", "server"] {
            let is_used =
                |field: &str| all().any(|at| calls.name_ending_at(at) == (Some(table.as_bytes()), field.as_bytes()));
            let used = EVAL_ONLY.iter().filter(|(field, _)| is_used(field));
            let stand_ins: Vec<_> = used.map(|(field, body)| format!("{field} = function() {body} end")).collect();
            if !stand_ins.is_empty() {
                head += &format!(
                    "local {table} = setmetatable({{ {} }}, {{ __index = {table} }});\n",
                    stand_ins.join(", ")
                );
            }
        }
        if all().any(|at| matches!(calls.name_ending_at(at), (None, b"load" | b"loadstring"))) {
            head += include_str!("loaders.lua");
        }
        let comment = if script.starts_with(b"#!") { "-- " } else { "" };
        let lines = |text: &[u8]| text.split(|byte| *byte == b'\n').count() as u32;
        let script = script.trim_ascii_end();
        let code = [head.as_bytes(), comment.as_bytes(), script, b"\nend }\n"].concat();
        Ok(Self { code, lead: lines(head.as_bytes()) - 1, script_lines: lines(script) })
    }

    /// Reports faults at their lines in the script. One that failed only when reached still does, so it is a warning.
    fn check(&self, first_line: &str, path: &Path) -> Result<()> {
        let mut checked = Project::of_source(path, [first_line.as_bytes(), &self.code].concat());
        for problem in &mut checked.problems {
            problem.line = problem.line.saturating_sub(1 + self.lead).clamp(1, self.script_lines);
            if !problem.stops_loading {
                anstream::eprintln!("{NOTICE}warning:{NOTICE:#} {problem}");
            }
        }
        checked.unless(|problem| problem.stops_loading).map(drop)
    }
}
