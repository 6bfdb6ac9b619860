//! Each round's figures, and their medians and spreads.

use std::collections::BTreeMap;

/// By row and column, both in the order of first mention.
#[derive(Default)]
pub struct Figures {
    rows: Vec<String>,
    columns: Vec<String>,
    values: BTreeMap<(String, String), Vec<f64>>,
}

/// The least value that this share of them does not exceed.
pub fn quantile(values: &[f64], share: f64) -> f64 {
    let mut sorted = values.to_vec();
    sorted.sort_by(f64::total_cmp);
    let reaches = |index: &usize| (index + 1) as f64 >= share * sorted.len() as f64;
    (0..sorted.len())
        .find(reaches)
        .map_or(f64::NAN, |index| sorted[index])
}

impl Figures {
    pub fn add(&mut self, row: &str, column: &str, value: f64) {
        for (names, name) in [(&mut self.rows, row), (&mut self.columns, column)] {
            if !names.iter().any(|known| known == name) {
                names.push(name.to_owned());
            }
        }
        let key = (row.to_owned(), column.to_owned());
        self.values.entry(key).or_default().push(value);
    }

    pub fn of(&self, row: &str, column: &str) -> &[f64] {
        let key = (row.to_owned(), column.to_owned());
        self.values.get(&key).map_or(&[], Vec::as_slice)
    }

    /// A Markdown table of medians, each with the least and the most.
    pub fn print(&self, title: &str, decimals: usize) {
        println!("\n{title}\n\n| | {} |", self.columns.join(" | "));
        println!("|---|{}", "---|".repeat(self.columns.len()));
        for row in &self.rows {
            let cell = |column: &String| match self.of(row, column) {
                [] => String::new(),
                [only] => format!("{only:.decimals$}"),
                values => {
                    let [least, median, most] =
                        [0.0, 0.5, 1.0].map(|share| quantile(values, share));
                    format!("{median:.decimals$} ({least:.decimals$}–{most:.decimals$})")
                }
            };
            let cells = Vec::from_iter(self.columns.iter().map(cell));
            println!("| {row} | {} |", cells.join(" | "));
        }
    }
}
