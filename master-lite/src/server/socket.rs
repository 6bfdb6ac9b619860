//! The Unix socket, on which local clients are known by their uid.

use std::fs::{self, DirBuilder, Permissions};
use std::io::{self, ErrorKind};
use std::os::unix::fs::{DirBuilderExt, FileTypeExt, MetadataExt, PermissionsExt};
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};

use gleaner_protocol::dial::default_socket;
use nix::unistd::Uid;
use tokio::net::UnixListener;

use super::StartError;
use crate::Config;

/// The socket's file, which is removed when this is dropped.
#[derive(Debug)]
pub struct SocketFile {
    pub path: PathBuf,
    /// The well-known directory is ours to remove as well, if it is empty.
    well_known: bool,
}

impl Drop for SocketFile {
    fn drop(&mut self) {
        // What is left behind is replaced at the next start.
        let _ = fs::remove_file(&self.path);
        if let Some(dir) = self.path.parent().filter(|_| self.well_known) {
            let _ = fs::remove_dir(dir);
        }
    }
}

pub fn bind(config: &Config) -> Result<(UnixListener, SocketFile), StartError> {
    let path = match &config.socket {
        Some(path) => path.clone(),
        None => {
            let (path, fallback) = (default_socket(), config.state_dir.join("master.sock"));
            match prepare_well_known(&path).and_then(|()| bind_at(&path)) {
                Ok(listener) => {
                    return Ok((
                        listener,
                        SocketFile {
                            path,
                            well_known: true,
                        },
                    ));
                }
                Err(error) => tracing::warn!(
                    "cannot use {} ({error}), so clients need --master unix:{}",
                    path.display(),
                    fallback.display()
                ),
            }
            fallback
        }
    };
    let listener = bind_at(&path).map_err(|error| {
        StartError::new(format!(
            "cannot listen on {}: {error}; choose another path with --socket",
            path.display()
        ))
    })?;
    Ok((
        listener,
        SocketFile {
            path,
            well_known: false,
        },
    ))
}

fn prepare_well_known(socket: &Path) -> io::Result<()> {
    let (uid, dir) = (Uid::effective(), socket.parent().unwrap_or(socket));
    let mode = if uid.is_root() { 0o755 } else { 0o700 };
    match DirBuilder::new().mode(mode).create(dir) {
        Ok(()) => fs::set_permissions(dir, Permissions::from_mode(mode)),
        Err(error) if error.kind() != ErrorKind::AlreadyExists => Err(error),
        Err(_) if fs::symlink_metadata(dir)?.uid() == uid.as_raw() => Ok(()),
        Err(_) => Err(io::Error::other("its directory belongs to someone else")),
    }
}

fn bind_at(path: &Path) -> io::Result<UnixListener> {
    if fs::symlink_metadata(path).is_ok_and(|metadata| metadata.file_type().is_socket()) {
        match UnixStream::connect(path) {
            Ok(_) => return Err(io::Error::other("another master is using it")),
            Err(error) if error.kind() == ErrorKind::ConnectionRefused => fs::remove_file(path)?,
            Err(error) => return Err(error),
        }
    }
    let listener = UnixListener::bind(path)?;
    // Anyone may connect. What they may do follows from who they are.
    fs::set_permissions(path, Permissions::from_mode(0o666))?;
    Ok(listener)
}
