//! What has been learned, as bytes: a signature, the format's version, a checksum and the content.

use super::Learned;

const SIGNATURE: &[u8] = b"gleaner estimator\n";
/// A later version must go on reading this one: `tests/fixtures` has a state to prove it on.
const VERSION: u32 = 1;

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum RestoreError {
    #[error("it is damaged")]
    Damaged,
    #[error("it has format version {0}, and this gleaner reads up to {VERSION}")]
    Newer(u32),
}

pub(super) fn encode(learned: &Learned) -> Option<Vec<u8>> {
    let content = postcard::to_stdvec(learned).ok()?;
    let checksum = crc32fast::hash(&content);
    Some(
        [
            SIGNATURE,
            &VERSION.to_le_bytes(),
            &checksum.to_le_bytes(),
            &content,
        ]
        .concat(),
    )
}

pub(super) fn decode(saved: &[u8]) -> Result<Learned, RestoreError> {
    let (version, rest) = (saved.strip_prefix(SIGNATURE))
        .and_then(take_number)
        .ok_or(RestoreError::Damaged)?;
    if version > VERSION {
        return Err(RestoreError::Newer(version));
    }
    take_number(rest)
        .filter(|(checksum, content)| version == VERSION && *checksum == crc32fast::hash(content))
        .and_then(|(_, content)| postcard::from_bytes(content).ok())
        .ok_or(RestoreError::Damaged)
}

fn take_number(bytes: &[u8]) -> Option<(u32, &[u8])> {
    let (number, rest) = bytes.split_first_chunk()?;
    Some((u32::from_le_bytes(*number), rest))
}
