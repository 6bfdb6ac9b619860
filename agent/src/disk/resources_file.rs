//! The file from which a task reads what it has. Programs depend on its keys: add, never rename.
//!
//! It lies outside the sandbox, so that the agent never writes where a task can leave a link.

use std::collections::BTreeMap;
use std::fs::{self, Permissions};
use std::io::ErrorKind;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use gleaner_protocol::ids::ContainerId;
use gleaner_protocol::resources::{Resource, Resources, Scalar, Value};
use serde::Serialize;
use serde_json::json;

use super::{DiskError, Sandboxes, cannot};
use crate::task::Record;

pub(super) const DIRECTORY: &str = "resources";

#[derive(Serialize)]
struct Content {
    cpus: f64,
    mem_bytes: u64,
    disk_bytes: u64,
    ports: serde_json::Value,
    other: BTreeMap<String, serde_json::Value>,
    revocable: bool,
    limits: serde_json::Value,
    /// Below `mem_bytes` while a shrink waits for the task to give memory back.
    desired_mem_bytes: u64,
}

pub(super) fn path_in(root: &Path, id: &ContainerId) -> PathBuf {
    root.join(DIRECTORY).join(format!("{id}.json"))
}

fn text(record: &Record) -> String {
    // One value for each name, whoever it is reserved for.
    let plain = |it: &Resource| Resource::new(it.name.as_str(), it.value.clone());
    let merged: Resources = record.resources().iter().map(plain).collect();
    let value = |value: &Value| match value {
        Value::Scalar(scalar) => json!(scalar.to_f64()),
        Value::Ranges(ranges) => (ranges.iter())
            .map(|range| json!({"begin": range.start(), "end": range.end()}))
            .collect(),
        Value::Set(items) => json!(items),
    };
    let named = merged.iter().map(|it| (it.name.clone(), value(&it.value)));
    let mut other: BTreeMap<_, _> = named.collect();
    other.retain(|name, _| !matches!(name.as_str(), "cpus" | "mem" | "disk"));
    let (cpus, holding) = (|millicpus: u64| millicpus as f64 / 1000.0, record.holding());
    let content = Content {
        cpus: cpus(merged.size().millicpus),
        mem_bytes: merged.size().mem_bytes,
        disk_bytes: Scalar::from_thousandths(merged.quantities().get("disk")).to_bytes(),
        ports: other.remove("ports").unwrap_or_else(|| json!([])),
        other,
        revocable: record.tier == gleaner_isolator::Tier::Revocable,
        limits: json!({
            "cpus": record.limits().millicpus.map(cpus),
            "mem_bytes": holding.mem_limit_bytes,
        }),
        desired_mem_bytes: record.desired.resources.size().mem_bytes,
    };
    format!("{}\n", json!(content))
}

/// A reader sees the old content or the new. It is not synced: no task outlives a power cut.
pub(crate) fn write(path: &Path, record: &Record) -> Result<(), DiskError> {
    let (draft, text) = (path.with_extension("new"), text(record));
    if fs::read(path).is_ok_and(|found| found == text.as_bytes()) {
        return Ok(());
    }
    fs::write(&draft, text)
        .and_then(|()| fs::set_permissions(&draft, Permissions::from_mode(0o644)))
        .and_then(|()| fs::rename(&draft, path))
        .map_err(cannot("write", path))
}

pub(super) fn remove(path: &Path) -> Result<(), DiskError> {
    drop(fs::remove_file(path.with_extension("new")));
    match fs::remove_file(path) {
        Err(error) if error.kind() != ErrorKind::NotFound => Err(cannot("remove", path)(error)),
        _ => Ok(()),
    }
}

impl Sandboxes {
    /// A task that an earlier release started has no such file, and gets none.
    pub fn update_resources(&self, record: &Record) -> Result<(), DiskError> {
        let roots = self.roots().into_iter();
        let mut paths = roots.map(|root| path_in(&root, &record.desired.id));
        (paths.find(|path| path.exists())).map_or(Ok(()), |path| write(&path, record))
    }
}
