//! What a check has found.

use serde::Serialize;

use crate::tool::output::{BAD, GOOD, NOTICE, STRONG, count, printable, say};

#[derive(Default, Serialize)]
pub struct CheckReport {
    /// What would break.
    problems: Vec<Finding>,
    notes: Vec<Finding>,
    not_checked: Vec<Finding>,
}

#[derive(PartialEq, Serialize)]
struct Finding {
    topic: &'static str,
    message: String,
}

/// The shards of a cluster mostly have the same to report.
fn add(findings: &mut Vec<Finding>, topic: &'static str, message: String) {
    let finding = Finding { topic, message };
    if !findings.contains(&finding) {
        findings.push(finding);
    }
}

impl CheckReport {
    pub fn problem(&mut self, topic: &'static str, message: impl Into<String>) {
        add(&mut self.problems, topic, message.into());
    }

    pub fn note(&mut self, topic: &'static str, message: impl Into<String>) {
        add(&mut self.notes, topic, message.into());
    }

    pub fn not_checked(&mut self, topic: &'static str, message: impl Into<String>) {
        add(&mut self.not_checked, topic, message.into());
    }

    /// Managed servers refuse many commands. The other checks then go on.
    pub fn unless_refused<T>(&mut self, topic: &'static str, outcome: anyhow::Result<T>) -> Option<T> {
        outcome.map_err(|error| self.not_checked(topic, format!("{error:#}"))).ok()
    }

    pub fn is_ok(&self) -> bool {
        self.problems.is_empty()
    }

    pub fn print(&self) {
        let sections = [
            ("Would break", BAD, &self.problems),
            ("To know", STRONG, &self.notes),
            ("Not checked", NOTICE, &self.not_checked),
        ];
        for (title, style, findings) in sections.into_iter().filter(|(.., findings)| !findings.is_empty()) {
            say!("{style}{title}{style:#}");
            findings.iter().for_each(|Finding { topic, message }| say!("  {topic}: {}", printable(message)));
            say!();
        }
    }

    pub fn sum_up(&self) {
        let gaps = match self.not_checked.len() {
            0 => String::new(),
            gaps => format!(", and {} could not be checked", count(gaps, "thing", "things")),
        };
        match self.problems.len() {
            0 => say!("{GOOD}ok{GOOD:#}: no problem was found{gaps}"),
            found => say!("{BAD}{}{BAD:#}{gaps}", count(found, "problem", "problems")),
        }
    }
}
