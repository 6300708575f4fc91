//! The results of tests, for people and as JUnit's XML.

use std::path::PathBuf;

use quick_xml::Writer;
use quick_xml::events::{BytesDecl, BytesText, Event};
use serde::Serialize;

use super::coverage::Coverage;
use crate::tool::functions::errors::Frame;
use crate::tool::output::{BAD, GOOD, NOTICE, STRONG, printable, say};

/// A longer value is cut in the terminal.
const LONGEST_VALUE: usize = 2000;

/// One spec's results.
#[derive(Serialize)]
pub struct Suite {
    pub file: PathBuf,
    pub tests: Vec<Case>,
}

#[derive(Serialize)]
pub struct Case {
    pub name: String,
    pub line: u32,
    pub seconds: f64,
    #[serde(flatten)]
    pub verdict: SpecVerdict,
}

#[derive(Serialize)]
#[serde(tag = "verdict", content = "failure", rename_all = "snake_case")]
pub enum SpecVerdict {
    Passed,
    Pending,
    Failed(SpecFailure),
}

/// Its texts are ready to print.
#[derive(Serialize)]
pub struct SpecFailure {
    /// In the spec.
    pub line: u32,
    pub message: Option<String>,
    pub expected: Option<String>,
    pub got: Option<String>,
    pub traceback: Vec<Frame>,
}

#[derive(Default, Serialize)]
pub struct SpecTotals {
    pub passed: usize,
    pub failed: usize,
    pub pending: usize,
}

impl SpecTotals {
    pub fn of<'a>(cases: impl IntoIterator<Item = &'a Case>) -> Self {
        let mut totals = Self::default();
        cases.into_iter().for_each(|case| match case.verdict {
            SpecVerdict::Passed => totals.passed += 1,
            SpecVerdict::Pending => totals.pending += 1,
            SpecVerdict::Failed(_) => totals.failed += 1,
        });
        totals
    }
}

impl std::fmt::Display for SpecTotals {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        let all = [(self.failed, "failed", BAD), (self.passed, "passed", GOOD), (self.pending, "pending", NOTICE)];
        let some = all.iter().filter(|(count, ..)| *count > 0);
        write!(
            f,
            "{}",
            some.map(|(count, what, style)| format!("{style}{count} {what}{style:#}")).collect::<Vec<_>>().join(", ")
        )
    }
}

impl SpecFailure {
    fn details(&self) -> Vec<String> {
        let value = |label, text: &Option<String>| {
            let text = text.as_ref()?;
            let more = if text.len() > LONGEST_VALUE { "..." } else { "" };
            Some(format!("{label} {}{more}", &text[..text.floor_char_boundary(LONGEST_VALUE)]))
        };
        let values = [self.message.clone(), value("expected:", &self.expected), value("got:     ", &self.got)];
        values.into_iter().flatten().chain(self.traceback.iter().map(Frame::to_string)).collect()
    }
}

impl Suite {
    pub fn show(&self, lists_all: bool) {
        let file = printable(&*self.file.to_string_lossy());
        if !self.tests.is_empty() {
            say!("{file}: {}", SpecTotals::of(&self.tests));
        }
        for Case { name, verdict, .. } in &self.tests {
            let name = printable(name);
            match verdict {
                SpecVerdict::Passed if lists_all => say!("  {GOOD}ok{GOOD:#} {name}"),
                SpecVerdict::Passed => {}
                SpecVerdict::Pending => say!("  {NOTICE}pending{NOTICE:#} {name}"),
                SpecVerdict::Failed(failure) => {
                    say!("  {BAD}FAILED{BAD:#} {STRONG}{file}:{}:{STRONG:#} {name}", failure.line);
                    failure.details().iter().for_each(|line| say!("    {line}"));
                }
            }
        }
    }
}

pub fn show_coverage(coverage: &Coverage) {
    for (file, lines) in coverage.files().filter(|(_, lines)| !lines.is_empty()) {
        let lines: Vec<_> = lines.iter().map(|(line, runs)| (*line, *runs > 0)).collect();
        let gaps = lines.chunk_by(|a, b| a.1 == b.1).filter(|run| !run[0].1).map(|gap| match gap {
            [(first, _), .., (last, _)] => format!("{first}-{last}"),
            _ => gap[0].0.to_string(),
        });
        let gaps = gaps.collect::<Vec<_>>().join(", ");
        let percent = lines.iter().filter(|(_, has_run)| *has_run).count() * 100 / lines.len();
        let gaps = if gaps.is_empty() { gaps } else { format!("  {NOTICE}not run: {gaps}{NOTICE:#}") };
        say!("{percent:>4}% {}{gaps}", printable(&*file.to_string_lossy()));
    }
}

pub fn to_junit(suites: &[Suite]) -> std::io::Result<Vec<u8>> {
    let mut xml = Writer::new_with_indent(Vec::new(), ' ', 2);
    xml.write_event(Event::Decl(BytesDecl::new("1.0", Some("UTF-8"), None)))?;
    xml.create_element("testsuites")
        .write_inner_content(|xml| suites.iter().try_for_each(|suite| write_suite(xml, suite)))?;
    Ok([xml.into_inner(), b"\n".into()].concat())
}

fn write_suite(xml: &mut Writer<Vec<u8>>, Suite { file, tests }: &Suite) -> std::io::Result<()> {
    let (file, totals) = (printable(&*file.to_string_lossy()), SpecTotals::of(tests));
    let [count, failed, pending] = [tests.len(), totals.failed, totals.pending].map(|count| count.to_string());
    let time = format!("{:.6}", tests.iter().map(|case| case.seconds).sum::<f64>());
    let figures = [("tests", &*count), ("failures", &failed), ("errors", "0"), ("skipped", &pending), ("time", &time)];
    let suite = xml.create_element("testsuite").with_attribute(("name", &*file)).with_attributes(figures);
    suite.write_inner_content(|xml| tests.iter().try_for_each(|case| write_case(xml, &file, case))).map(drop)
}

fn write_case(xml: &mut Writer<Vec<u8>>, file: &str, case: &Case) -> std::io::Result<()> {
    let (name, line, time) = (printable(&case.name), case.line.to_string(), format!("{:.6}", case.seconds));
    let attributes = [("name", &*name), ("classname", file), ("file", file), ("line", &line), ("time", &time)];
    let element = xml.create_element("testcase").with_attributes(attributes);
    match &case.verdict {
        SpecVerdict::Passed => element.write_empty(),
        SpecVerdict::Pending => {
            element.write_inner_content(|xml| xml.create_element("skipped").write_empty().map(drop))
        }
        SpecVerdict::Failed(failure) => element.write_inner_content(|xml| {
            let details = anstream::adapter::strip_str(&failure.details().join("\n")).to_string();
            let summary =
                format!("{file}:{}: {}", failure.line, failure.message.as_deref().unwrap_or("assertion failed"));
            xml.create_element("failure")
                .with_attribute(("message", &*summary))
                .write_text_content(BytesText::new(&details))
                .map(drop)
        }),
    }
    .map(drop)
}
