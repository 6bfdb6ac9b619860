//! Finds the header beneath any titles, and from it the separator and the columns.

use std::io::BufRead;

use csv::ByteRecord;

use crate::trace::Both;
use crate::trace::error::Flaw;

pub(in crate::trace) const NAMES: [&str; 6] = [
    "time_s",
    "task",
    "cpus_allocated",
    "cpus_used",
    "mem_allocated_mb",
    "mem_used_mb",
];

const SEPARATORS: [u8; 4] = [b',', b';', b'\t', b'|'];

/// The header must end within this many bytes.
const REACH: u64 = 256 * 1024;
const MOST_TITLE_LINES: u64 = 200;

#[derive(Clone, Copy, Debug)]
pub(super) struct Column {
    pub index: usize,
    pub name: &'static str,
}

#[derive(Debug)]
pub(super) struct Header {
    pub line: u64,
    pub separator: u8,
    pub width: usize,
    /// A row with fewer cells lacks one that is read.
    pub least_width: usize,
    pub time: Column,
    pub task: Column,
    /// Allocated, then used.
    pub amounts: Both<Option<[Column; 2]>>,
}

impl Column {
    /// Whatever the case, the spaces and the punctuation.
    pub fn is_named_by(self, cell: &[u8]) -> bool {
        letters(cell).eq(letters(self.name.as_bytes()))
    }
}

fn letters(cell: &[u8]) -> impl Iterator<Item = u8> {
    let kept = cell.iter().filter(|byte| byte.is_ascii_alphanumeric());
    kept.map(u8::to_ascii_lowercase)
}

/// One line, split by one separator.
struct Candidate {
    line: u64,
    separator: u8,
    cells: ByteRecord,
    /// How many of [`NAMES`] it has.
    known: usize,
}

/// Reads up to the end of the header.
pub(super) fn find(text: &mut impl BufRead) -> Result<Header, Flaw> {
    let mut text = std::io::Read::take(text, REACH);
    let (mut bytes, mut is_blank) = (Vec::new(), true);
    let mut best: Option<Candidate> = None;
    for line in 1..=MOST_TITLE_LINES {
        bytes.clear();
        if text.read_until(b'\n', &mut bytes)? == 0 {
            break;
        }
        if bytes.contains(&0) {
            return Err(Flaw::Malformed(format!(
                "line {line} is not text; save the table as CSV, plain or gzipped"
            )));
        }
        if !bytes.ends_with(b"\n") {
            return Err(Flaw::Malformed(format!(
                "line {line} is too long: the header must end within the first 256 KiB"
            )));
        }
        is_blank &= bytes.trim_ascii().is_empty();
        for separator in SEPARATORS {
            let candidate = Candidate::split(&bytes, line, separator);
            if candidate.known >= 4 {
                return candidate.header();
            }
            if candidate.known > best.as_ref().map_or(0, |best| best.known) {
                best = Some(candidate);
            }
        }
    }
    match best {
        Some(best) => best.header(),
        None => Err(Flaw::Malformed(format!(
            "{}; a trace starts with the line {}",
            if is_blank {
                "it is empty"
            } else {
                "no line is a header"
            },
            NAMES.join(",")
        ))),
    }
}

impl Candidate {
    fn split(bytes: &[u8], line: u64, separator: u8) -> Self {
        let mut cells = ByteRecord::new();
        let mut reader = super::dialect(separator).from_reader(bytes);
        // Reading from memory cannot fail, and a blank line leaves no cells.
        let _ = reader.read_byte_record(&mut cells);
        let known = NAMES
            .iter()
            .filter(|name| named(&cells, name).next().is_some());
        Self {
            line,
            separator,
            known: known.count(),
            cells,
        }
    }

    fn header(&self) -> Result<Header, Flaw> {
        let [
            time,
            task,
            cpus_allocated,
            cpus_used,
            mem_allocated,
            mem_used,
        ] = NAMES;
        let (time, task) = (self.column(time)?, self.column(task)?);
        let cpu = self.pair("cpu", [cpus_allocated, cpus_used])?;
        let memory = self.pair("mem", [mem_allocated, mem_used])?;
        let amounts = [cpu, memory];
        let last = amounts.iter().flatten().flatten().map(|it| it.index).max();
        let last = last.ok_or_else(|| self.lacks(cpus_allocated))?;
        Ok(Header {
            line: self.line,
            separator: self.separator,
            width: self.cells.len(),
            least_width: last.max(time.index).max(task.index) + 1,
            time,
            task,
            amounts,
        })
    }

    /// A resource may be left out, but a column such as `mem_used_gb` shows that it was meant.
    fn pair(&self, prefix: &str, names: [&'static str; 2]) -> Result<Option<[Column; 2]>, Flaw> {
        let has_prefix = |cell| letters(cell).take(prefix.len()).eq(prefix.bytes());
        let is_amount = |cell| {
            let letters: Vec<u8> = letters(cell).collect();
            [&b"us"[..], b"alloc"].iter().any(|word| {
                letters
                    .windows(word.len())
                    .skip(prefix.len())
                    .any(|part| part == *word)
            })
        };
        if !self
            .cells
            .iter()
            .any(|cell| has_prefix(cell) && is_amount(cell))
        {
            return Ok(None);
        }
        Ok(Some([self.column(names[0])?, self.column(names[1])?]))
    }

    fn column(&self, name: &'static str) -> Result<Column, Flaw> {
        let mut found = named(&self.cells, name);
        match (found.next(), found.next()) {
            (Some(column), None) => Ok(column),
            (None, _) => Err(self.lacks(name)),
            (Some(first), Some(second)) => Err(Flaw::Malformed(format!(
                "line {}: columns {} and {} are both {name}; rename or remove one",
                self.line,
                first.index + 1,
                second.index + 1
            ))),
        }
    }

    fn lacks(&self, name: &str) -> Flaw {
        Flaw::Malformed(format!(
            "line {}: the header has no column {name}; the columns are {}",
            self.line,
            NAMES.join(",")
        ))
    }
}

fn named(cells: &ByteRecord, name: &'static str) -> impl Iterator<Item = Column> {
    cells.iter().enumerate().filter_map(move |(index, cell)| {
        Some(Column { index, name }).filter(|column| column.is_named_by(cell))
    })
}
