//! A principal and its secret, as kept in a file.

use std::fmt;
use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::text::{decode_saved, without_comments};

const MAX_FILE_BYTES: u64 = 64 * 1024;

#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Credential {
    pub principal: String,
    pub secret: String,
}

/// The message never repeats the file's text, which may be a secret.
#[derive(Debug, thiserror::Error)]
#[error("cannot use the credential in {}: {problem}", path.display())]
pub struct CredentialError {
    path: PathBuf,
    problem: String,
}

impl Credential {
    /// Reads `{"principal": "...", "secret": "..."}`, or the one line `PRINCIPAL SECRET`.
    pub fn read(path: &Path) -> Result<Self, CredentialError> {
        let fail = |problem: String| CredentialError {
            path: path.to_owned(),
            problem,
        };
        let mut bytes = Vec::new();
        File::open(path)
            .and_then(|file| file.take(MAX_FILE_BYTES).read_to_end(&mut bytes))
            .map_err(|error| fail(error.to_string()))?;
        let text = decode_saved(&bytes).map_err(|error| fail(error.to_string()))?;
        Self::parse(&without_comments(&text)).map_err(fail)
    }

    fn parse(text: &str) -> Result<Self, String> {
        const FIX: &str =
            r#"write {"principal": "NAME", "secret": "SECRET"}, or the one line NAME SECRET"#;
        let credential: Self = match *text.split_whitespace().collect::<Vec<_>>() {
            [] => return Err(format!("it is empty; {FIX}")),
            [first, ..] if first.starts_with('{') => {
                serde_json::from_str(text).map_err(|error| {
                    let (line, column) = (error.line(), error.column());
                    format!("it goes wrong at line {line}, column {column}; {FIX}")
                })?
            }
            [principal, secret] => Self {
                principal: principal.to_owned(),
                secret: secret.to_owned(),
            },
            _ => return Err(FIX.into()),
        };
        let principal = &credential.principal;
        if principal.is_empty() || principal.contains(':') || principal.trim() != principal {
            return Err("the principal must be a name without a colon, or spaces around it".into());
        }
        Ok(credential)
    }
}

impl fmt::Debug for Credential {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Credential")
            .field("principal", &self.principal)
            .finish_non_exhaustive()
    }
}
