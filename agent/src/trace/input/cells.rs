//! Numbers and times. One file keeps to one way of writing each, so that none is guessed at.

use std::fmt;
use std::time::Duration;

use jiff::fmt::temporal::Pieces;
use jiff::tz::Offset;

use super::header::Column;
use crate::trace::Resource;
use crate::trace::error::Flaw;

/// In the year 5138. Milliseconds since 1970 are beyond it.
const LATEST_SECONDS: f64 = 1e11;
const MOST_CPUS: f64 = 1e6;
const MOST_MIB: f64 = 1e9;

#[derive(Clone, Copy, Debug)]
pub(super) struct Cell<'a> {
    pub line: u64,
    pub column: Column,
    pub text: &'a [u8],
}

impl Cell<'_> {
    /// `complaint` goes on from the cell's text.
    pub fn flaw(&self, complaint: impl fmt::Display) -> Flaw {
        Flaw::Malformed(format!("{self} {complaint}"))
    }
}

impl fmt::Display for Cell<'_> {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Column { index, name } = self.column;
        write!(out, "line {}, column {} ({name}): ", self.line, index + 1)?;
        let text = String::from_utf8_lossy(self.text);
        match text.char_indices().nth(40) {
            _ if text.is_empty() => out.write_str("the cell"),
            Some((end, _)) => write!(out, "{:?}...", &text[..end]),
            None => write!(out, "{text:?}"),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum TimeStyle {
    Seconds,
    ZonedDate,
    BareDate,
}

impl fmt::Display for TimeStyle {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(match self {
            Self::Seconds => "a number of seconds",
            Self::ZonedDate => "a date with a zone",
            Self::BareDate => "a date without a zone",
        })
    }
}

#[derive(Debug)]
struct DecimalMark {
    byte: u8,
    /// Where it was first seen.
    place: String,
    /// Set while every number with the mark could also be thousands, as 8,192 could.
    doubt: Option<Flaw>,
}

/// How this file writes its numbers and times, as far as it has shown.
#[derive(Debug)]
pub(super) struct Notation {
    separator: u8,
    mark: Option<DecimalMark>,
    time_style: Option<(TimeStyle, u64)>,
}

impl Notation {
    pub fn new(separator: u8) -> Self {
        Self {
            separator,
            mark: None,
            time_style: None,
        }
    }

    /// An empty cell is unknown.
    pub fn amount(&mut self, cell: Cell<'_>, resource: Resource) -> Result<Option<u64>, Flaw> {
        if cell.text.is_empty() {
            return Ok(None);
        }
        let (most, unit) = match resource {
            Resource::Cpu => (MOST_CPUS, "CPUs, such as 0.5"),
            Resource::Memory => (MOST_MIB, "MiB, such as 512"),
        };
        let Some(number) = number(cell.text) else {
            return Err(cell.flaw(format_args!(
                "is not a number; write {unit}, with no unit or thousands separator, or leave the \
                 cell empty if it is unknown"
            )));
        };
        if number < 0.0 {
            return Err(cell.flaw("is negative; leave the cell empty if it is unknown"));
        }
        if number > most {
            return Err(cell.flaw(format_args!("is more than any host has; write {unit}")));
        }
        self.note_mark(cell, resource == Resource::Cpu)?;
        Ok(Some(whole(number * resource.unit() as f64)))
    }

    pub fn time(&mut self, cell: Cell<'_>) -> Result<Duration, Flaw> {
        const FIX: &str = "write seconds, such as 300, or a date such as 2026-03-01T14:05:00Z";
        let (micros, style) = match (number(cell.text), cell.text) {
            (Some(seconds), _) if seconds < 0.0 => {
                return Err(cell.flaw("is negative; count seconds from the start, or from 1970"));
            }
            (Some(seconds), _) if seconds > LATEST_SECONDS => {
                return Err(cell.flaw("is too large for seconds; divide milliseconds by 1000"));
            }
            (Some(seconds), _) => {
                self.note_mark(cell, false)?;
                (whole(seconds * 1e6), TimeStyle::Seconds)
            }
            (None, []) => return Err(cell.flaw(format_args!("is empty; {FIX}"))),
            (None, text) => date(text).ok_or_else(|| {
                cell.flaw(format_args!(
                    "is neither a number nor an ISO date since 1970; {FIX}"
                ))
            })?,
        };
        let (first, line) = *self.time_style.get_or_insert((style, cell.line));
        if style != first {
            return Err(cell.flaw(format_args!(
                "is {style}, but line {line} has {first}; write all times in one way"
            )));
        }
        Ok(Duration::from_micros(micros))
    }

