//! The list that `--each` reads.

use std::ffi::OsStr;
use std::fs::File;
use std::io::{self, IsTerminal, Read};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use anyhow::{Context, Result, bail};
use gleaner_protocol::client::{MAX_BATCH_ITEMS, MAX_REQUEST_BYTES};
use gleaner_protocol::size::format_bytes;
use gleaner_protocol::text::decode_saved;

use crate::terminal::say;

/// The longest argument that Linux passes to a program.
const MAX_ITEM_BYTES: usize = 128 * 1024 - 1;

pub fn read(path: &Path, null_ended: bool) -> Result<Vec<Vec<u8>>> {
    let from_stdin = path == Path::new("-");
    let name = if from_stdin {
        "standard input".into()
    } else {
        path.display().to_string()
    };
    if from_stdin && io::stdin().is_terminal() {
        say("type one item on each line, then Ctrl-D");
    }
    let read = || {
        let source: Box<dyn Read> = if from_stdin {
            Box::new(io::stdin().lock())
        } else {
            Box::new(File::open(path)?)
        };
        let limit = MAX_REQUEST_BYTES as u64;
        let mut bytes = Vec::new();
        if source.take(limit + 1).read_to_end(&mut bytes)? as u64 > limit {
            bail!(
                "it is larger than {}; split it into several batches",
                format_bytes(limit)
            );
        }
        if null_ended {
            null_ended_items(&bytes)
        } else {
            lines(&bytes)
        }
    };
    let items = read().with_context(|| format!("cannot read the --each list from {name}"))?;
    if let Some(item) = items
        .iter()
        .find(|item| !null_ended && has_stray_spaces(item))
    {
        say(format_args!(
            "the spaces around {:?} are kept; remove them from the list if they are a mistake",
            String::from_utf8_lossy(item)
        ));
    }
    Ok(items)
}

/// A name may really begin or end with a space, so none is trimmed; the disk tells if it does.
fn has_stray_spaces(item: &[u8]) -> bool {
    item.trim_ascii() != item && !Path::new(OsStr::from_bytes(item)).exists()
}

/// Every byte but NUL belongs to an item.
fn null_ended_items(bytes: &[u8]) -> Result<Vec<Vec<u8>>> {
    if !bytes.contains(&0) && bytes.ends_with(b"\n") {
        bail!("it has lines and no NUL byte; leave out -0");
    }
    collect(bytes.split(|byte| *byte == 0), "item", <[u8]>::is_empty)
}

/// Bytes that are not UTF-8 are kept, since file names may hold them.
fn lines(bytes: &[u8]) -> Result<Vec<Vec<u8>>> {
    let decoded;
    let bytes = match bytes {
        [0xFF, 0xFE, ..] | [0xFE, 0xFF, ..] => {
            decoded = decode_saved(bytes)?;
            decoded.as_bytes()
        }
        _ => bytes,
    };
    if let Some(at) = bytes.iter().position(|byte| *byte == 0) {
        let line = 1 + bytes[..at].iter().filter(|byte| **byte == b'\n').count();
        bail!("line {line} holds a NUL byte; add -0 if NULs end the items, or save it as UTF-8");
    }
    let ending = if bytes.contains(&b'\n') { b'\n' } else { b'\r' };
    let lines = bytes.split(|byte| *byte == ending).map(|mut line| {
        while let Some(rest) = line.strip_suffix(b"\r") {
            line = rest;
        }
        // On any line, because lists get joined with `cat`.
        line.strip_prefix("\u{feff}".as_bytes()).unwrap_or(line)
    });
    collect(lines, "line", |line| line.trim_ascii().is_empty())
}

fn collect<'a>(
    pieces: impl Iterator<Item = &'a [u8]>,
    noun: &str,
    is_blank: impl Fn(&[u8]) -> bool,
) -> Result<Vec<Vec<u8>>> {
    let mut items = Vec::new();
    for (index, piece) in pieces.enumerate().filter(|(_, piece)| !is_blank(piece)) {
        if piece.len() > MAX_ITEM_BYTES {
            bail!(
                "{noun} {} is longer than the 128 KiB that an argument can hold",
                index + 1
            );
        }
        if items.len() == MAX_BATCH_ITEMS {
            bail!("it has more than {MAX_BATCH_ITEMS} items; split it into several batches");
        }
        items.push(piece.to_vec());
    }
    Ok(items)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_list_reads_the_same_however_it_was_saved() {
        let utf16 = |order: fn(u16) -> [u8; 2]| {
            Vec::from_iter("\u{feff}a b\r\né\r\n".encode_utf16().flat_map(order))
        };
        for saved in [
            "a b\né\n".into(),
            "a b\né".into(),
            "a b\ré\r".into(),
            "\u{feff}a b\r\n\r\n \t\r\né\r\n\r\n".into(),
            "\u{feff}a b\r\r\n\u{feff}é\r\n".into(),
            utf16(u16::to_le_bytes),
            utf16(u16::to_be_bytes),
        ] {
            assert_eq!(
                lines(&saved).unwrap(),
                ["a b".as_bytes(), "é".as_bytes()],
                "{saved:?}"
            );
        }
    }

    #[test]
    fn odd_file_names_are_kept_exactly() {
        assert_eq!(lines(b"caf\xe9\n x \n").unwrap(), [&b"caf\xe9"[..], b" x "]);
        assert_eq!(
            null_ended_items(b"a\r\n\0 \0\0").unwrap(),
            [&b"a\r\n"[..], b" "]
        );
    }

    #[test]
    fn spaces_around_an_item_that_is_no_file_are_noticed() {
        assert!(has_stray_spaces(b"/dev/null ") && has_stray_spaces(b" some words"));
        assert!(!has_stray_spaces(b"some words"));
    }

    #[test]
    fn the_wrong_separator_is_refused_with_the_fix() {
        let error = lines(b"a\nb\0c\0").unwrap_err().to_string();
        assert!(
            error.contains("line 2") && error.contains("add -0"),
            "{error}"
        );
        assert!(
            null_ended_items(b"a\nb\n")
                .unwrap_err()
                .to_string()
                .contains("leave out -0")
        );
    }

    #[test]
    fn limits_are_exact() {
        assert!(lines(&vec![b'x'; MAX_ITEM_BYTES]).is_ok());
        assert!(lines(&vec![b'x'; MAX_ITEM_BYTES + 1]).is_err());
        assert!(lines(&b"x\n".repeat(MAX_BATCH_ITEMS)).is_ok());
        assert!(lines(&b"x\n".repeat(MAX_BATCH_ITEMS + 1)).is_err());
    }
}
