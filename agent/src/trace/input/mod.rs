//! The one place that reads a trace, however it was saved.

mod cells;
mod header;
mod source;
#[cfg(test)]
mod tests;
mod text;

use std::hash::{DefaultHasher, Hasher};
use std::io::{self, BufReader, Read};
use std::time::Duration;

use csv::ByteRecord;

use self::cells::{Cell, Notation};
pub(super) use self::header::NAMES;
use self::header::{Column, Header};
pub(super) use self::source::{Shared, Source};
use super::error::Flaw;
use super::{Both, HOST, Resource};

const LONGEST_ROW: usize = 1024 * 1024;

/// The key of the task [`HOST`].
pub(super) const HOST_KEY: u64 = 0;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Row {
    pub time: Duration,
    /// A hash of the task's name, so that no list of names has to be kept.
    pub key: u64,
    pub line: u64,
    pub allocated: Both<Option<u64>>,
    pub used: Both<Option<u64>>,
}

pub(super) struct Rows<'a> {
    csv: csv::Reader<Rationed<BufReader<text::Bytes<'a>>>>,
    record: ByteRecord,
    header: Header,
    notation: Notation,
    /// The rows of one sample repeat its time, and dates are slow to parse.
    last_time: Option<(Vec<u8>, Duration)>,
}

fn dialect(separator: u8) -> csv::ReaderBuilder {
    let mut builder = csv::ReaderBuilder::new();
    builder
        .delimiter(separator)
        .has_headers(false)
        .flexible(true);
    builder
}

impl<'a> Rows<'a> {
    pub fn open(saved: impl Read + 'a) -> Result<Self, Flaw> {
        let mut text = BufReader::with_capacity(64 * 1024, text::decode(Box::new(saved))?);
        let header = header::find(&mut text)?;
        Ok(Self {
            csv: dialect(header.separator).from_reader(Rationed {
                text,
                left: LONGEST_ROW,
                ended: false,
            }),
            record: ByteRecord::new(),
            notation: Notation::new(header.separator),
            header,
            last_time: None,
        })
    }

    /// In the file's order.
    pub fn next(&mut self) -> Result<Option<Row>, Flaw> {
        while let Some(line) = self.read_record()? {
            if self.record.iter().all(|cell| trimmed(cell).is_empty()) {
                continue;
            }
            match self.row(line) {
                // Traces that were joined repeat the header, and pasted ones end in a code fence.
                Err(_) if self.repeats_header() => {}
                Err(_) if self.record.len() == 1 && self.record.as_slice() == b"```" => {}
                row => return row.map(Some),
            }
        }
        self.notation.finish().map(|()| None)
    }

    /// Gives the line on which the record ends.
    fn read_record(&mut self) -> Result<Option<u64>, Flaw> {
        let next_line = self.header.line + self.csv.position().line();
        self.csv.get_mut().left = LONGEST_ROW;
        let found = self.csv.read_byte_record(&mut self.record);
        let Rationed { left, ended, .. } = *self.csv.get_ref();
        match found {
            Ok(false) => Ok(None),
            // Every line has an end, so only an open quote reads on to the end of the file.
            Ok(true) if ended => Err(Flaw::Malformed(format!(
                "line {next_line}: a quote is never closed; close it or remove it"
            ))),
            Ok(true) => Ok(Some(self.header.line + self.csv.position().line() - 1)),
            Err(_) if left == 0 => Err(Flaw::Malformed(format!(
                "line {next_line}: the row is longer than 1 MiB; look for a quote that is never \
                 closed, or for missing line ends"
            ))),
            Err(error) => Err(Flaw::Unreadable(error.into())),
        }
    }

    fn repeats_header(&self) -> bool {
        [self.header.time, self.header.task].iter().all(|column| {
            (self.record.get(column.index)).is_some_and(|cell| column.is_named_by(cell))
        })
    }

    fn row(&mut self, line: u64) -> Result<Row, Flaw> {
        self.check_width(line)?;
        let cell = |column: Column| Cell {
            line,
            column,
            text: trimmed(self.record.get(column.index).unwrap_or_default()),
        };
        let (time, task) = (cell(self.header.time), cell(self.header.task));
        let time = match &mut self.last_time {
            Some((text, parsed)) if text == time.text => *parsed,
            last => {
                let parsed = self.notation.time(time)?;
                let (text, remembered) = last.get_or_insert_default();
                time.text.clone_into(text);
                *remembered = parsed;
                parsed
            }
        };
        if task.text.is_empty() {
            return Err(task.flaw("is empty; name the task in every row"));
        }
        let mut row = Row {
            time,
            key: key(task.text),
            line,
            allocated: [None; 2],
            used: [None; 2],
        };
        for (resource, columns) in Resource::BOTH.into_iter().zip(self.header.amounts) {
            if let Some([allocated, used]) = columns {
                let index = resource as usize;
                row.allocated[index] = self.notation.amount(cell(allocated), resource)?;
                row.used[index] = self.notation.amount(cell(used), resource)?;
            }
        }
        Ok(row)
    }

    fn check_width(&self, line: u64) -> Result<(), Flaw> {
        let (count, width) = (self.record.len(), self.header.width);
        let is_filled = |cell| !trimmed(cell).is_empty();
        let fix = if count < self.header.least_width {
            "complete the row, with empty cells for what is unknown, or remove it"
        } else if count > width && self.record.iter().skip(width).any(is_filled) {
            "put quotes around a cell that holds the separator, or use decimal points"
        } else {
            return Ok(());
        };
        Err(Flaw::Malformed(format!(
            "line {line}, column {}: the header has {width} cells and this row has {count}; {fix}",
            count.min(width) + 1
        )))
    }
}

/// Without spaces, no-break ones included, and the quotes that a space before them left in.
fn trimmed(cell: &[u8]) -> &[u8] {
    match cell.trim_ascii() {
        [b'"', inner @ .., b'"'] => inner.trim_ascii(),
        [0xc2, 0xa0, inner @ .., 0xc2, 0xa0]
        | [0xc2, 0xa0, inner @ ..]
        | [inner @ .., 0xc2, 0xa0] => inner.trim_ascii(),
        cell => cell,
    }
}

fn key(task: &[u8]) -> u64 {
    if task == HOST.as_bytes() {
        return HOST_KEY;
    }
    let mut hasher = DefaultHasher::new();
    if task.is_ascii() {
        hasher.write(task);
    } else {
        // Spreadsheets put no-break spaces in, and nobody can see the difference.
        for chunk in task.utf8_chunks() {
            hasher.write(chunk.valid().replace('\u{a0}', " ").as_bytes());
            hasher.write(chunk.invalid());
        }
    }
    hasher.finish().max(HOST_KEY + 1)
}

/// Fails once `left` is used up, since the csv crate would let one record grow without end.
struct Rationed<R> {
    text: R,
    left: usize,
    ended: bool,
}

impl<R: Read> Read for Rationed<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.left == 0 {
            return Err(io::ErrorKind::FileTooLarge.into());
        }
        let count = self.text.read(buffer)?;
        self.left = self.left.saturating_sub(count);
        self.ended = count == 0;
        Ok(count)
    }
}
