//! `moonwake functions init`: what editors and luacheck need to know about a folder of libraries.

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;

use super::faults::ENVIRONMENT;
use super::files;
use crate::tool::output::{NOTICE, printable, say};

/// Hidden, so that they are not taken for modules.
const DEFINITIONS: [(&str, &str); 2] =
    [(".moonwake/functions.lua", include_str!("functions.lua")), (".moonwake/specs.lua", include_str!("specs.lua"))];

/// Write definitions for the Lua language server, and a luacheck config
#[derive(clap::Args)]
#[command(after_help = "Example:\n  moonwake functions init && luacheck lua/")]
pub struct Init {
    /// The folder that you open in your editor
    #[arg(default_value = ".")]
    dir: PathBuf,
    /// Overwrite a .luarc.json or .luacheckrc that is there already
    #[arg(long)]
    force: bool,
}

impl Init {
    pub fn run(self) -> Result<ExitCode> {
        let luacheckrc = luacheckrc();
        let settings = [(".luarc.json", include_str!("luarc.json")), (".luacheckrc", &luacheckrc)];
        for (name, text) in DEFINITIONS.into_iter().chain(settings) {
            let mut path = self.dir.join(name);
            let is_users =
                !name.starts_with(".moonwake") && std::fs::read(&path).is_ok_and(|old| old != text.as_bytes());
            let mut remark = String::new();
            if is_users && !self.force {
                remark = format!("{NOTICE}: merge it into your {name}, or replace that with --force{NOTICE:#}");
                path = self.dir.join(".moonwake").join(&name[1..]);
            }
            files::write(&path, text.as_bytes())?;
            say!("Wrote {}{remark}", printable(&*path.strip_prefix(".").unwrap_or(&path).to_string_lossy()));
        }
        Ok(ExitCode::SUCCESS)
    }
}

/// Lists what the sandbox really has.
fn luacheckrc() -> String {
    let global = |(name, fields): (&String, &std::collections::BTreeSet<String>)| {
        let fields: Vec<_> = fields.iter().map(|field| format!("'{field}'")).collect();
        match name.as_str() {
            "_G" => "    _G = { other_fields = true },\n".into(),
            _ if fields.is_empty() => format!("    '{name}',\n"),
            _ => format!("    {name} = {{ fields = {{ {} }} }},\n", fields.join(", ")),
        }
    };
    let globals: String = ENVIRONMENT.iter().map(global).collect();
    format!(
        "-- What a moonwake function can use.
stds.moonwake = {{
  read_globals = {{
    'require',
{globals}  }},
}}
std = 'moonwake'
exclude_files = {{ '.moonwake' }}

files['**/*_spec.lua'] = {{
  std = '+busted',
  read_globals = {{ 'fcall', 'print', clock = {{ fields = {{ 'advance', 'now', 'set' }} }} }},
}}
"
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_definitions_cover_what_lua_itself_lacks() {
        for table in ["redis", "cjson", "cmsgpack", "struct", "bit", "os"] {
            for field in ENVIRONMENT[table].iter().filter(|field| !field.starts_with('_')) {
                let is_defined =
                    ["(", " ="].iter().any(|end| DEFINITIONS[0].1.contains(&format!("{table}.{field}{end}")));
                assert!(is_defined, "{table}.{field}");
            }
        }
    }
}
