//! Unpacking a download, by the end of its name. Nothing is written outside the directory.

use std::fs::{self, File};
use std::io::{self, BufReader, Read};
use std::path::Path;

use bzip2::bufread::MultiBzDecoder;
use flate2::bufread::MultiGzDecoder;
use lzma_rust2::XzReader;

use super::download::create;

/// A file that is no archive is left alone.
pub(super) fn unpack(path: &Path, dir: &Path) -> io::Result<()> {
    let name = path.to_string_lossy().to_lowercase();
    let ends_in = |endings: &[&str]| endings.iter().any(|ending| name.ends_with(ending));
    let file = BufReader::new(File::open(path)?);
    if ends_in(&[".tar"]) {
        untar(file, dir)
    } else if ends_in(&[".tar.gz", ".tgz"]) {
        untar(MultiGzDecoder::new(file), dir)
    } else if ends_in(&[".tar.bz2", ".tbz2"]) {
        untar(MultiBzDecoder::new(file), dir)
    } else if ends_in(&[".tar.xz", ".txz"]) {
        untar(XzReader::new(file, true), dir)
    } else if ends_in(&[".zip"]) {
        Ok(zip::ZipArchive::new(file)?.extract(dir)?)
    } else if ends_in(&[".gz"]) {
        let mut plain = create(&path.with_extension(""), 0o644)?;
        io::copy(&mut MultiGzDecoder::new(file), &mut plain)?;
        fs::remove_file(path)
    } else {
        Ok(())
    }
}

fn untar(stream: impl Read, dir: &Path) -> io::Result<()> {
    let mut archive = tar::Archive::new(stream);
    let mut directories = Vec::new();
    for entry in archive.entries()? {
        let entry = entry?;
        if entry.header().entry_type().is_dir() {
            directories.push(entry);
        } else {
            unpack_entry(entry, dir)?;
        }
    }
    // Last and deepest first, because one may be read-only.
    directories.sort_by(|a, b| b.path_bytes().cmp(&a.path_bytes()));
    directories
        .into_iter()
        .try_for_each(|entry| unpack_entry(entry, dir))
}

fn unpack_entry(mut entry: tar::Entry<'_, impl Read>, dir: &Path) -> io::Result<()> {
    let name = entry.path()?.into_owned();
    match entry.unpack_in(dir) {
        Ok(true) => Ok(()),
        Ok(false) => Err(io::Error::other(format!(
            "{name:?} would lead out of the sandbox"
        ))),
        Err(error) => {
            let mut cause: &dyn std::error::Error = &error;
            while let Some(deeper) = cause.source() {
                cause = deeper;
            }
            let cause = cause.to_string();
            Err(io::Error::other(format!(
                "{name:?}: {}",
                cause.escape_debug()
            )))
        }
    }
}

#[cfg(test)]
mod tests {
    use std::io::{Cursor, Write};

    use tar::EntryType;

    use super::*;

    /// The builder's own setters refuse the names that are to be tried.
    fn tar_of(entries: &[(&str, EntryType, &str)]) -> Vec<u8> {
        let mut builder = tar::Builder::new(Vec::new());
        for (name, kind, text) in entries {
            let mut header = tar::Header::new_gnu();
            header.as_old_mut().name[..name.len()].copy_from_slice(name.as_bytes());
            header.set_entry_type(*kind);
            header.set_mode(0o755);
            let content = if kind.is_file() { text } else { "" };
            if !kind.is_file() {
                header.set_link_name(text).unwrap();
            }
            header.set_size(content.len() as u64);
            header.set_cksum();
            builder.append(&header, content.as_bytes()).unwrap();
        }
        builder.into_inner().unwrap()
    }

    fn zip_of(name: &str) -> Vec<u8> {
        let mut zip = zip::ZipWriter::new(Cursor::new(Vec::new()));
        zip.start_file(name, zip::write::SimpleFileOptions::default())
            .unwrap();
        zip.write_all(b"text").unwrap();
        zip.finish().unwrap().into_inner()
    }

    fn gzipped(bytes: &[u8]) -> Vec<u8> {
        let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
        encoder.write_all(bytes).unwrap();
        encoder.finish().unwrap()
    }

    fn unpack_as(name: &str, bytes: &[u8], dir: &Path) -> io::Result<()> {
        fs::create_dir_all(dir.join("a")).unwrap();
        fs::write(dir.join(name), bytes).unwrap();
        unpack(&dir.join(name), dir)
    }

    #[test]
    fn each_kind_of_archive_is_unpacked() {
        let tar = tar_of(&[("a/b", EntryType::Regular, "text")]);
        let mut bzipped = Vec::new();
        bzip2::read::BzEncoder::new(&tar[..], bzip2::Compression::fast())
            .read_to_end(&mut bzipped)
            .unwrap();
        for (name, bytes) in [
            ("x.TGZ", gzipped(&tar)),
            ("x.tar.bz2", bzipped),
            ("x.zip", zip_of("a/b")),
            ("a/b.gz", gzipped(b"text")),
            ("x.tar", tar),
        ] {
            let dir = tempfile::tempdir().unwrap();
            unpack_as(name, &bytes, dir.path()).unwrap();
            assert_eq!(fs::read(dir.path().join("a/b")).unwrap(), b"text", "{name}");
        }
    }

    #[test]
    fn an_archive_that_reaches_outside_is_refused() {
        use EntryType::{Link, Regular, Symlink};
        for (name, bytes) in [
            ("x.tar", tar_of(&[("../out", Regular, "text")])),
            (
                "x.tar",
                tar_of(&[("up", Symlink, ".."), ("up/out", Regular, "text")]),
            ),
            ("x.tar", tar_of(&[("same", Link, "../precious")])),
            ("x.zip", zip_of("../out")),
            ("x.tgz", b"not an archive".to_vec()),
        ] {
            let outside = tempfile::tempdir().unwrap();
            fs::write(outside.path().join("precious"), "").unwrap();
            assert!(unpack_as(name, &bytes, &outside.path().join("sandbox")).is_err());
            assert_eq!(fs::read_dir(outside.path()).unwrap().count(), 2);
        }
    }
}
