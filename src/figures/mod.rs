//! The figures that describe the server. Each is stated once, with its type, and printed for `INFO` or for Prometheus.

mod counter;
mod histogram;

use std::collections::BTreeMap;
use std::fmt::{Display, Write};
use std::sync::LazyLock;
use std::time::Duration;

pub use self::counter::Counter;
pub use self::histogram::{Distribution, Histogram};

/// Those of a histogram's buckets, in seconds: from about a microsecond to 8.6 s.
static BOUNDS: LazyLock<[String; 24]> = LazyLock::new(|| {
    std::array::from_fn(|index| ((1u64 << (histogram::FIRST_POWER as usize + index)) as f64 / 1e9).to_string())
});

#[derive(Clone, Copy)]
enum Amount<'a> {
    Integer(i64),
    /// With its decimal places in `INFO`.
    Decimal(f64, u8),
    Percentage(f64),
    Text(&'a str),
    /// A word in `INFO`, and 1 or 0 as a metric.
    Word(&'a str, bool),
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum MetricKind {
    Gauge,
    Counter,
    Label,
    None,
}

/// A plain number is a gauge, and text is for `INFO` alone.
#[derive(Clone, Copy)]
pub struct Figure<'a> {
    amount: Amount<'a>,
    export: MetricKind,
    /// The metric's name, if it is not the field's.
    metric: Option<&'static str>,
    /// How many of its units make the metric's.
    per_base_unit: f64,
}

impl<'a> Figure<'a> {
    fn new(amount: Amount<'a>, export: MetricKind) -> Self {
        Self { amount, export, metric: None, per_base_unit: 1.0 }
    }

    pub fn decimal(number: f64, places: u8) -> Self {
        Self::new(Amount::Decimal(number, places), MetricKind::Gauge)
    }

    /// For `INFO` alone, with its sign.
    pub fn percentage(percent: f64) -> Self {
        Self::new(Amount::Percentage(percent), MetricKind::None)
    }

    /// A state, and whether it is the one that `metric` names.
    pub fn word(word: &'a str, holds: bool, metric: &'static str) -> Self {
        Self::new(Amount::Word(word, holds), MetricKind::Gauge).named(metric)
    }

    /// A number that only ever grows. Its metric ends in `_total`.
    pub fn counter(number: impl Into<Self>) -> Self {
        Self { export: MetricKind::Counter, ..number.into() }
    }

    /// Part of what tells a row from the others.
    pub fn label(figure: impl Into<Self>) -> Self {
        Self { export: MetricKind::Label, ..figure.into() }
    }

    /// An id, or a rate or mean that Prometheus works out by itself.
    pub fn no_metric(figure: impl Into<Self>) -> Self {
        Self { export: MetricKind::None, ..figure.into() }
    }

    /// A time, of which so many units make a second.
    pub fn time(time: impl Into<Self>, per_second: u32, metric: &'static str) -> Self {
        Self { per_base_unit: per_second.into(), ..time.into().named(metric) }
    }

    pub fn named(self, metric: &'static str) -> Self {
        Self { metric: Some(metric), ..self }
    }

    fn print(self, out: &mut String) {
        match self.amount {
            Amount::Integer(number) => out.push_str(itoa::Buffer::new().format(number)),
            Amount::Decimal(number, places) => {
                // Far quicker than printing the float.
                let scale = 10u64.pow(places.into());
                let (scaled, mut digits) = ((number * scale as f64).round() as u64, itoa::Buffer::new());
                out.push_str(digits.format(scaled / scale));
                out.push('.');
                out.push_str(&digits.format(scale + scaled % scale)[1..]);
            }
            Amount::Percentage(percent) => {
                Self::decimal(percent, 2).print(out);
                out.push('%');
            }
            Amount::Word(word, _) => out.push_str(word),
            Amount::Text(text) => push_text(out, text, b""),
        }
    }

    fn number(self) -> Option<f64> {
        match self.amount {
            Amount::Integer(number) => Some(number as f64),
            Amount::Decimal(number, _) | Amount::Percentage(number) => Some(number),
            Amount::Word(_, holds) => Some(u8::from(holds).into()),
            Amount::Text(_) => None,
        }
    }
}

macro_rules! gauges {
    ($($number:ty),*) => {
        $(impl From<$number> for Figure<'_> {
            fn from(number: $number) -> Self {
                Self::new(Amount::Integer(i64::try_from(number).unwrap_or(i64::MAX)), MetricKind::Gauge)
            }
        })*
    };
}

gauges!(bool, u8, u16, u32, u64, u128, usize, i32, i64);

impl<'a, T: AsRef<str> + ?Sized> From<&'a T> for Figure<'a> {
    fn from(text: &'a T) -> Self {
        Self::new(Amount::Text(text.as_ref()), MetricKind::None)
    }
}

/// Keeps a user's text on one line, and free of the `reserved` characters.
fn push_text(out: &mut String, text: &str, reserved: &[u8]) {
    let is_plain = |byte: u8| (b' '..=b'~').contains(&byte) && !reserved.contains(&byte);
    if text.bytes().all(is_plain) {
        return out.push_str(text);
    }
    out.extend(text.chars().map(|c| if c.is_control() || c.is_ascii() && !is_plain(c as u8) { '_' } else { c }));
}

/// Lines that hold several figures.
pub struct FigureRows {
    /// How a line's name starts in `INFO`.
    pub field: &'static str,
    /// How its metrics' names start, and the label that holds the rest of its name.
    pub metric: &'static str,
    pub label: &'static str,
}

