//! What the master keeps across restarts: JSON records, by kind and key.

mod sqlite;
mod table;

use serde::Serialize;
use serde::de::DeserializeOwned;

pub use sqlite::Store;
pub use table::Table;

/// Raised when a release stores something that an older one would misread.
pub const FORMAT_VERSION: u32 = 1;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Record {
    pub kind: String,
    pub key: String,
    pub json: String,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Write {
    Put(Record),
    Delete {
        kind: &'static str,
        key: String,
    },
    /// Every record of the kind whose key starts so.
    DeleteAll {
        kind: &'static str,
        prefix: String,
    },
}

#[derive(Debug, thiserror::Error)]
pub enum StoreError {
    #[error("cannot {action} {path}: {cause}")]
    Database {
        action: &'static str,
        path: String,
        cause: String,
    },
    #[error(
        "{path} has format {found}, and this gleaner reads up to {FORMAT_VERSION}; run the newer gleaner that wrote it"
    )]
    Newer { path: String, found: u32 },
    #[error("cannot convert the {kind} record {key:?}: {cause}")]
    Record {
        kind: String,
        key: String,
        cause: String,
    },
}

impl Record {
    pub fn new(kind: &str, key: String, value: &impl Serialize) -> Result<Self, StoreError> {
        let mut record = Self {
            kind: kind.to_owned(),
            key,
            json: String::new(),
        };
        record.json = serde_json::to_string(value).map_err(|cause| record.error(cause))?;
        Ok(record)
    }

    pub fn value<T: DeserializeOwned>(&self) -> Result<T, StoreError> {
        serde_json::from_str(&self.json).map_err(|cause| self.error(cause))
    }

    pub fn error(&self, cause: impl ToString) -> StoreError {
        StoreError::Record {
            kind: self.kind.clone(),
            key: self.key.clone(),
            cause: cause.to_string(),
        }
    }
}
