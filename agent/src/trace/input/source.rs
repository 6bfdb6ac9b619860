//! A trace's bytes, which can be read a second time even if they came through a pipe.

use std::fs::{File, Metadata};
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::os::fd::AsFd;
use std::path::Path;

#[derive(Debug)]
pub(in crate::trace) struct Source {
    file: File,
    pub metadata: Metadata,
    start: u64,
    /// What a pipe has given so far. A failure to keep it matters only if it is needed again.
    copy: Option<io::Result<File>>,
}

impl Source {
    /// `None` is standard input.
    pub fn open(path: Option<&Path>) -> io::Result<Self> {
        let mut file = match path {
            Some(path) => File::open(path)?,
            None => io::stdin().as_fd().try_clone_to_owned()?.into(),
        };
        let metadata = file.metadata()?;
        let (start, copy) = if metadata.is_file() {
            (file.stream_position()?, None)
        } else {
            (0, Some(tempfile::tempfile()))
        };
        Ok(Self {
            file,
            metadata,
            start,
            copy,
        })
    }

    /// From 0 to 1, if the size is known.
    pub fn share_read(&self) -> Option<f64> {
        let size = self.metadata.len();
        let position = (&self.file).stream_position().ok()?;
        (self.metadata.is_file() && size > 0).then(|| (position as f64 / size as f64).min(1.0))
    }

    pub fn rewind(&mut self) -> io::Result<()> {
        if let Some(copy) = self.copy.take() {
            let whole = copy.and_then(|mut copy| io::copy(&mut self.file, &mut copy).map(|_| copy));
            self.file = whole.map_err(|error| {
                io::Error::other(format!(
                    "its rows are out of order, and a copy to sort cannot be kept in {} ({error}); \
                     save it as a file, or set TMPDIR",
                    std::env::temp_dir().display()
                ))
            })?;
            self.metadata = self.file.metadata()?;
        }
        self.file.seek(SeekFrom::Start(self.start)).map(drop)
    }
}

impl Read for Source {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.file.read(buffer)?;
        if let Some(Ok(copy)) = &mut self.copy
            && let Err(error) = copy.write_all(&buffer[..count])
        {
            self.copy = Some(Err(error));
        }
        Ok(count)
    }
}

/// Lets the share that was read be asked for while a reader has the source.
pub(in crate::trace) struct Shared<'a>(pub &'a std::cell::RefCell<Source>);

impl Read for Shared<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.0.borrow_mut().read(buffer)
    }
}
