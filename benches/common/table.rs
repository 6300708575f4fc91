//! Markdown tables that also line up in a terminal.

pub type Rows = Vec<Vec<String>>;

/// A table that has only its heading so far.
pub fn heading(titles: &[&str]) -> Rows {
    vec![titles.iter().map(|title| title.to_string()).collect()]
}

/// The first row is the heading. The first column is set to the left, the others to the right.
pub fn markdown(rows: &[Vec<String>]) -> String {
    let width =
        |column: usize| rows.iter().filter_map(|row| Some(row.get(column)?.chars().count())).fold(3, usize::max);
    let widths: Vec<_> = (0..rows[0].len()).map(width).collect();
    let rule = widths.iter().enumerate().map(|(at, width)| "-".repeat(width - 1) + if at == 0 { "-" } else { ":" });
    let line = |row: &Vec<String>| {
        let cells = widths.iter().enumerate().map(|(at, &width)| {
            let cell = row.get(at).map_or("", String::as_str);
            if at == 0 { format!("| {cell:<width$} ") } else { format!("| {cell:>width$} ") }
        });
        cells.collect::<String>() + "|\n"
    };
    [&rows[0], &rule.collect()].into_iter().chain(&rows[1..]).map(line).collect()
}

/// A whole number with its thousands set apart.
pub fn whole(number: f64) -> String {
    indicatif::HumanCount(number.round() as u64).to_string()
}
