//! Undoes what saving did to a text: compression, UTF-16, a byte-order mark and line ends.

use std::io::{self, Cursor, ErrorKind, Read};

use encoding_rs::{UTF_16BE, UTF_16LE};
use encoding_rs_io::DecodeReaderBytesBuilder;
use flate2::read::MultiGzDecoder;

use crate::trace::error::Flaw;

pub(super) type Bytes<'a> = Box<dyn Read + 'a>;

const GZIP: &[u8] = b"\x1f\x8b";

const OTHER_FORMATS: [(&[u8], &str); 6] = [
    (b"PK\x03\x04", "a workbook or a zip archive"),
    (b"\xd0\xcf\x11\xe0", "a workbook"),
    (b"\x28\xb5\x2f\xfd", "compressed with zstd"),
    (b"\xfd7zXZ", "compressed with xz"),
    (b"BZh9", "compressed with bzip2"),
    (b"PAR1", "a Parquet file"),
];

/// Every line of the result ends in one LF, the last included.
pub(super) fn decode<'a>(saved: Bytes<'a>) -> Result<Bytes<'a>, Flaw> {
    let (mut start, mut bytes) = peek(saved)?;
    if start.starts_with(GZIP) {
        (start, bytes) = peek(Box::new(Gunzip(MultiGzDecoder::new(bytes))))?;
    }
    if let Some((_, format)) = (OTHER_FORMATS.iter()).find(|(magic, _)| start.starts_with(magic)) {
        return Err(Flaw::Malformed(format!(
            "this is {format}; save the table as CSV, plain or gzipped"
        )));
    }
    let unmarked = match start[..] {
        [1..=127, 0, 1..=127, 0, ..] => Some(UTF_16LE),
        [0, 1..=127, 0, 1..=127, ..] => Some(UTF_16BE),
        _ => None,
    };
    let text = DecodeReaderBytesBuilder::new()
        .encoding(unmarked)
        .utf8_passthru(true)
        .strip_bom(true)
        .build(bytes);
    Ok(Box::new(LineFeeds { text, last: b'\n' }))
}

fn peek(mut bytes: Bytes<'_>) -> io::Result<(Vec<u8>, Bytes<'_>)> {
    let mut start = Vec::new();
    bytes.by_ref().take(8).read_to_end(&mut start)?;
    Ok((start.clone(), Box::new(Cursor::new(start).chain(bytes))))
}

struct Gunzip<R: Read>(MultiGzDecoder<R>);

impl<R: Read> Read for Gunzip<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.0.read(buffer).map_err(|error| match error.kind() {
            ErrorKind::UnexpectedEof | ErrorKind::InvalidInput | ErrorKind::InvalidData => {
                io::Error::other(format!(
                    "the gzip data is damaged or cut short ({error}); copy the file again"
                ))
            }
            _ => error,
        })
    }
}

/// The csv crate accepts any line end, but numbers lines by LF alone.
struct LineFeeds<R> {
    text: R,
    last: u8,
}

impl<R: Read> Read for LineFeeds<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        loop {
            let count = self.text.read(buffer)?;
            let Some(&last) = buffer[..count].last() else {
                return match buffer.first_mut() {
                    Some(first) if !matches!(self.last, b'\n' | b'\r') => {
                        (*first, self.last) = (b'\n', b'\n');
                        Ok(1)
                    }
                    _ => Ok(0),
                };
            };
            let mut before = std::mem::replace(&mut self.last, last);
            if before != b'\r' && !buffer[..count].contains(&b'\r') {
                return Ok(count);
            }
            let mut kept = 0;
            for index in 0..count {
                let byte = buffer[index];
                if (before, byte) != (b'\r', b'\n') {
                    buffer[kept] = if byte == b'\r' { b'\n' } else { byte };
                    kept += 1;
                }
                before = byte;
            }
            if kept > 0 {
                return Ok(kept);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_line_end_that_is_split_between_reads_counts_once() {
        let text = b"a\r".chain(&b"\n"[..]).chain(&b"\nb\rc"[..]);
        let mut lines = String::new();
        (LineFeeds { text, last: b'\n' }.read_to_string(&mut lines)).unwrap();
        assert_eq!(lines, "a\n\nb\nc\n");
    }
}
