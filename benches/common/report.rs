//! Tables that set moonwake beside the better peer.

use std::collections::BTreeMap;

use super::contender::Contender;
use super::table::{markdown, whole};

#[derive(Clone, Copy)]
pub struct Sample {
    /// Nanoseconds of CPU per operation, or bytes per key.
    pub cost: f64,
    pub per_second: Option<f64>,
    /// The median and the 99th percentile, in microseconds.
    pub latency: Option<[f64; 2]>,
}

pub struct Row {
    pub name: String,
    /// A server that failed has none.
    pub samples: BTreeMap<Contender, Sample>,
}

impl Row {
    fn ours(&self) -> Option<&Sample> {
        self.samples.get(&Contender::Moonwake)
    }

    fn peers(&self) -> impl Iterator<Item = &Sample> {
        self.samples.iter().filter(|(contender, _)| contender.is_stock()).map(|(_, sample)| sample)
    }

    fn cost_ratio(&self) -> Option<f64> {
        Some(self.peers().map(|peer| peer.cost).reduce(f64::min)? / self.ours()?.cost)
    }

    fn throughput_ratio(&self) -> Option<f64> {
        Some(self.ours()?.per_second? / self.peers().filter_map(|peer| peer.per_second).reduce(f64::max)?)
    }
}

fn times(ratio: f64) -> String {
    format!("{ratio:.2}x")
}

/// A group's table. Columns that no row fills are left out.
pub fn group(rows: &[Row], servers: &[Contender]) -> String {
    let mut table: Vec<_> =
        ["Row"].into_iter().chain(rows.iter().map(|row| &*row.name)).map(|c| vec![c.into()]).collect();
    let mut column = |heading: String, cell: &dyn Fn(&Row) -> Option<String>| {
        let cells: Vec<_> = [Some(heading)].into_iter().chain(rows.iter().map(cell)).collect();
        if cells[1..].iter().any(Option::is_some) {
            table.iter_mut().zip(cells).for_each(|(line, cell)| line.push(cell.unwrap_or("-".into())));
        }
    };
    let timed = rows.iter().flat_map(|row| row.samples.values()).any(|sample| sample.per_second.is_some());
    for server in servers {
        let heading = format!("{} {}", server.name(), if timed { "CPU ns" } else { "bytes" });
        column(heading, &|row| Some(row.samples.get(server).map_or("failed".into(), |sample| whole(sample.cost))));
    }
    column("Ratio".into(), &|row| Some(format!("**{}**", times(row.cost_ratio()?))));
    for server in servers {
        column(format!("{} ops/s", server.name()), &|row| row.samples.get(server)?.per_second.map(whole));
    }
    column("Ratio".into(), &|row| row.throughput_ratio().map(times));
    for server in servers {
        column(format!("{} p50 / p99 ms", server.name()), &|row| {
            let [p50, p99] = row.samples.get(server)?.latency?;
            Some(format!("{:.2} / {:.2}", p50 / 1e3, p99 / 1e3))
        });
    }
    markdown(&table)
}

/// A group's line in the summary: the geometric mean of its ratios, and the lowest.
pub fn summary(title: &str, rows: &[Row]) -> Option<Vec<String>> {
    let ratios = rows.iter().map(|row| Some((row.cost_ratio()?, &row.name))).collect::<Option<Vec<_>>>()?;
    let mean = (ratios.iter().map(|(ratio, _)| ratio.ln()).sum::<f64>() / ratios.len() as f64).exp();
    let (lowest, name) = ratios.into_iter().min_by(|a, b| a.0.total_cmp(&b.0))?;
    Some(vec![title.into(), times(mean), format!("{} ({name})", times(lowest))])
}
