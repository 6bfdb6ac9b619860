//! The certificate authority that a cluster makes for itself.

use std::sync::Arc;

use gleaner_protocol::dial::certificates;
use rcgen::{
    BasicConstraints, CertificateParams, DistinguishedName, DnType, ExtendedKeyUsagePurpose, IsCa,
    Issuer, KeyPair, KeyUsagePurpose, SerialNumber,
};
use rustls::crypto::ring::sign::any_ecdsa_type;
use rustls::pki_types::{CertificateDer, PrivatePkcs8KeyDer};
use rustls::sign::{CertifiedKey, SigningKey};
use serde::{Deserialize, Serialize};
use uuid::Uuid;

/// It is kept in the store, so that every master has the same one, and so has a restored one.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct StoredAuthority {
    name: String,
    /// Both in PEM.
    pub certificate: String,
    key: String,
}

/// Its certificates have rcgen's dates, which are centuries apart: nothing has to be renewed,
/// and a host whose clock is wrong can still connect.
fn params(name: &str, subject_names: Vec<String>) -> Result<CertificateParams, rcgen::Error> {
    let mut params = CertificateParams::new(subject_names)?;
    params.distinguished_name = DistinguishedName::new();
    params.distinguished_name.push(DnType::CommonName, name);
    Ok(params)
}

fn authority_params(name: &str) -> Result<CertificateParams, rcgen::Error> {
    let mut params = params(name, Vec::new())?;
    params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
    params.key_usages = vec![KeyUsagePurpose::KeyCertSign];
    Ok(params)
}

impl StoredAuthority {
    pub fn generate() -> Result<Self, rcgen::Error> {
        let name = format!("gleaner authority {:08x}", Uuid::new_v4().as_fields().0);
        let key = KeyPair::generate()?;
        Ok(Self {
            certificate: authority_params(&name)?.self_signed(&key)?.pem(),
            key: key.serialize_pem(),
            name,
        })
    }
}

/// Signs this master's certificates, whose key never leaves its memory.
pub struct Authority {
    pub stored: StoredAuthority,
    pub certificate: CertificateDer<'static>,
    issuer: Issuer<'static, KeyPair>,
    leaf_key: KeyPair,
    signer: Arc<dyn SigningKey>,
}

impl Authority {
    pub fn open(stored: StoredAuthority) -> Result<Self, Box<dyn std::error::Error>> {
        let leaf_key = KeyPair::generate()?;
        Ok(Self {
            certificate: certificates(&stored.certificate)?.swap_remove(0),
            issuer: Issuer::new(
                authority_params(&stored.name)?,
                KeyPair::from_pem(&stored.key)?,
            ),
            signer: any_ecdsa_type(&PrivatePkcs8KeyDer::from(leaf_key.serialize_der()).into())?,
            leaf_key,
            stored,
        })
    }

    pub fn issue(&self, names: Vec<String>) -> Result<CertifiedKey, rcgen::Error> {
        let mut params = params("gleaner master", names)?;
        params.serial_number = Some(SerialNumber::from_slice(Uuid::new_v4().as_bytes()));
        params.key_usages = vec![KeyUsagePurpose::DigitalSignature];
        params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
        params.use_authority_key_identifier_extension = true;
        let leaf = params.signed_by(&self.leaf_key, &self.issuer)?;
        Ok(CertifiedKey::new(
            vec![leaf.into(), self.certificate.clone()],
            self.signer.clone(),
        ))
    }
}
