//! Follows `docs/tutorial.md`, as a reader would.

use std::os::unix::process::CommandExt;
use std::process::{Child, Stdio};

use rustix::process::{Pid, Signal, kill_process_group};

use crate::support::{Port, Workspace};

/// A shell's loop in a terminal of its own.
struct Loop(Child);

impl Drop for Loop {
    fn drop(&mut self) {
        let _ = kill_process_group(Pid::from_child(&self.0), Signal::KILL);
        let _ = self.0.wait();
    }
}

/// Without what changes from run to run: times, the columns' widths and, under traffic, counts and totals.
fn steady(line: &str, has_traffic: bool) -> String {
    let words: Vec<_> = line.split_whitespace().collect();
    let is_time =
        |at: usize| words.get(at).is_some_and(|unit| ["µs", "ms", "s"].contains(&unit.trim_end_matches([',', '.'])));
    let word = |(at, word): (usize, &&str)| {
        let is_figure = word.trim_matches('"').parse::<f64>().is_ok_and(|figure| figure > 0.0);
        let varies = is_time(at) || is_time(at + 1) || has_traffic && is_figure && !line.contains("writes:");
        if varies { "#".into() } else { word.replace("calls,", "call,") }
    };
    words.iter().enumerate().map(word).collect::<Vec<String>>().join(" ")
}

/// `...` stands for any lines.
fn matches(shown: &[String], printed: &[String]) -> bool {
    match shown.split_first() {
        None => printed.is_empty(),
        Some((first, rest)) if first == "..." => (0..=printed.len()).any(|skipped| matches(rest, &printed[skipped..])),
        Some((first, rest)) => printed.first() == Some(first) && matches(rest, &printed[1..]),
    }
}

#[test]
fn the_tutorial_does_what_it_shows() {
    let (work, ports) = (Workspace::new(), Port::reserve_run(2));
    let address = format!("127.0.0.1:{}", ports[0].number);
    let page = include_str!("../../../docs/tutorial.md").replace("127.0.0.1:6379", &address);
    let shell = |line: &str| {
        let mut command = work.shell(line);
        command.env("MOONWAKE_URL", format!("redis://{address}"));
        command
    };
    let (mut _up, mut traffic, mut commands_run) = (None, None, 0);
    for [prose, block] in page.split("```").collect::<Vec<_>>().as_chunks().0 {
        let (file, (language, body)) = (prose.rsplit('`').nth(1).unwrap_or_default(), block.split_once('\n').unwrap());
        match language {
            "lua" => work.write(file, body),
            "diff" => {
                let [old, new] = ['-', '+'].map(|sign| body.lines().find_map(|line| line.strip_prefix(sign)).unwrap());
                assert!(work.read(file).contains(old), "{old}");
                work.write(file, work.read(file).replace(old, new));
            }
            "sh" if body == "moonwake up\n" => {
                _up.insert(work.spawn(format!("up --port {}", ports[0].number))).says("Ready")
            }
            "sh" => traffic = Some(Loop(shell(body).stdout(Stdio::null()).process_group(0).spawn().unwrap())),
            _ => {
                for (line, shown) in body.split("$ ").skip(1).map(|entry| entry.split_once('\n').unwrap()) {
                    let output = shell(&format!("{line} 2>&1")).output().unwrap();
                    let printed = String::from_utf8(output.stdout).unwrap();
                    let lines =
                        |text: &str| text.lines().map(|line| steady(line, traffic.is_some())).collect::<Vec<_>>();
                    assert!(matches(&lines(shown), &lines(&printed)), "{line} printed:\n{printed}");
                    assert_eq!(output.status.success(), !printed.contains("error"), "{line}");
                    commands_run += 1;
                }
            }
        }
    }
    assert_eq!(commands_run, page.matches("\n$ ").count());
}
