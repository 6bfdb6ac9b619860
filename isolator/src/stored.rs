//! Versioned JSON files that are replaced whole.

use std::fs::{self, File, OpenOptions};
use std::io::Write;
use std::path::{Path, PathBuf};

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::error::{Attempt, Error, Result, UnlessGone};

const VERSION: u32 = 1;

#[derive(Serialize, Deserialize)]
struct Versioned<T> {
    version: u32,
    record: T,
}

fn aside(path: &Path) -> PathBuf {
    path.with_extension("new")
}

/// Takes the disk space that a later [`write`] of a small record needs.
pub(crate) fn reserve(path: &Path) -> Result<()> {
    fs::write(aside(path), [b' '; 1024]).attempt("reserve space for", path)
}

pub(crate) fn write<T: Serialize>(path: &Path, record: &T) -> Result<()> {
    let text = serde_json::to_vec(&Versioned {
        version: VERSION,
        record,
    })
    .attempt("encode", path)?;
    let aside = aside(path);
    // Truncating first would give up the reserved space.
    let mut file = OpenOptions::new()
        .write(true)
        .create(true)
        .truncate(false)
        .open(&aside)
        .attempt("create", &aside)?;
    file.write_all(&text)
        .and_then(|()| file.set_len(text.len() as u64))
        .and_then(|()| file.sync_data())
        .attempt("write", &aside)?;
    fs::rename(&aside, path).attempt("replace", path)?;
    sync(path.parent().unwrap_or(path))
}

pub(crate) fn sync(path: &Path) -> Result<()> {
    File::open(path)
        .and_then(|file| file.sync_all())
        .attempt("sync", path)
}

pub(crate) fn read<T: DeserializeOwned>(path: &Path) -> Result<Option<T>> {
    let Some(text) = fs::read(path).attempt("read", path).unless_gone()? else {
        return Ok(None);
    };
    let damaged = |cause| {
        Error::Unworkable(format!(
            "{} is damaged ({cause}); move it aside",
            path.display()
        ))
    };
    let stored: Versioned<serde_json::Value> = serde_json::from_slice(&text).map_err(damaged)?;
    if stored.version > VERSION {
        return Err(Error::Unworkable(format!(
            "{} has version {}, and this gleaner reads up to {VERSION}; upgrade gleaner",
            path.display(),
            stored.version
        )));
    }
    serde_json::from_value(stored.record)
        .map(Some)
        .map_err(damaged)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_record_replaces_its_reserved_space() {
        let dir = tempfile::tempdir().unwrap();
        let path = dir.path().join("a.json");
        reserve(&path).unwrap();
        assert_eq!(read::<u8>(&path).unwrap(), None);
        write(&path, &7).unwrap();
        assert_eq!(read::<u8>(&path).unwrap(), Some(7));
        assert_eq!(fs::read_dir(dir.path()).unwrap().count(), 1);
    }

    #[test]
    fn newer_and_damaged_records_are_refused() {
        let dir = tempfile::tempdir().unwrap();
        let path = dir.path().join("a.json");
        for (text, advice) in [
            (r#"{"version":2,"record":{}}"#, "upgrade"),
            ("{", "damaged"),
        ] {
            fs::write(&path, text).unwrap();
            assert!(read::<u8>(&path).unwrap_err().to_string().contains(advice));
        }
    }
}
