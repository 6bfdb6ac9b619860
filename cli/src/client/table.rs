//! Columns of text that other people may have written.

use std::fmt;

use console::{measure_text_width, truncate_str};
use gleaner_protocol::text::printable;

#[derive(Default)]
pub struct Table {
    rows: Vec<Vec<String>>,
}

impl Table {
    pub fn with_header(header: &[&str]) -> Self {
        let mut table = Self::default();
        table.push(header);
        table
    }

    pub fn push(&mut self, cells: impl IntoIterator<Item = impl AsRef<str>>) {
        let cells = cells
            .into_iter()
            .map(|cell| printable(cell.as_ref()).into_owned());
        self.rows.push(cells.collect());
    }
}

/// For a cell that would push the next columns off the screen.
pub fn shortened(text: &str, width: usize) -> String {
    truncate_str(&printable(text), width, "...").into_owned()
}

impl fmt::Display for Table {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut widths = vec![0; self.rows.iter().map(Vec::len).max().unwrap_or(0)];
        for row in &self.rows {
            for (width, cell) in widths.iter_mut().zip(row) {
                *width = measure_text_width(cell).max(*width);
            }
        }
        for (index, row) in self.rows.iter().enumerate() {
            let mut line = String::from(if index == 0 { "" } else { "\n" });
            let mut padding = 0;
            for (width, cell) in widths.iter().zip(row) {
                if !cell.is_empty() {
                    line.extend(std::iter::repeat_n(' ', std::mem::take(&mut padding)));
                    line.push_str(cell);
                }
                padding += width - measure_text_width(cell) + 2;
            }
            out.write_str(&line)?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn columns_line_up_around_wide_characters_and_empty_cells() {
        let mut table = Table::with_header(&["NAME", "A", "B"]);
        table.push(["日本語", "", "x"]);
        table.push(["n", "y", ""]);
        assert_eq!(table.to_string(), "NAME    A  B\n日本語     x\nn       y");
    }

    #[test]
    fn a_cell_cannot_steer_the_terminal() {
        let table = Table::with_header(&["a\x1b[2J\nb\u{202e}"]).to_string();
        assert!(!table.contains(['\x1b', '\n', '\u{202e}']), "{table:?}");
    }
}
