//! The audit log: one JSON object a line, in files of bounded size.

use std::fs::{self, OpenOptions};
use std::io::{self, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::sync::mpsc::{self, SyncSender};
use std::thread::JoinHandle;
use std::time::{Duration, UNIX_EPOCH};

use gleaner_protocol::text::printable;

use super::Principal;
use crate::clock::Now;

const FILE_BYTES: u64 = 4 * 1024 * 1024;
const OLD_FILES: u32 = 3;
const LONGEST_DETAIL: usize = 1000;

/// Lines that may wait for a slow disk.
const BACKLOG: usize = 4096;

/// Entries are made under the master's lock, so a thread does the writing.
#[derive(Debug)]
pub struct AuditLog {
    lines: Option<SyncSender<String>>,
    writer: Option<JoinHandle<()>>,
}

impl AuditLog {
    /// The file is made by its first entry.
    pub fn open(path: PathBuf) -> io::Result<Self> {
        let (lines, queued) = mpsc::sync_channel::<String>(BACKLOG);
        let write = move || {
            while let Ok(first) = queued.recv() {
                let mut text = first;
                text.extend(queued.try_iter().take(64));
                if let Err(error) = append(&path, &text, FILE_BYTES) {
                    tracing::error!(
                        "cannot write to {}: {error}. It lacks: {}",
                        path.display(),
                        text.trim_end()
                    );
                }
            }
        };
        Ok(Self {
            lines: Some(lines),
            writer: Some(
                std::thread::Builder::new()
                    .name("audit".into())
                    .spawn(write)?,
            ),
        })
    }

    pub fn record(&self, who: &Principal, action: &str, detail: &str) {
        let time = UNIX_EPOCH + Duration::from_millis(Now::read().wall.millis());
        let detail: String = detail.chars().take(LONGEST_DETAIL).collect();
        let (via, uid) = match who {
            Principal::Local { uid, .. } => ("socket", Some(uid)),
            Principal::Remote { .. } | Principal::Anonymous => ("tcp", None),
            Principal::Master => ("master", None),
        };
        let entry = serde_json::json!({
            "time": humantime::format_rfc3339_millis(time).to_string(),
            "principal": who.name().map(printable),
            "uid": uid,
            "via": via,
            "action": action,
            "detail": printable(&detail),
        });
        if let Some(Err(_)) = self
            .lines
            .as_ref()
            .map(|lines| lines.try_send(format!("{entry}\n")))
        {
            tracing::error!("the audit log is too far behind to take: {entry}");
        }
    }
}

impl Drop for AuditLog {
    fn drop(&mut self) {
        self.lines = None;
        if let Some(writer) = self.writer.take() {
            let _ = writer.join();
        }
    }
}

/// Opens the file each time, so that it may be moved or deleted at will.
fn append(path: &Path, text: &str, limit: u64) -> io::Result<()> {
    if fs::metadata(path).is_ok_and(|file| file.len() + text.len() as u64 > limit) {
        let old = |age: u32| path.with_added_extension(age.to_string());
        for age in (1..OLD_FILES).rev().filter(|age| old(*age).exists()) {
            fs::rename(old(age), old(age + 1))?;
        }
        fs::rename(path, old(1))?;
    }
    let mut file = OpenOptions::new()
        .append(true)
        .create(true)
        .mode(0o600)
        .open(path)?;
    file.write_all(text.as_bytes())?;
    file.sync_data()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_newest_files_are_kept() {
        let dir = tempfile::tempdir().unwrap();
        for number in 10..30 {
            append(&dir.path().join("audit.log"), &format!("{number}\n"), 7).unwrap();
        }
        let read = |name| fs::read_to_string(dir.path().join(name)).unwrap();
        assert_eq!(
            [read("audit.log.3"), read("audit.log")],
            ["22\n23\n", "28\n29\n"]
        );
        assert_eq!(fs::read_dir(dir.path()).unwrap().count(), 4);
    }

    #[test]
    fn an_entry_is_one_short_line_whatever_it_is_given() {
        let dir = tempfile::tempdir().unwrap();
        let path = dir.path().join("audit.log");
        let who = Principal::Remote { name: "ann".into() };
        AuditLog::open(path.clone())
            .unwrap()
            .record(&who, "kill_tasks", &"a\n".repeat(100_000));
        let text = fs::read_to_string(path).unwrap();
        assert!(text.lines().count() == 1 && text.len() < 4096);
        let entry: serde_json::Value = serde_json::from_str(&text).unwrap();
        assert_eq!(entry["principal"], "ann");
    }
}
