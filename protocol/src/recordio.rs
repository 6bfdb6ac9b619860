//! RecordIO, the framing of event streams: a decimal length, a line feed, that many bytes.

use bytes::{Buf, BytesMut};

use crate::text::quoted;

const MAX_RECORD_BYTES: usize = 256 * 1024 * 1024;
const MAX_LENGTH_DIGITS: usize = 20;

/// One record. Nothing follows the payload: some clients break on a line feed there.
pub fn frame(payload: &[u8]) -> Vec<u8> {
    [format!("{}\n", payload.len()).as_bytes(), payload].concat()
}

/// The stream is not RecordIO, and nothing more can be read from it.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error(
    "a record must start with a length of at most {MAX_RECORD_BYTES} and a line feed, not with {0}"
)]
pub struct FramingError(String);

/// Finds the records in a stream, however it was cut into chunks.
#[derive(Debug, Default)]
pub struct Decoder {
    buffer: BytesMut,
}

impl Decoder {
    pub fn new() -> Self {
        Self::default()
    }

    pub fn push(&mut self, chunk: &[u8]) {
        self.buffer.extend_from_slice(chunk);
    }

    /// The next payload, or `None` until the whole of it has been pushed.
    pub fn next_record(&mut self) -> Result<Option<Vec<u8>>, FramingError> {
        let head = &self.buffer[..self.buffer.len().min(MAX_LENGTH_DIGITS + 1)];
        let malformed = || FramingError(quoted(&String::from_utf8_lossy(head)));
        let digits = head.iter().take_while(|byte| byte.is_ascii_digit()).count();
        match head.get(digits) {
            None if digits <= MAX_LENGTH_DIGITS => return Ok(None),
            Some(b'\n') => {}
            _ => return Err(malformed()),
        }
        let length = str::from_utf8(&head[..digits])
            .ok()
            .and_then(|digits| digits.parse().ok())
            .filter(|length| *length <= MAX_RECORD_BYTES)
            .ok_or_else(malformed)?;
        if self.buffer.len() <= digits + length {
            return Ok(None);
        }
        self.buffer.advance(digits + 1);
        Ok(Some(self.buffer.split_to(length).to_vec()))
    }
}
