//! The store on disk.

use std::fs::OpenOptions;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

use rusqlite::Connection;

use super::{FORMAT_VERSION, Record, StoreError, Write};

#[derive(Debug)]
pub struct Store {
    connection: Connection,
    path: String,
}

impl Store {
    pub fn open(file: &Path) -> Result<Self, StoreError> {
        let path = file.display().to_string();
        // Jobs' environments hold secrets. SQLite gives its journal the database's mode.
        OpenOptions::new()
            .append(true)
            .create(true)
            .mode(0o600)
            .open(file)
            .map_err(failed("create", &path))?;
        let connection = Connection::open(file).map_err(failed("open", &path))?;
        let found: u32 = connection
            .pragma_query_value(None, "user_version", |row| row.get(0))
            .map_err(failed("read", &path))?;
        if found > FORMAT_VERSION {
            return Err(StoreError::Newer { path, found });
        }
        connection
            .execute_batch(&format!(
                "PRAGMA journal_mode = WAL;
                 PRAGMA synchronous = FULL;
                 PRAGMA journal_size_limit = 8388608;
                 BEGIN;
                 CREATE TABLE IF NOT EXISTS records (
                     kind TEXT NOT NULL, key TEXT NOT NULL, json TEXT NOT NULL, PRIMARY KEY (kind, key));
                 PRAGMA user_version = {FORMAT_VERSION};
                 COMMIT;"
            ))
            .map_err(failed("prepare", &path))?;
        Ok(Self { connection, path })
    }

    pub fn load(&self) -> Result<Vec<Record>, StoreError> {
        let read = || {
            self.connection
                .prepare("SELECT kind, key, json FROM records")?
                .query_map([], |row| {
                    Ok(Record {
                        kind: row.get(0)?,
                        key: row.get(1)?,
                        json: row.get(2)?,
                    })
                })?
                .collect::<rusqlite::Result<_>>()
        };
        read().map_err(failed("read", &self.path))
    }

    /// All of the writes or none, with one sync.
    pub fn commit(&mut self, writes: &[Write]) -> Result<(), StoreError> {
        if writes.is_empty() {
            return Ok(());
        }
        apply(&mut self.connection, writes).map_err(failed("write", &self.path))
    }
}

fn apply(connection: &mut Connection, writes: &[Write]) -> rusqlite::Result<()> {
    let transaction = connection.transaction()?;
    for write in writes {
        match write {
            Write::Put(Record { kind, key, json }) => transaction
                .prepare_cached("INSERT INTO records VALUES (?1, ?2, ?3) ON CONFLICT DO UPDATE SET json = ?3")?
                .execute((kind, key, json))?,
            Write::Delete { kind, key } => {
                transaction.prepare_cached("DELETE FROM records WHERE kind = ?1 AND key = ?2")?.execute((kind, key))?
            }
            Write::DeleteAll { kind, prefix } => transaction
                .prepare_cached("DELETE FROM records WHERE kind = ?1 AND key >= ?2 AND key < ?2 || char(0x10FFFF)")?
                .execute((kind, prefix))?,
        };
    }
    transaction.commit()
}

fn failed<E: ToString>(action: &'static str, path: &str) -> impl Fn(E) -> StoreError {
    move |cause| StoreError::Database {
        action,
        path: path.to_owned(),
        cause: cause.to_string(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn put(kind: &str, key: &str, json: &str) -> Write {
        Write::Put(Record {
            kind: kind.into(),
            key: key.into(),
            json: json.into(),
        })
    }

    #[test]
    fn what_was_committed_is_there_after_reopening() {
        let dir = tempfile::tempdir().unwrap();
        let file = dir.path().join("master.db");
        let mut store = Store::open(&file).unwrap();
        store
            .commit(&[
                put("item", "a.1", "1"),
                put("item", "ab.1", "2"),
                put("job", "a.1", "3"),
                put("job", "b", "4"),
            ])
            .unwrap();
        store
            .commit(&[
                Write::DeleteAll {
                    kind: "item",
                    prefix: "a.".into(),
                },
                Write::Delete {
                    kind: "job",
                    key: "b".into(),
                },
                put("job", "a.1", "5"),
            ])
            .unwrap();
        drop(store);
        let mut left: Vec<_> = Store::open(&file)
            .unwrap()
            .load()
            .unwrap()
            .into_iter()
            .map(|record| record.json)
            .collect();
        left.sort();
        assert_eq!(left, ["2", "5"]);
    }

    #[test]
    fn a_newer_or_damaged_file_is_refused_and_left_alone() {
        let dir = tempfile::tempdir().unwrap();
        let (newer, damaged) = (dir.path().join("newer"), dir.path().join("damaged"));
        Connection::open(&newer)
            .unwrap()
            .pragma_update(None, "user_version", FORMAT_VERSION + 1)
            .unwrap();
        std::fs::write(&damaged, "not a database, ".repeat(100)).unwrap();
        for (file, complaint) in [
            (newer, "run the newer gleaner"),
            (damaged, "not a database"),
        ] {
            let before = std::fs::read(&file).unwrap();
            let error = Store::open(&file).unwrap_err().to_string();
            assert!(error.contains(complaint), "{error}");
            assert_eq!(std::fs::read(&file).unwrap(), before);
        }
    }
}
