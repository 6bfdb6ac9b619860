//! A principal and its secret, as kept in a file.

use std::fmt;
use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::text::decode_saved;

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
        Self::parse(text.trim()).map_err(|problem| fail(problem.to_owned()))
    }

    fn parse(text: &str) -> Result<Self, &'static str> {
        let credential = if text.starts_with('{') {
            serde_json::from_str(text).ok()
        } else if let [principal, secret] = *text.split_whitespace().collect::<Vec<_>>() {
            Some(Self {
                principal: principal.to_owned(),
                secret: secret.to_owned(),
            })
        } else {
            None
        };
        let credential = credential.ok_or(
            r#"write {"principal": "NAME", "secret": "SECRET"}, or the one line NAME SECRET"#,
        )?;
        if credential.principal.is_empty() || credential.principal.contains(':') {
            return Err("the principal must be a name without a colon");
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
