//! The HTTP client of downloads and health checks.

use std::sync::Arc;
use std::time::Duration;

use ureq::tls::{Certificate, RootCerts, TlsConfig};

/// For a server that says nothing.
const PATIENCE: Duration = Duration::from_secs(60);

/// Trusts the host's certificate authorities.
pub(super) fn trusting_client() -> ureq::Agent {
    let roots: Vec<_> = rustls_native_certs::load_native_certs()
        .certs
        .iter()
        .map(|der| Certificate::from_der(der).to_owned())
        .collect();
    let tls = TlsConfig::builder()
        .root_certs(RootCerts::new_with_certs(&roots))
        .unversioned_rustls_crypto_provider(provider());
    ureq::config::Config::builder()
        .tls_config(tls.build())
        .timeout_connect(Some(PATIENCE))
        .timeout_per_read(Some(PATIENCE))
        .build()
        .into()
}

/// A task's own certificate never names the loopback address, and a redirect is an answer.
pub(super) fn loopback_client() -> ureq::Agent {
    let tls = TlsConfig::builder()
        .disable_verification(true)
        .unversioned_rustls_crypto_provider(provider());
    ureq::config::Config::builder()
        .tls_config(tls.build())
        .max_redirects(0)
        .build()
        .into()
}

pub(super) fn describe(error: ureq::Error) -> String {
    match error {
        ureq::Error::StatusCode(code) => format!("the server answered {code}"),
        ureq::Error::Io(error) => error.to_string(),
        other => other.to_string(),
    }
}

#[expect(deprecated, reason = "only for lacking post-quantum key exchange")]
fn provider() -> Arc<rustls::crypto::CryptoProvider> {
    Arc::new(rustls::crypto::ring::default_provider())
}
