//! The store in etcd.
//!
//! etcd limits a transaction's size, and a commit has no limit. So each commit is one entry of a
//! log, `PREFIX/log/ENTRY/PART`, which counts only once its last part is there. When the log has
//! doubled, an entry with every record replaces it.

mod client;
mod election;

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use tokio::runtime::Handle;

pub use client::endpoint;
pub use election::{Ballot, Leadership};

use self::client::{Change, Client, Put, Range};
use super::{FORMAT_VERSION, Record, Store, StoreError, Write, apply};

/// etcd refuses a request of over 1.5 MiB.
const PART_BYTES: usize = 512 * 1024;
const PARTS_PER_READ: i64 = 256;
const LAST_PART: &str = ".last";

/// A log shorter than this is not worth replacing.
const SHORT_LOG_BYTES: usize = 4 * 1024 * 1024;

#[derive(Serialize, Deserialize)]
struct Entry<W> {
    format: u32,
    /// Whatever came before is void.
    whole: bool,
    writes: W,
}

/// One gleaner cluster's place in an etcd.
#[derive(Clone)]
pub struct Etcd {
    client: Client,
    prefix: String,
}

#[derive(Default)]
struct Log {
    records: BTreeMap<(String, String), Record>,
    /// Unfinished entries count too, so that no number is used twice.
    last_entry: u64,
    whole_bytes: usize,
    bytes_since: usize,
}

impl Etcd {
    pub fn new(urls: &[String], prefix: &str) -> Result<Self, String> {
        Ok(Self {
            client: Client::new(urls)?,
            prefix: prefix.trim_end_matches('/').to_owned(),
        })
    }

    fn place(&self) -> String {
        format!("{} in etcd", self.prefix)
    }

    fn failed(&self, action: &'static str) -> impl Fn(String) -> StoreError {
        move |cause| StoreError::Unavailable {
            action,
            place: self.place(),
            cause,
        }
    }

    fn entry_key(&self, entry: u64) -> String {
        format!("{}/log/{entry:020}/", self.prefix)
    }

    /// The records as of one moment. Anyone may read them, leader or not.
    pub async fn records(&self) -> Result<Vec<Record>, StoreError> {
        Ok(self.read_log().await?.records.into_values().collect())
    }

    async fn read_log(&self) -> Result<Log, StoreError> {
        let mut range = Range {
            key: self.entry_key(0),
            end: self.entry_key(u64::MAX),
            limit: PARTS_PER_READ,
            revision: 0,
        };
        let (mut log, mut entry) = (Log::default(), Vec::new());
        loop {
            let found = self
                .client
                .range(range.clone())
                .await
                .map_err(self.failed("read"))?;
            if range.revision == 0 {
                range.revision = found.header.revision;
            }
            for part in found.pairs {
                let damaged = |cause: String| StoreError::Damaged {
                    place: format!("{} in etcd", part.key),
                    cause,
                };
                let number = part
                    .key
                    .rsplit('/')
                    .nth(1)
                    .and_then(|number| number.parse().ok());
                let number = number.ok_or_else(|| damaged("gleaner made no such key".into()))?;
                if std::mem::replace(&mut log.last_entry, number) != number {
                    entry.clear();
                }
                entry.extend(part.value);
                if part.key.ends_with(LAST_PART) {
                    let head: Entry<serde::de::IgnoredAny> = serde_json::from_slice(&entry)
                        .map_err(|error| damaged(error.to_string()))?;
                    if head.format > FORMAT_VERSION {
                        return Err(StoreError::Newer {
                            place: self.place(),
                            found: head.format,
                        });
                    }
                    let Entry { whole, writes, .. } =
                        serde_json::from_slice::<Entry<Vec<Write>>>(&entry)
                            .map_err(|error| damaged(error.to_string()))?;
                    if whole {
                        log = Log {
                            last_entry: number,
                            whole_bytes: entry.len(),
                            ..Log::default()
                        };
                    } else {
                        log.bytes_since += entry.len();
                    }
                    apply(&mut log.records, writes);
                }
                range.key = part.key + "\0";
            }
            if !found.more {
                return Ok(log);
            }
        }
    }
}

/// The leader's store. It blocks, so it is used from a thread outside the runtime's own.
pub struct EtcdStore {
    runtime: Handle,
    leadership: Leadership,
    /// Without its records.
    log: Option<Log>,
}

impl EtcdStore {
    pub fn new(leadership: Leadership) -> Self {
        Self {
            runtime: Handle::current(),
            leadership,
            log: None,
        }
    }

    async fn append(&self, log: &mut Log, whole: bool, writes: &[Write]) -> Result<(), StoreError> {
        let etcd = self.leadership.etcd();
        let entry = serde_json::to_vec(&Entry {
            format: FORMAT_VERSION,
            whole,
            writes,
        })
        .map_err(|error| etcd.failed("write")(error.to_string()))?;
        log.last_entry += 1;
        let (start, parts) = (
            etcd.entry_key(log.last_entry),
            entry.len().div_ceil(PART_BYTES),
        );
        for (part, number) in entry.chunks(PART_BYTES).zip(1..) {
            let key = format!(
                "{start}{number:010}{}",
                if number == parts { LAST_PART } else { "" }
            );
            self.leadership
                .change(Change {
                    put: Some(Put {
                        key,
                        value: part.to_vec(),
                        lease: 0,
                    }),
                    delete: None,
                })
                .await?;
        }
        if whole {
            (log.whole_bytes, log.bytes_since) = (entry.len(), 0);
        } else {
            log.bytes_since += entry.len();
        }
        Ok(())
    }

    async fn shorten(&self, log: &mut Log) -> Result<(), StoreError> {
        let etcd = self.leadership.etcd();
        let records: Vec<Write> = etcd.records().await?.into_iter().map(Write::Put).collect();
        self.append(log, true, &records).await?;
        let older = Range {
            key: etcd.entry_key(0),
            end: etcd.entry_key(log.last_entry),
            ..Range::default()
        };
        let revision = self
            .leadership
            .change(Change {
                put: None,
                delete: Some(older),
            })
            .await?;
        // etcd keeps deleted values until it is told not to, and then stops at its quota.
        etcd.client
            .compact(revision)
            .await
            .map_err(etcd.failed("compact"))
    }
}

impl Store for EtcdStore {
    fn load(&mut self) -> Result<Vec<Record>, StoreError> {
        let mut log = self.runtime.block_on(self.leadership.etcd().read_log())?;
        let records = std::mem::take(&mut log.records).into_values().collect();
        self.log = Some(log);
        Ok(records)
    }

    fn commit(&mut self, writes: &[Write]) -> Result<(), StoreError> {
        // Even with nothing to write, a former leader must not go on to answer anyone.
        self.runtime.block_on(self.leadership.confirm())?;
        if writes.is_empty() {
            return Ok(());
        }
        if self.log.is_none() {
            self.load()?;
        }
        let mut log = self.log.take().unwrap_or_default();
        let appended = self.runtime.block_on(self.append(&mut log, false, writes));
        if appended.is_ok()
            && log.bytes_since > log.whole_bytes.max(SHORT_LOG_BYTES)
            && let Err(error) = self.runtime.block_on(self.shorten(&mut log))
        {
            tracing::warn!("{error}");
        }
        self.log = Some(log);
        appended
    }
}