    /// Only the whole file can show that a doubt was never settled.
    pub fn finish(&mut self) -> Result<(), Flaw> {
        let doubt = self.mark.take().and_then(|mark| mark.doubt);
        doubt.map_or(Ok(()), Err)
    }

    fn note_mark(&mut self, cell: Cell<'_>, is_cpus: bool) -> Result<(), Flaw> {
        let Some(at) = cell.text.iter().position(|it| matches!(it, b'.' | b',')) else {
            return Ok(());
        };
        let (byte, separator) = (cell.text[at], self.separator);
        let is_doubtful = || {
            // A tab or a bar says nothing of the decimal mark.
            let is_usual = matches!((separator, byte), (b';', b',') | (b',', b'.'));
            let could_be_thousands =
                (1..=3).contains(&at) && cell.text[0] != b'0' && cell.text.len() == at + 4;
            // No task has thousands of CPUs, but commas between the cells speak against more.
            !is_usual && could_be_thousands && (!is_cpus || separator == b',')
        };
        match &mut self.mark {
            Some(mark) if mark.byte != byte => {
                return Err(cell.flaw(format_args!(
                    "has a {} where another number has a {} ({}); use one decimal mark, and no \
                     thousands separator",
                    mark_name(byte),
                    mark_name(mark.byte),
                    mark.place
                )));
            }
            Some(mark) if mark.doubt.is_some() && !is_doubtful() => mark.doubt = None,
            Some(_) => {}
            None => {
                let doubt = is_doubtful().then(|| {
                    cell.flaw(format_args!(
                        "is ambiguous: the {} may mark decimals or thousands; save the numbers \
                         with no thousands separator, or with another count of decimals",
                        mark_name(byte)
                    ))
                });
                let place = cell.to_string();
                self.mark = Some(DecimalMark { byte, place, doubt });
            }
        }
        Ok(())
    }
}

fn mark_name(byte: u8) -> &'static str {
    if byte == b',' { "comma" } else { "point" }
}

/// With a decimal point or a decimal comma.
fn number(text: &[u8]) -> Option<f64> {
    let text = str::from_utf8(text).ok()?;
    let parsed = (text.parse::<f64>()).or_else(|_| text.replacen(',', ".", 1).parse());
    parsed.ok().filter(|number| number.is_finite())
}

#[expect(clippy::cast_possible_truncation, reason = "callers bound the number")]
fn whole(number: f64) -> u64 {
    (number + 0.5) as u64
}

/// Microseconds since 1970. A date without a zone is taken as UTC.
fn date(text: &[u8]) -> Option<(u64, TimeStyle)> {
    let text = str::from_utf8(text).ok()?;
    // Databases and `date` put a space before the zone, or name it.
    let text = (text
        .replace(" +", "+")
        .replace(" -", "-")
        .replace(" Z", "Z"))
    .replace("+0000 UTC", "Z")
    .replace(" UTC", "Z")
    .replace(" GMT", "Z");
    let pieces = Pieces::parse(&text).ok()?;
    let (offset, style) = match pieces.to_numeric_offset() {
        Some(offset) => (offset, TimeStyle::ZonedDate),
        None if pieces.time_zone_annotation().is_some() => return None,
        None => (Offset::UTC, TimeStyle::BareDate),
    };
    let civil = pieces.date().to_datetime(pieces.time().unwrap_or_default());
    let micros = offset.to_timestamp(civil).ok()?.as_microsecond();
    Some((micros.try_into().ok()?, style))
}