impl FigureRows {
    /// A row's name as it is printed. No two rows may have the same.
    pub fn name(text: &str) -> String {
        let mut name = String::new();
        push_text(&mut name, text, b"#:");
        name
    }

    /// What goes between a metric's braces.
    fn labels(&self, name: &str, figures: &[(&str, Figure)]) -> String {
        let own = (self.label, Figure::label(name));
        let labels = [&own].into_iter().chain(figures).filter(|(_, figure)| figure.export == MetricKind::Label);
        let print = |(name, figure): &(&str, Figure)| {
            let mut text = String::new();
            figure.print(&mut text);
            format!("{name}=\"{}\"", text.replace('\\', "\\\\").replace('"', "\\\""))
        };
        labels.map(print).collect::<Vec<_>>().join(",")
    }
}

pub enum Report {
    Info(String),
    /// Each metric's lines, which must stand together.
    Metrics(BTreeMap<String, String>),
}

impl Report {
    pub fn section(&mut self, title: &str) {
        if let Self::Info(out) = self {
            out.extend([if out.is_empty() { "# " } else { "\r\n# " }, title, "\r\n"]);
        }
    }

    pub fn field<'a>(&mut self, name: &str, figure: impl Into<Figure<'a>>) {
        self.add(name, figure.into());
    }

    pub fn counter<'a>(&mut self, name: &str, figure: impl Into<Figure<'a>>) {
        self.add(name, Figure::counter(figure));
    }

    fn add(&mut self, name: &str, figure: Figure) {
        match self {
            Self::Info(out) => {
                out.push_str(name);
                out.push(':');
                figure.print(out);
                out.push_str("\r\n");
            }
            Self::Metrics(metrics) => add_metric(metrics, "", name, "", figure),
        }
    }

    /// A number of bytes, and the same for people.
    pub fn size(&mut self, name: &str, bytes: impl Into<Figure<'static>>) {
        let figure = bytes.into();
        self.add(name, figure);
        if let (Self::Info(out), Amount::Integer(bytes)) = (self, figure.amount) {
            let power = (bytes.max(1).ilog2() / 10) as usize;
            out.extend([name, "_human:"]);
            if power == 0 { figure } else { Figure::decimal(bytes as f64 / (1u64 << (10 * power)) as f64, 2) }
                .print(out);
            out.extend([&"BKMGTPE"[power..=power], "\r\n"]);
        }
    }

    pub fn row(&mut self, rows: &FigureRows, name: impl Display, figures: &[(&str, Figure)]) {
        let key = FigureRows::name(&name.to_string());
        match self {
            Self::Info(out) => {
                out.extend([rows.field, &key]);
                for (index, (name, figure)) in figures.iter().enumerate() {
                    out.push(if index == 0 { ':' } else { ',' });
                    out.push_str(name);
                    out.push('=');
                    figure.print(out);
                }
                out.push_str("\r\n");
            }
            Self::Metrics(metrics) => {
                let labels = format!("{{{}}}", rows.labels(&key, figures));
                figures.iter().for_each(|(name, figure)| add_metric(metrics, rows.metric, name, &labels, *figure));
            }
        }
    }

    pub fn takes_histograms(&self) -> bool {
        matches!(self, Self::Metrics(_))
    }

    /// How long a row's calls took, each and in all.
    pub fn histogram(&mut self, rows: &FigureRows, name: &str, times: &Distribution, total: Duration) {
        let Self::Metrics(metrics) = self else { return };
        let (metric, labels) =
            (format!("moonwake_{}duration_seconds", rows.metric), rows.labels(&FigureRows::name(name), &[]));
        let heading = || format!("# HELP {metric} How long each {} ran.\n# TYPE {metric} histogram\n", rows.label);
        let (lines, count) = (metrics.entry(metric.clone()).or_insert_with(heading), times.count());
        let buckets = BOUNDS.iter().map(String::as_str).zip(times.doublings().map(|(_, below)| below));
        let start = format!("{metric}_bucket{{{labels},le=\"");
        for (bound, below) in buckets.chain([("+Inf", count)]) {
            lines.extend([&start, bound, "\"} ", itoa::Buffer::new().format(below), "\n"]);
        }
        let _ = writeln!(lines, "{metric}_sum{{{labels}}} {}\n{metric}_count{{{labels}}} {count}", total.as_secs_f64());
    }

    pub fn into_text(self) -> String {
        match self {
            Self::Info(text) => text,
            Self::Metrics(metrics) => metrics.into_values().collect(),
        }
    }
}

fn add_metric(metrics: &mut BTreeMap<String, String>, prefix: &str, field: &str, labels: &str, figure: Figure) {
    let (stem, Some(number)) = (figure.metric.unwrap_or(field), figure.number()) else { return };
    let (name, kind) = match figure.export {
        MetricKind::Gauge => (format!("moonwake_{prefix}{stem}"), "gauge"),
        MetricKind::Counter => (format!("moonwake_{prefix}{}_total", stem.trim_start_matches("total_")), "counter"),
        MetricKind::Label | MetricKind::None => return,
    };
    let heading = || format!("# HELP {name} The {prefix}{field} figure of INFO.\n# TYPE {name} {kind}\n");
    let lines = metrics.entry(name.clone()).or_insert_with(heading);
    let _ = writeln!(lines, "{name}{labels} {}", number / figure.per_base_unit);
}
