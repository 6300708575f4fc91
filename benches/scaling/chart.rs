//! Measured figures against the number of replicas, at the first share of writes.

use std::path::Path;

use anyhow::Result;
use plotters::coord::Shift;
use plotters::prelude::*;

use crate::common::contender::Contender;
use crate::measure::Point;

pub fn draw(path: &Path, points: &[Point], cores: usize) -> Result<()> {
    let writes = points[0].write_percent;
    let points: Vec<_> = points.iter().filter(|point| point.write_percent == writes).collect();
    let page = SVGBackend::new(path, (1000, 460)).into_drawing_area();
    page.fill(&WHITE)?;
    let title = format!("Measured on {cores} cores, shared by all servers and the load; {writes}% writes");
    let (left, right) = page.titled(&title, ("sans-serif", 20))?.split_horizontally(500);
    panel(&left, "Thousand reads a second", &points, |point| point.reads_per_second)?;
    panel(&right, "Thousand reads per server CPU-second", &points, |point| point.reads_per_cpu_second)?;
    Ok(page.present()?)
}

fn panel(
    area: &DrawingArea<SVGBackend, Shift>,
    title: &str,
    points: &[&Point],
    figure: fn(&Point) -> f64,
) -> Result<()> {
    let most_replicas = points.iter().map(|point| point.replicas).fold(1, usize::max);
    // The room above the lines is for the legend.
    let top = points.iter().map(|point| figure(point) / 1e3).fold(1.0, f64::max) * 1.8;
    let mut chart = ChartBuilder::on(area)
        .caption(title, ("sans-serif", 18))
        .margin(15)
        .x_label_area_size(40)
        .y_label_area_size(50)
        .build_cartesian_2d(0..most_replicas, 0.0..top)?;
    let mut mesh = chart.configure_mesh();
    mesh.x_desc("Replicas").label_style(("sans-serif", 15)).y_label_formatter(&|y| format!("{y:.0}"));
    mesh.light_line_style(TRANSPARENT).draw()?;

    for series in points.chunk_by(|a, b| (a.server, a.threads) == (b.server, b.threads)) {
        let Point { server, threads, .. } = *series[0];
        let colour = match server {
            Contender::Redis => RGBColor(213, 94, 0),
            Contender::Valkey => RGBColor(0, 158, 115),
            Contender::Moonwake => RGBColor(0, 114, 178),
        };
        let style = colour.mix(if threads == 1 { 1.0 } else { 0.45 }).filled().stroke_width(1 + threads.min(4) as u32);
        let line = series.iter().map(|point| (point.replicas, figure(point) / 1e3));
        chart
            .draw_series(LineSeries::new(line, style).point_size(3))?
            .label(format!("{}, {threads} thread{}", server.name(), if threads == 1 { "" } else { "s" }))
            .legend(move |(x, y)| PathElement::new([(x, y), (x + 20, y)], style));
    }
    let mut legend = chart.configure_series_labels();
    Ok(legend
        .position(SeriesLabelPosition::UpperRight)
        .label_font(("sans-serif", 15))
        .background_style(WHITE)
        .draw()?)
}
