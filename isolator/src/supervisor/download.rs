//! Fetching what a command needs. The task's own process does it, so it has only the task's
//! rights to files, and its work counts against the task's limits.

use std::fs::{self, File, OpenOptions};
use std::io::{self, Read};
use std::os::unix::fs::{OpenOptionsExt, PermissionsExt};
use std::path::{Component, Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::{archive, web};

/// A file to put in the working directory before the command starts.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Download {
    /// An absolute path, or an HTTP or HTTPS URL.
    pub source: String,
    pub destination: String,
    pub executable: bool,
    /// Unpack it into the working directory, if its name is an archive's.
    pub extract: bool,
}

impl Download {
    pub(super) fn fetch_into(&self, dir: &Path) -> Result<(), String> {
        // Debug formatting escapes control characters. A URL may hold a password or a signature.
        let name = format!("{:?}", without_secrets(&self.source));
        let path = self
            .save(dir)
            .map_err(|error| format!("cannot fetch {name}: {error}"))?;
        if self.extract {
            archive::unpack(&path, dir)
                .map_err(|error| format!("cannot extract {name}: {error}"))?;
        }
        Ok(())
    }

    fn save(&self, dir: &Path) -> io::Result<PathBuf> {
        let (mut source, mode) = self.open()?;
        let path = place_in(dir, Path::new(&self.destination))?;
        let mode = mode | 0o600 | if self.executable { 0o111 } else { 0 };
        io::copy(&mut source, &mut create(&path, mode)?)?;
        Ok(path)
    }

    fn open(&self) -> io::Result<(Box<dyn Read>, u32)> {
        if !self.source.starts_with('/') {
            let answer = web::trusting_client().get(&self.source).call();
            let answer = answer.map_err(|error| io::Error::other(web::describe(error)))?;
            return Ok((Box::new(answer.into_body().into_reader()), 0o644));
        }
        // Opening a FIFO would otherwise wait for ever.
        let file = OpenOptions::new()
            .read(true)
            .custom_flags(libc::O_NONBLOCK)
            .open(&self.source)?;
        let found = file.metadata()?;
        if !found.is_file() {
            return Err(io::Error::other("it is not a regular file"));
        }
        Ok((Box::new(file), found.permissions().mode() & 0o777))
    }
}

/// Makes the directories above `relative`. An earlier archive may have left links among them.
fn place_in(dir: &Path, relative: &Path) -> io::Result<PathBuf> {
    let outside = || io::Error::other(format!("{relative:?} would lead out of the sandbox"));
    let top = dir.canonicalize()?;
    let mut parent = top.clone();
    for part in relative.parent().into_iter().flat_map(Path::components) {
        if !matches!(part, Component::Normal(_) | Component::CurDir) {
            return Err(outside());
        }
        parent.push(part);
        if !parent.is_dir() {
            fs::create_dir(&parent)?;
        }
        parent = parent.canonicalize()?;
        if !parent.starts_with(&top) {
            return Err(outside());
        }
    }
    Ok(parent.join(relative.file_name().ok_or_else(outside)?))
}

/// Replaces a link, rather than writing through it.
pub(super) fn create(path: &Path, mode: u32) -> io::Result<File> {
    drop(fs::remove_file(path));
    OpenOptions::new()
        .write(true)
        .create_new(true)
        .mode(mode)
        .open(path)
}

fn without_secrets(source: &str) -> String {
    let Some((scheme, rest)) = source.split_once("://") else {
        return source.to_owned();
    };
    let rest = rest.split(['?', '#']).next().unwrap_or_default();
    let (authority, path) = rest.split_at(rest.find('/').unwrap_or(rest.len()));
    let host = authority.rsplit('@').next().unwrap_or_default();
    format!("{scheme}://{host}{path}")
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::symlink;

    use super::*;

    #[test]
    fn a_link_in_the_sandbox_does_not_lead_a_download_out_of_it() {
        let [sandbox, outside] = [(); 2].map(|()| tempfile::tempdir().unwrap());
        let (source, precious) = (outside.path().join("a"), outside.path().join("b"));
        fs::write(&source, "new").unwrap();
        fs::write(&precious, "old").unwrap();
        symlink(outside.path(), sandbox.path().join("dir")).unwrap();
        symlink(&precious, sandbox.path().join("file")).unwrap();
        let fetch = |destination: &str| {
            let download = Download {
                source: source.to_str().unwrap().into(),
                destination: destination.into(),
                executable: false,
                extract: true,
            };
            download.fetch_into(sandbox.path())
        };

        for destination in ["dir/b", "dir/new/b", "../b"] {
            assert!(
                fetch(destination)
                    .unwrap_err()
                    .contains("out of the sandbox")
            );
        }
        fetch("file").unwrap();
        assert_eq!(fs::read(sandbox.path().join("file")).unwrap(), b"new");
        assert_eq!(fs::read(&precious).unwrap(), b"old");
        assert_eq!(fs::read_dir(outside.path()).unwrap().count(), 2);
    }

    #[test]
    fn an_error_names_a_url_without_its_secrets() {
        assert_eq!(
            without_secrets("https://ann:p@ss@host:8/a@b.tgz?signature=1"),
            "https://host:8/a@b.tgz"
        );
    }
}
