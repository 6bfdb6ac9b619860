//! The text that lets a host join: where the masters are, how to know them, and a secret.

use std::fmt;
use std::str::FromStr;

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;

use super::trust::Pin;
use super::{Credential, MasterAddress, Trust};

const PREFIX: &str = "gleaner1.";

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Token {
    /// Each is `host:port`. Never empty.
    pub masters: Vec<String>,
    pub pin: Pin,
    pub credential: Credential,
}

impl Token {
    /// One word that needs no quoting in a shell. There is no `Display`, so that none is logged.
    pub fn reveal(&self) -> String {
        let Credential { principal, secret } = &self.credential;
        let mut bytes = self.pin.to_vec();
        bytes.extend(format!("{principal} {secret} {}\n", self.masters.join(",")).bytes());
        format!("{PREFIX}{}", URL_SAFE_NO_PAD.encode(bytes))
    }

    pub fn addresses(&self) -> impl Iterator<Item = MasterAddress> {
        (self.masters.iter())
            .map(|master| MasterAddress::Tls(master.clone(), Trust::Pinned(self.pin)))
    }

    fn decode(encoded: &str) -> Option<Self> {
        let bytes = URL_SAFE_NO_PAD.decode(encoded).ok()?;
        let (pin, rest) = bytes.split_first_chunk()?;
        // The newline shows that the end was not lost in copying.
        let words: Vec<&str> = str::from_utf8(rest)
            .ok()?
            .strip_suffix('\n')?
            .split(' ')
            .collect();
        let [principal, secret, masters] = words[..] else {
            return None;
        };
        let authority = |master: &str| {
            Some(
                master
                    .parse::<MasterAddress>()
                    .ok()?
                    .authority()?
                    .to_owned(),
            )
        };
        Some(Self {
            masters: masters.split(',').map(authority).collect::<Option<_>>()?,
            pin: *pin,
            credential: Credential {
                principal: principal.into(),
                secret: secret.into(),
            },
        })
    }
}

/// Never repeats the text.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub struct TokenError {
    damaged: bool,
}

impl fmt::Display for TokenError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(if self.damaged {
            "the token is damaged or cut short; copy all of it again"
        } else {
            "that is no token; one starts with \"gleaner1.\", and `gleaner token create` on the master's host prints it"
        })
    }
}

impl FromStr for Token {
    type Err = TokenError;

    /// Blanks are dropped, since terminals and mail wrap long lines.
    fn from_str(text: &str) -> Result<Self, TokenError> {
        let text: String = text.split_whitespace().collect();
        let encoded = text.trim_matches(['"', '\'']).strip_prefix(PREFIX);
        Self::decode(encoded.ok_or(TokenError { damaged: false })?)
            .ok_or(TokenError { damaged: true })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_token_survives_wrapping_and_no_part_of_one_passes() {
        let token = Token {
            masters: vec!["m1:5050".into(), "[fd00::1]:5050".into()],
            pin: [7; 32],
            credential: Credential {
                principal: "token-1".into(),
                secret: "4711".into(),
            },
        };
        let text = token.reveal();
        let wrapped = format!(" {}\r\n  {}\r\n", &text[..40], &text[40..]);
        assert_eq!(wrapped.parse(), Ok(token.clone()));
        for cut in 0..text.len() {
            assert!(text[..cut].parse::<Token>().is_err(), "cut at {cut}");
        }
        assert!(!format!("{token:?}").contains("4711"));
    }
}
