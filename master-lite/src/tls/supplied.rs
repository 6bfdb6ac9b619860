//! A certificate that the operator supplies.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use gleaner_protocol::dial::{certificates, check_chain, crypto_provider, pin_of, read_pem};
use rustls::client::verify_server_name;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::sign::CertifiedKey;

use super::Anchor;
use crate::Config;
use crate::clock::Now;

pub struct Supplied {
    pub key: Arc<CertifiedKey>,
    /// What tokens pin, or why none can be made.
    pub anchor: Result<Anchor, String>,
}

fn read<T>(
    flag: &str,
    path: &Path,
    parse: impl Fn(&str) -> Result<T, String>,
) -> Result<T, String> {
    read_pem(path)
        .and_then(|text| parse(&text))
        .map_err(|problem| format!("cannot use {flag} {}: {problem}", path.display()))
}

impl Supplied {
    pub fn read(config: &Config) -> Result<Option<Self>, String> {
        let (Some(chain), Some(key)) = (&config.tls_cert, &config.tls_key) else {
            return Ok(None);
        };
        let mut chain = read("--tls-cert", chain, certificates)?;
        let key = read("--tls-key", key, |text| {
            PrivateKeyDer::from_pem_slice(text.as_bytes())
                .map_err(|_| "it has no whole private key in PEM, without a passphrase".into())
        })?;
        let authorities = config
            .tls_ca
            .as_deref()
            .map(|path| read("--tls-ca", path, certificates));
        let anchor = match authorities.transpose()? {
            Some(authorities) => anchor(&mut chain, &authorities),
            None => Err("a token must say which authority to trust; give the master --tls-ca with the one that signed --tls-cert, or with the same file if that is self-signed".into()),
        };
        let key = CertifiedKey::from_der(chain, key, &crypto_provider()).map_err(|error| {
            format!("--tls-key does not fit the first certificate in --tls-cert: {error}")
        })?;
        Ok(Some(Self {
            key: Arc::new(key),
            anchor,
        }))
    }

    pub fn is_for(&self, host: &str) -> bool {
        let parsed = self
            .key
            .end_entity_cert()
            .and_then(ParsedCertificate::try_from);
        let name = ServerName::try_from(host).ok();
        parsed
            .ok()
            .zip(name)
            .is_some_and(|(parsed, name)| verify_server_name(&parsed, &name).is_ok())
    }
}

/// Also adds the authority to `chain`, where a joining host will look for it.
fn anchor(
    chain: &mut Vec<CertificateDer<'static>>,
    authorities: &[CertificateDer<'static>],
) -> Result<Anchor, String> {
    let now = UnixTime::since_unix_epoch(Duration::from_millis(Now::read().wall.millis()));
    let (leaf, intermediates) = chain.split_first().ok_or("--tls-cert is empty")?;
    let vouches = |authority| check_chain(leaf, intermediates, std::iter::once(authority), now);
    let Some(signer) = authorities
        .iter()
        .find(|authority| vouches(authority).is_ok())
    else {
        let fault = authorities
            .iter()
            .find_map(|authority| vouches(authority).err());
        let fault = fault.map(|fault| fault.to_string()).unwrap_or_default();
        return Err(format!(
            "nothing in --tls-ca vouches for --tls-cert ({fault}); check its dates, and that it is followed by its intermediates"
        ));
    };
    if !chain.contains(signer) {
        chain.push(signer.clone());
    }
    Ok(Anchor {
        pin: pin_of(signer),
        pem: authorities.iter().map(pem).collect(),
    })
}

/// Written anew, since the operator's file may hold a key too.
fn pem(certificate: &CertificateDer) -> String {
    let lines: String = certificate
        .chunks(48)
        .map(|line| STANDARD.encode(line) + "\n")
        .collect();
    format!("-----BEGIN CERTIFICATE-----\n{lines}-----END CERTIFICATE-----\n")
}
