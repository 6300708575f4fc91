//! Writing for people. Colour is dropped unless the output is a terminal.

use std::fmt::Write;

use anstyle::{AnsiColor, Style};
use indicatif::{ProgressBar, ProgressStyle};

pub const GOOD: Style = AnsiColor::Green.on_default();
pub const NOTICE: Style = AnsiColor::Yellow.on_default();
pub const BAD: Style = AnsiColor::Red.on_default();
pub const STRONG: Style = Style::new().bold();
pub const FAINT: Style = Style::new().dimmed();

/// Home and erase. It waits in the line buffer for what follows, so nothing flickers.
pub const CLEAR_SCREEN: &[u8] = b"\x1b[H\x1b[J";

/// Like `println!`, but a closed pipe is no reason to stop halfway through a deploy.
macro_rules! say {
    ($($format:tt)*) => {{
        use std::io::Write as _;
        let _ = writeln!(anstream::stdout(), $($format)*);
    }};
}
pub(super) use say;

pub fn complain(error: &anyhow::Error) {
    anstream::eprintln!("{BAD}error:{BAD:#} {}", printable(&format!("{error:#}")));
}

pub fn say_json(value: &impl serde::Serialize) -> anyhow::Result<()> {
    say!("{}", serde_json::to_string(value)?);
    Ok(())
}

/// Text from a server or a file, with what would act on a terminal or break the line spelt out.
pub fn printable(text: &(impl AsRef<[u8]> + ?Sized)) -> String {
    let mut shown = String::new();
    for chunk in text.as_ref().utf8_chunks() {
        for letter in chunk.valid().chars() {
            if letter.is_control() && letter != '\t' {
                shown.extend(letter.escape_default())
            } else {
                shown.push(letter)
            }
        }
        let _ = write!(shown, "{}", chunk.invalid().escape_ascii());
    }
    shown
}

/// It is drawn on standard error, if that is a terminal.
pub fn progress_bar(length: u64, unit: &'static str) -> ProgressBar {
    let style = ProgressStyle::with_template("{wide_bar} {human_pos}/{human_len} {msg}, {eta} left");
    ProgressBar::new(length).with_style(style.expect("the template is valid")).with_message(unit)
}

/// `1 library`, `2 libraries`.
pub fn count(number: usize, one: &str, many: &str) -> String {
    format!("{number} {}", if number == 1 { one } else { many })
}

/// A word as a POSIX shell needs it written.
pub fn shell_word(word: &str) -> String {
    shlex::try_quote(word).map_or_else(|_| printable(word), String::from)
}

/// `1.5 µs`, `20.0 ms`.
pub fn duration(nanos: f64) -> String {
    match nanos {
        ..1e6 => format!("{:.1} µs", nanos / 1e3),
        ..1e9 => format!("{:.1} ms", nanos / 1e6),
        _ => format!("{:.1} s", nanos / 1e9),
    }
}

pub type Cell = (String, Style);

/// The first `words` columns are set to the left, and the figures to the right.
pub fn table(heading: &[&str], words: usize, rows: impl Iterator<Item = Vec<Cell>>) -> Vec<String> {
    let heading = heading.iter().map(|title| (title.to_string(), STRONG)).collect();
    let rows: Vec<Vec<Cell>> = [heading].into_iter().chain(rows).collect();
    let cell = |(column, (text, style)): (usize, &Cell)| {
        let width = rows.iter().map(|row| row[column].0.chars().count()).max().unwrap_or(0);
        if column < words {
            format!("{style}{text:<width$}{style:#}")
        } else {
            format!("{style}{text:>width$}{style:#}")
        }
    };
    rows.iter().map(|row| row.iter().enumerate().map(cell).collect::<Vec<_>>().join("  ")).collect()
}

pub fn plain(text: Option<String>) -> Cell {
    (text.unwrap_or("-".into()), Style::new())
}
