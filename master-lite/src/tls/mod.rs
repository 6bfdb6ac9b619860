//! The master's side of TLS: which certificate a connection is shown.

mod authority;
mod supplied;

use std::collections::BTreeSet;
use std::fs;
use std::net::IpAddr;
use std::path::PathBuf;
use std::sync::Arc;

use gleaner_protocol::dial::{Pin, crypto_provider, pin_of};
use rustls::ServerConfig;
use rustls::server::{ClientHello, ResolvesServerCert};
use rustls::sign::CertifiedKey;
use tokio::sync::watch;
use tokio_rustls::TlsAcceptor;

pub use authority::StoredAuthority;
pub use supplied::Supplied;

use self::authority::Authority;

/// What a host is told to trust.
#[derive(Clone)]
pub struct Anchor {
    pub pin: Pin,
    pub pem: String,
}

#[derive(Default)]
struct Certificates {
    supplied: Option<Supplied>,
    authority: Option<Authority>,
    /// Addresses that tokens have named. Behind NAT, no connection shows them.
    addresses: BTreeSet<IpAddr>,
}

pub struct Tls {
    certificates: watch::Sender<Certificates>,
    /// For the operator to hand to clients.
    ca_file: PathBuf,
}

impl Tls {
    pub fn new(supplied: Option<Supplied>, ca_file: PathBuf) -> Self {
        let tls = Self {
            certificates: watch::Sender::default(),
            ca_file,
        };
        tls.set_supplied(supplied);
        tls
    }

    pub fn set_supplied(&self, supplied: Option<Supplied>) {
        self.certificates.send_modify(|all| all.supplied = supplied);
    }

    pub fn set_addresses(&self, addresses: BTreeSet<IpAddr>) {
        self.certificates
            .send_modify(|all| all.addresses = addresses);
    }

    pub fn has_authority(&self) -> bool {
        self.certificates.borrow().authority.is_some()
    }

    pub fn adopt(&self, stored: StoredAuthority) {
        if (self.certificates.borrow().authority.as_ref())
            .is_some_and(|known| known.stored == stored)
        {
            return;
        }
        let is_used = self.certificates.borrow().supplied.is_none();
        if is_used && fs::read_to_string(&self.ca_file).ok().as_ref() != Some(&stored.certificate) {
            let aside = self.ca_file.with_extension("new");
            let written = fs::write(&aside, &stored.certificate)
                .and_then(|()| fs::rename(&aside, &self.ca_file));
            if let Err(error) = written {
                tracing::warn!("cannot write {}: {error}", self.ca_file.display());
            }
        }
        match Authority::open(stored) {
            Ok(authority) => self
                .certificates
                .send_modify(|all| all.authority = Some(authority)),
            Err(error) => tracing::error!(
                "the stored certificate authority is damaged, so TLS needs --tls-cert: {error}"
            ),
        }
    }

    pub fn anchor(&self) -> Result<Anchor, String> {
        let all = self.certificates.borrow();
        match (&all.supplied, &all.authority) {
            (Some(supplied), _) => supplied.anchor.clone(),
            (None, Some(authority)) => Ok(Anchor {
                pin: pin_of(&authority.certificate),
                pem: authority.stored.certificate.clone(),
            }),
            (None, None) => Err("the master has no certificate authority; its log says why".into()),
        }
    }

    /// Whether a client that dials `host` would accept the certificate's name.
    pub fn is_for(&self, host: &str) -> bool {
        (self.certificates.borrow().supplied.as_ref()).is_none_or(|supplied| supplied.is_for(host))
    }

    /// For a connection that reached this host at `local`.
    pub fn acceptor(&self, local: IpAddr) -> Result<TlsAcceptor, rustls::Error> {
        let resolver = Resolver {
            certificates: self.certificates.subscribe(),
            local,
        };
        let mut config = ServerConfig::builder_with_provider(Arc::new(crypto_provider()))
            .with_safe_default_protocol_versions()?
            .with_no_client_auth()
            .with_cert_resolver(Arc::new(resolver));
        // HTTP/1.1 is what Mesos's clients expect. gRPC offers only the other.
        config.alpn_protocols = vec![b"http/1.1".to_vec(), b"h2".to_vec()];
        // The configuration lasts for one connection, so no session could be resumed.
        config.session_storage = Arc::new(rustls::server::NoServerSessionStorage {});
        config.send_tls13_tickets = 0;
        Ok(Arc::new(config).into())
    }
}

struct Resolver {
    certificates: watch::Receiver<Certificates>,
    local: IpAddr,
}

impl std::fmt::Debug for Resolver {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Resolver").finish_non_exhaustive()
    }
}

impl ResolvesServerCert for Resolver {
    /// The authority signs for this cluster's masters and nothing else, so the name adds no
    /// proof. Each connection gets a certificate for whatever it called the master.
    fn resolve(&self, hello: ClientHello<'_>) -> Option<Arc<CertifiedKey>> {
        let all = self.certificates.borrow();
        if let Some(supplied) = &all.supplied {
            return Some(supplied.key.clone());
        }
        let names = match hello.server_name() {
            Some(name) => vec![name.to_owned()],
            None => all
                .addresses
                .iter()
                .chain([&self.local.to_canonical()])
                .map(ToString::to_string)
                .collect(),
        };
        all.authority.as_ref()?.issue(names).ok().map(Arc::new)
    }
}
