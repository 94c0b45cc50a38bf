//! Mutual TLS between replicas, with nothing to set up: the authority's key comes from the
//! installation's. A certificate names one start of one replica, so a request never reaches
//! another process that has come to have the same address.

use std::error::Error;
use std::sync::Arc;

use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use rustls::pki_types::{PrivateKeyDer, PrivatePkcs8KeyDer};
use rustls::server::WebPkiClientVerifier;
use rustls::version::TLS13;
use rustls::{ClientConfig, RootCertStore, ServerConfig};
use skillpen_store::{Keys, Purpose};
use tokio_rustls::{TlsAcceptor, TlsConnector};

/// What comes before an Ed25519 seed in PKCS #8, by RFC 8410.
const BEFORE_SEED: &str = "302e020100300506032b657004220420";

pub(super) fn name_of(replica: &str) -> String {
    format!("{replica}.replica.invalid")
}

pub(super) fn both_ends(
    keys: &Keys,
    replica: &str,
) -> Result<(TlsAcceptor, TlsConnector), Box<dyn Error>> {
    let seed = hex::decode([BEFORE_SEED, &keys.sign(Purpose::Replicas, b"authority")].concat())?;
    let mut about = CertificateParams::default();
    about.distinguished_name.push(DnType::CommonName, "skillpen replicas");
    about.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
    let authority = CertifiedIssuer::self_signed(about, KeyPair::try_from(seed)?)?;
    let mut roots = RootCertStore::empty();
    roots.add(authority.der().clone())?;

    let own = KeyPair::generate()?;
    let chain = vec![
        CertificateParams::new([name_of(replica)])?.signed_by(&own, &authority)?.der().clone(),
    ];
    let key = PrivateKeyDer::from(PrivatePkcs8KeyDer::from(own.serialize_der()));
    let (roots, provider) =
        (Arc::new(roots), Arc::new(rustls::crypto::aws_lc_rs::default_provider()));
    let verifier =
        WebPkiClientVerifier::builder_with_provider(roots.clone(), provider.clone()).build()?;
    let server = ServerConfig::builder_with_provider(provider.clone())
        .with_protocol_versions(&[&TLS13])?
        .with_client_cert_verifier(verifier)
        .with_single_cert(chain.clone(), key.clone_key())?;
    let client = ClientConfig::builder_with_provider(provider)
        .with_protocol_versions(&[&TLS13])?
        .with_root_certificates(roots)
        .with_client_auth_cert(chain, key)?;
    Ok((Arc::new(server).into(), Arc::new(client).into()))
}
