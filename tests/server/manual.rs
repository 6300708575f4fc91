//! The examples in the README and the guides do what they show.

use std::path::{Path, PathBuf};

use crate::support::{Pair, Workspace};

fn files_in(folder: &str, extension: &str) -> Vec<PathBuf> {
    let paths = std::fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    paths.filter(|path| path.extension().is_some_and(|own| own == extension)).collect()
}

fn pages() -> Vec<PathBuf> {
    [files_in(".", "md"), files_in("docs", "md"), files_in("benches", "md")].concat()
}

/// The fenced blocks of a page, without their first lines.
fn blocks(page: &str) -> impl Iterator<Item = &str> {
    page.split("```").skip(1).step_by(2).filter_map(|block| Some(block.split_once('\n')?.1))
}

/// A line that starts with `> ` goes to the primary, and one with `$ ` is the tool. The next line is the answer.
#[test]
fn transcripts_are_true() {
    let mut checked = 0;
    for path in pages() {
        let page = std::fs::read_to_string(&path).unwrap();
        let is_transcript = |block: &&str| block.starts_with("> ") || block.starts_with("$ target/release/moonwake");
        if !blocks(&page).any(|block| is_transcript(&block)) {
            continue;
        }
        let (pair, work) = (Pair::start(), Workspace::new());
        let mut client = pair.primary.client();
        files_in("docs/examples", "lua").iter().for_each(|file| client.load(&std::fs::read_to_string(file).unwrap()));
        blocks(&page).filter(|block| block.starts_with("#!lua name=")).for_each(|library| client.load(library));
        for block in blocks(&page).filter(is_transcript) {
            for [prompt, expected] in block.lines().collect::<Vec<_>>().as_chunks().0 {
                pair.wait_caught_up();
                let answer = match prompt.strip_prefix("$ target/release/moonwake call ") {
                    Some(call) if call.starts_with("--url") => {
                        work.run(format!("call {}", call.replace("redis://127.0.0.1:6380", &pair.replica.url()))).out
                    }
                    Some(call) => work.run(format!("call --url {} {call}", pair.primary.url())).out,
                    None => client.call(&prompt[2..]).text(),
                };
                assert_eq!(answer.trim_end(), *expected, "{}: {prompt}", path.display());
                checked += 1;
            }
        }
    }
    assert!(checked >= 16, "only {checked} examples were found");
}

#[test]
fn links_lead_to_files() {
    for path in pages() {
        let page = std::fs::read_to_string(&path).unwrap();
        let prose: String = page.split("```").step_by(2).collect();
        for target in prose.split("](").skip(1).filter_map(|rest| rest.split([')', '#']).next()) {
            let exists = target.contains("://") || path.parent().unwrap_or(Path::new(".")).join(target).exists();
            assert!(exists, "{} links to {target}", path.display());
        }
    }
}
